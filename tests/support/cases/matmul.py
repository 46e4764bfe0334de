"""BATCH_MATMUL."""

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import fitted_output, random_shape, random_tensor, random_values, typical_reals


def matmul(rng, dtype, left_batch=(3,), right_batch=(3,), *, sizes=None, adj_x=False, adj_y=False, constant=False):
    """`sizes` is the rows, depth and columns. With `constant`, the right operand is one."""
    rows, depth, columns = sizes or random_shape(rng, 3, 9, 24)
    left = random_tensor(rng, dtype, left_batch + ((depth, rows) if adj_x else (rows, depth)), skew=0.2)
    right = random_tensor(rng, dtype, right_batch + ((columns, depth) if adj_y else (depth, columns)), skew=0.2)
    if constant:
        right.data, right.zero_point = random_values(rng, dtype, right.shape), 0
    reals = _matrices(rng, left, adj_x) @ _matrices(rng, right, adj_y)
    y = fitted_output(rng, dtype, reals.shape, reals)
    return Op("BATCH_MATMUL", [left, right], y, {"adj_x": adj_x, "adj_y": adj_y})


def _matrices(rng, tensor, transposed):
    reals = typical_reals(rng, tensor)
    return reals.swapaxes(-1, -2) if transposed else reals


def _int16_by_int8(rng):
    layer = matmul(rng, "int16", right_batch=(1,), constant=True)
    right = layer.inputs[1]
    right.dtype, right.data, right.scale = "int8", right.data >> 8, right.scale * 256
    return layer


def _int32_sums(rng):
    layer = matmul(rng, "int8")
    layer.outputs = [Tensor("int32", layer.output.shape)]
    return layer


def _dynamic_range(rng, asymmetric, per_channel, right_batch, adj_y, left_batch=(1, 3)):
    layer = matmul(rng, "float32", left_batch, right_batch, adj_x=asymmetric, adj_y=adj_y)
    shape = layer.inputs[1].shape
    axis = len(shape) - 1 - adj_y
    scale = rng.uniform(0.01, 0.03, shape[axis] if per_channel else None)
    layer.inputs[1] = Tensor("int8", shape, scale, data=random_values(rng, "int8", shape), axis=axis)
    layer.options["asymmetric_quantize_inputs"] = asymmetric
    return layer


CASES = {
    "int8_rank5_broadcast": lambda rng: matmul(rng, "int8", (2, 1, 2), (3, 1), adj_y=True, constant=True),
    "int8_to_int32": _int32_sums,
    "int16_by_int8": _int16_by_int8,
    "float32": lambda rng: [matmul(rng, "float32", (), (2,), adj_x=True), matmul(rng, "float32", adj_y=True)],
    "dynamic_range": lambda rng: [
        _dynamic_range(rng, *variant)
        for variant in [(False, False, (), False), (True, True, (), False), (True, True, (3,), True)]
    ],
    "dynamic_range_batch_axes": lambda rng: [
        _dynamic_range(rng, *variant)
        for variant in [
            (False, True, (1,), False, (2, 3)),
            (False, False, (2, 3), False, (1, 3)),
        ]
    ],
    "int8_broadcast_adj_x": lambda rng: matmul(rng, "int8", (2, 1), (3,), adj_x=True),
    "int8_constant_adj_y": lambda rng: matmul(rng, "int8", right_batch=(), adj_y=True, constant=True),
    "int16": lambda rng: matmul(rng, "int16"),
}

REFUSED = {"uint8": lambda rng: matmul(rng, "uint8")}
