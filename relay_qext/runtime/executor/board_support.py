"""Two C functions that are linked into every archive, so that a client can ask a board for its CPU and its timings.

    qext_describe_cpu(text)                                    the start of /proc/cpuinfo, where there is one
    qext_time(arena, constants, 0, saved, plan, nanoseconds)   the time of each run, or of each step of each run

TVM's own timer cannot be used: a run may overwrite its inputs, and the next run could then loop or index on garbage.
So before each run, `qext_time` restores the inputs from `saved`, a copy of the arena. Its third argument is a
placeholder for the step's index. `plan` is an int64 array: the number of runs, the number of steps (0 to time whole
runs), the number of inputs, and then each input's offset and size.
"""

from relay_qext.runtime.manifest import RUN_FUNCTION, STEP_FUNCTION
from relay_qext.runtime.tvm_runtime import C_CONVENTION

__all__ = ["CPU_FUNCTION", "CPU_TEXT_BYTES", "SOURCE", "TIME_FUNCTION"]

CPU_FUNCTION = "qext_describe_cpu"
TIME_FUNCTION = "qext_time"
CPU_TEXT_BYTES = 8192

SOURCE = f"""
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
{C_CONVENTION}
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {{
#endif

DEFINE({RUN_FUNCTION});
DEFINE({STEP_FUNCTION});

static int64_t now(void) {{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}}

DEFINE({CPU_FUNCTION}) {{
    char *text = (char *)*arguments[0].tensor;
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (file) {{
        text[fread(text, 1, {CPU_TEXT_BYTES} - 1, file)] = 0;
        fclose(file);
    }}
    return 0;
}}

DEFINE({TIME_FUNCTION}) {{
    char *arena = (char *)*arguments[0].tensor, *saved = (char *)*arguments[3].tensor;
    int64_t *plan = (int64_t *)*arguments[4].tensor, *nanoseconds = (int64_t *)*arguments[5].tensor;
    int64_t runs = plan[0], steps = plan[1], inputs = plan[2], *places = plan + 3;
    Argument passed[3] = {{arguments[0], arguments[1], arguments[2]}};
    for (int64_t run = 0; run < runs; run++) {{
        for (int64_t input = 0; input < inputs; input++)
            memcpy(arena + places[2 * input], saved + places[2 * input], (size_t)places[2 * input + 1]);
        for (int64_t step = 0; step < (steps ? steps : 1); step++) {{
            passed[2].integer = step;
            int64_t start = now();
            int status = steps ? CALL({STEP_FUNCTION}, passed, 3) : CALL({RUN_FUNCTION}, passed, 2);
            *nanoseconds++ = now() - start;
            if (status) return status;
        }}
    }}
    return 0;
}}

#ifdef __cplusplus
}}
#endif
"""
