/* Runs a quantized model on an input that is written straight into its arena, and prints its first output. */
#include <stdio.h>

#include "net.h"

static _Alignas(NET_ARENA_ALIGNMENT) uint8_t arena[NET_ARENA_BYTES];

/* Stands for a camera or a microphone. */
static void read_sensor(NET_INPUT_0_TYPE *samples) {
    for (int i = 0; i < NET_INPUT_0_SIZE; i++) samples[i] = i * 37 % 256 - 128;
}

int main(void) {
    net_reset(arena);

    read_sensor((NET_INPUT_0_TYPE *)(arena + NET_INPUT_0_OFFSET));
    if (net_invoke(arena) != 0) return 1;

    const NET_OUTPUT_0_TYPE *scores = (const NET_OUTPUT_0_TYPE *)(arena + NET_OUTPUT_0_OFFSET);
    for (int i = 0; i < NET_OUTPUT_0_SIZE; i++) printf("class %d: %d\n", i, (int)scores[i]);
    return 0;
}
