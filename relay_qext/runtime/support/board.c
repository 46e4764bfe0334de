/* What a client calls on a board, through an RPC server of either TVM. A tensor arrives as a DLTensor,
 * whose first field points to its data. */

typedef struct {
    int32_t type, padding;
    union {
        int64_t integer;
        void **tensor;
    };
} RelaxArgument;
typedef union {
    int64_t integer;
    void **tensor;
} RelayArgument;

#define MOST_ARGUMENTS 6

/* Exports `static void body(void **data)` under this name, in the calling convention of each TVM.
 * Bit i of `tensors` says that argument i is a tensor. */
#define CALL_WITH_DATA(body, tensors)                                                    \
    void *data[MOST_ARGUMENTS] = {NULL};                                                 \
    for (int index = 0; index < count && index < MOST_ARGUMENTS; index++)                \
        if ((tensors) >> index & 1) data[index] = *arguments[index].tensor;              \
    body(data);                                                                          \
    return 0;
#define EXPORT_TO_TVM(name, body, tensors)                                               \
    EXPORTED int __tvm_ffi_##name(void *self, RelaxArgument *arguments, int32_t count) { \
        (void)self;                                                                      \
        CALL_WITH_DATA(body, tensors)                                                    \
    }                                                                                    \
    EXPORTED int name(RelayArgument *arguments, int *types, int count) {                 \
        (void)types;                                                                     \
        CALL_WITH_DATA(body, tensors)                                                    \
    }

/* (arena, constants) */
static void run_on_board(void **data) { qext_model(data[0], data[1]); }
EXPORT_TO_TVM(qext_run, run_on_board, 0x3)

/* (text): the start of /proc/cpuinfo, where there is one. The text has 8192 bytes. */
static void describe_cpu(void **data) {
    char *text = data[0];
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (file) {
        text[fread(text, 1, 8191, file)] = 0;
        fclose(file);
    }
}
EXPORT_TO_TVM(qext_describe_cpu, describe_cpu, 0x1)

/* (arena, constants, 0, saved, plan, times): the nanoseconds of each run, or of each step of each run.
 *
 * TVM's own timer would not do: a run may overwrite its inputs, and the next could then loop or index on garbage. So
 * each run's inputs are first restored from `saved`, a copy of the arena. `plan` holds, as int64, the number of runs,
 * the number of steps (0 to time whole runs), the number of inputs, and then each input's offset and size. */
static void time_on_board(void **data) {
    char *arena = data[0], *saved = data[3];
    int64_t *plan = data[4], *times = data[5];
    int64_t runs = plan[0], steps = plan[1], inputs = plan[2], *places = plan + 3;
    for (int64_t run = 0; run < runs; run++) {
        for (int64_t input = 0; input < inputs; input++)
            memcpy(arena + places[2 * input], saved + places[2 * input], (size_t)places[2 * input + 1]);
        for (int32_t step = 0; step < (steps ? steps : 1); step++) {
            int64_t start = nanoseconds();
            run_call(&(Call){arena, data[1], steps ? step : -1});
            *times++ = nanoseconds() - start;
        }
    }
}
EXPORT_TO_TVM(qext_time, time_on_board, 0x3B)
