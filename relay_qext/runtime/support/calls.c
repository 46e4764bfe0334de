/* A prepared call of the model. It lies at the top of its own stack, so the caller's may be as small as it likes. */
typedef struct {
    void *arena, *constants;
    int32_t step; /* negative for the whole model */
    Trials trials;
} Call;

#define CALL_OFFSET (STACK_BYTES - 128)
#define GUARD_BYTES ((size_t)64 << 10)

static void run_call(Call *call) {
    if (call->step >= 0) {
        qext_model_step(call->arena, call->constants, &call->step);
    } else if (pool.wanted_threads == 1) {
        qext_model(call->arena, call->constants);
    } else {
        int is_timed = times_next_run(&call->trials);
        int64_t start = is_timed ? nanoseconds() : 0;
        works_alone = call->trials.is_alone;
        qext_model(call->arena, call->constants);
        works_alone = 0;
        if (is_timed) record_run(&call->trials, nanoseconds() - start, pool.wanted_threads);
    }
}

/* function(call), with the stack pointer just below the call. Only x86-64 and AArch64 have tuned kernels. */
#if defined(__ELF__) && (defined(__x86_64__) || defined(__aarch64__))
__attribute__((visibility("hidden"))) void qext_on_own_stack(Call *call, void (*function)(Call *));
__asm__(".pushsection .text\n.p2align 4\n.type qext_on_own_stack, %function\nqext_on_own_stack:\n"
#ifdef __x86_64__
        "push %rbp; mov %rsp, %rbp; mov %rdi, %rsp; call *%rsi; leave; ret\n"
#else
        "stp x29, x30, [sp, -16]!; mov x29, sp; mov sp, x0; blr x1; mov sp, x29; ldp x29, x30, [sp], 16; ret\n"
#endif
        ".popsection");
#else
static void qext_on_own_stack(Call *call, void (*function)(Call *)) { function(call); }
#endif

/* NULL if there is no memory. */
EXPORTED Call *qext_prepare_call(void *arena, void *constants) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) return NULL;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    Call *call = (Call *)(stack + CALL_OFFSET);
    *call = (Call){.arena = arena, .constants = constants, .step = -1};
    return call;
}

EXPORTED void qext_call(Call *call) { qext_on_own_stack(call, run_call); }

EXPORTED void qext_call_step(Call *call, int32_t step) {
    call->step = step;
    qext_call(call);
    call->step = -1;
}

EXPORTED void qext_free_call(Call *call) { munmap((char *)call - CALL_OFFSET, STACK_BYTES); }

/* A stock operator that TVM has lowered asks for its temporaries through these pointers. */
static void *allocate_workspace(int device, int index, uint64_t bytes, int type_code, int type_bits) {
    void *memory;
    (void)device, (void)index, (void)type_code, (void)type_bits;
    if (posix_memalign(&memory, 64, bytes ? (size_t)bytes : 1)) abort(); /* the run would go on with garbage */
    return memory;
}

static int free_workspace(int device, int index, void *memory) {
    (void)device, (void)index;
    free(memory);
    return 0;
}

EXPORTED void *(*__TVMBackendAllocWorkspace)(int, int, uint64_t, int, int) = allocate_workspace;
EXPORTED int (*__TVMBackendFreeWorkspace)(int, int, void *) = free_workspace;
