/* Makes one call of a standalone library on an emulated board, and writes the memory back into the file `job`.

   QEMU has loaded that file at `job`, and job.py lays it out. The stack lies in it, so the host can tell how much was
   used. Everything here is inlined into `work` for that reason. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define INLINE static inline __attribute__((always_inline))

enum action { NOTHING, RUN, INVOKE, STEPS };
enum { OPEN = 0x01, WRITE = 0x05, EXIT = 0x18, WRITE_BINARY = 5, NORMAL_EXIT = 0x20026 }; /* of semihosting */

extern volatile struct {
    uint32_t bytes, resets, action, steps;
    void *arena;
    const void *const *inputs;
    void *const *outputs;
    uint32_t *ticks; /* for each step, or for the whole call */
    int32_t status;
    uint32_t stack_pointer, has_faulted;
} job;

void net_reset(void *arena);
int net_invoke(void *arena);
int net_run(void *arena, const void *const inputs[], void *const outputs[]);
int net_step(void *arena, const uint32_t *index) __attribute__((weak));

#ifdef __riscv
#define FIRST_ARGUMENT "a0"
#define SECOND_ARGUMENT "a1"
#define SEMIHOST ".balign 16\n.option push\n.option norvc\nslli zero, zero, 31\nebreak\nsrai zero, zero, 7\n.option pop"
#define READ_STACK_POINTER "mv %0, sp"
__asm__(".pushsection .reset, \"ax\"\n"
        "la sp, stack_top\n"
        "la t0, on_fault\n"
        "csrw mtvec, t0\n"
        "li t0, 1 << 13\n" /* switches the FPU on */
        "csrs mstatus, t0\n"
        "tail work\n"
        ".popsection");
#else
#define FIRST_ARGUMENT "r0"
#define SECOND_ARGUMENT "r1"
#define SEMIHOST "bkpt 0xAB"
#define READ_STACK_POINTER "mov %0, sp"
__asm__(".pushsection .reset, \"a\"\n.word stack_top, work, on_fault, on_fault\n.popsection");
#endif

INLINE uint32_t semihost(uint32_t operation, const void *parameters) {
    register uint32_t first __asm__(FIRST_ARGUMENT) = operation;
    register const void *second __asm__(SECOND_ARGUMENT) = parameters;
    __asm__ volatile(SEMIHOST : "+r"(first) : "r"(second) : "memory");
    return first;
}

INLINE void finish(void) {
    uint32_t file = semihost(OPEN, (uint32_t[]){(uint32_t) "job", WRITE_BINARY, 3});
    semihost(WRITE, (uint32_t[]){file, (uint32_t)&job, job.bytes});
    semihost(EXIT, (void *)NORMAL_EXIT);
}

INLINE void prepare_board(void) {
#ifdef __ARM_FP
    REGISTER(0xE000ED88) |= 0xF << 20; /* CPACR: the FPU, and with it Helium */
    __asm__ volatile("dsb; isb");
#endif
#ifdef __ARM_FEATURE_MVE
    REGISTER(0xE000ED14) |= 1 << 19; /* CCR: low-overhead loops */
#endif
#ifdef NRF51_TIMER
    REGISTER(0x40008508) = 3; /* 32 bits */
    REGISTER(0x40008510) = 0; /* no prescaler */
    REGISTER(0x40008000) = 1; /* start */
#endif
}

INLINE uint32_t ticks(void) {
#ifdef NRF51_TIMER
    REGISTER(0x40008040) = 1; /* capture */
#endif
    return REGISTER(COUNTER_ADDRESS);
}

__attribute__((aligned(4))) void on_fault(void) {
    job.has_faulted = 1;
    finish();
}

void work(void) {
    uint32_t stack_pointer;
    __asm__ volatile(READ_STACK_POINTER : "=r"(stack_pointer));
    job.stack_pointer = stack_pointer;
    prepare_board();
    if (job.resets) net_reset(job.arena);
    for (uint32_t step = 0; step < job.steps; step++) {
        uint32_t start = ticks();
        switch (job.action) {
            case RUN: job.status = net_run(job.arena, job.inputs, job.outputs); break;
            case INVOKE: job.status = net_invoke(job.arena); break;
            case STEPS: net_step(job.arena, &step); break;
        }
        job.ticks[step] = ticks() - start;
    }
    finish();
}
