"""AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D."""

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import operand, random_shape, sliding_window


def pool(rng, code, source, kernel, stride, padding="SAME", *, shape=None, activation="NONE"):
    x = operand(rng, source, shape, (2, *random_shape(rng, 2, 9, 16), int(rng.integers(3, 9))), 6, 0.1)
    batch, *size, channels = x.shape
    output_size, options = sliding_window(size, kernel, stride, padding)
    options.update(fused_activation_function=activation, filter_height=kernel[0], filter_width=kernel[1])
    return Op(code, [x], x.like((batch, *output_size, channels)), options)


_AVERAGE, _MAX = "AVERAGE_POOL_2D", "MAX_POOL_2D"

CASES = {
    "float32": lambda rng: [
        pool(rng, code, "float32", kernel, (2, 1), padding, activation=activation)
        for code in (_AVERAGE, _MAX, "L2_POOL_2D")
        for kernel, padding, activation in [((3, 4), "SAME", "NONE"), ((2, 1), "VALID", "RELU_N1_TO_1")]
    ],
    "average_int8_same": lambda rng: pool(rng, _AVERAGE, "int8", (3, 2), (2, 1)),
    "average_uint8_same": lambda rng: pool(rng, _AVERAGE, "uint8", (3, 2), (2, 1)),
    "average_int16_same": lambda rng: pool(rng, _AVERAGE, "int16", (3, 2), (2, 1)),
    "average_int8_valid_relu": lambda rng: pool(rng, _AVERAGE, "int8", (2, 2), (2, 2), "VALID", activation="RELU"),
    "plain_integers": lambda rng: [
        pool(rng, code, Tensor(dtype, (1, 7, 8, 3)), (2, 2), (2, 1))
        for code, dtype in [(_AVERAGE, "int16"), (_MAX, "uint8")]
    ],
    "larger_than_the_input": lambda rng: [
        pool(rng, code, dtype, (4, 2), (1, 1), "VALID", shape=(1, 3, 5, 16))
        for code, dtype in [(_MAX, "int8"), (_AVERAGE, "int8"), (_MAX, "float32"), (_AVERAGE, "float32")]
    ],
    "max_int8_same": lambda rng: pool(rng, _MAX, "int8", (3, 3), (2, 2)),
    "max_uint8_valid_relu6": lambda rng: pool(rng, _MAX, "uint8", (2, 2), (1, 2), "VALID", activation="RELU6"),
}

REFUSED = {"l2_int8": lambda rng: pool(rng, "L2_POOL_2D", "int8", (2, 2), (2, 2))}
