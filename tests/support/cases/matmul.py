"""BATCH_MATMUL."""

from tests.support.model_builder import Op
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


CASES = {
    "int8_broadcast_adj_x": lambda rng: matmul(rng, "int8", (2, 1), (3,), adj_x=True),
    "int8_constant_adj_y": lambda rng: matmul(rng, "int8", right_batch=(), adj_y=True, constant=True),
    "int16": lambda rng: matmul(rng, "int16"),
}

REFUSED = {"uint8": lambda rng: matmul(rng, "uint8")}
