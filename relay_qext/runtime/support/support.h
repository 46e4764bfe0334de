/* This header and the four C files are compiled as one unit, in that order. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

/* Kernels keep up to 3 MiB of strips on the stack. Only the pages that they touch take memory. */
#define STACK_BYTES ((size_t)8 << 20)

/* The generated code. */
int qext_model(void *arena, void *constants);
int qext_model_step(void *arena, void *constants, void *step);

static int64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}
