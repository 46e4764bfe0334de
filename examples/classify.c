/* Classifies one image with a standalone library, and needs nothing of TVM.
 *
 *     python examples/make_model.py net.tflite
 *     tvmc compile net.tflite -f standalone --module-name net -o net.tar && tar xf net.tar
 *     cc -I. examples/classify.c net.o -lm -o classify
 *     ./classify < image.bin
 *
 * The image is the raw bytes of the model's input.
 */
#include <stdio.h>

#include "net.h"

static _Alignas(NET_ARENA_ALIGNMENT) unsigned char arena[NET_ARENA_BYTES];
static NET_INPUT_0_TYPE image[NET_INPUT_0_SIZE];
static NET_OUTPUT_0_TYPE scores[NET_OUTPUT_0_SIZE];

int main(void) {
    const void *inputs[] = {image};
    void *outputs[] = {scores};

    if (fread(image, 1, sizeof image, stdin) != sizeof image) {
        fprintf(stderr, "expected %d bytes of '%s' on standard input\n", NET_INPUT_0_BYTES, NET_INPUT_0_NAME);
        return 2;
    }
    net_reset(arena);
    if (net_run(arena, inputs, outputs) != 0) return 1;
    for (int i = 0; i < NET_OUTPUT_0_SIZE; i++)
        printf("class %d: %.9g\n", i, (scores[i] - NET_OUTPUT_0_ZERO_POINT) * NET_OUTPUT_0_SCALE);
    return 0;
}
