"""Reductions, running sums, and the operators that normalize a row."""

from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor, constant
from tests.support.random_tensors import LIMITS, fitted_output, operand, random_shape, random_tensor, typical_reals

_FUNCTIONS = {"MEAN": np.mean, "SUM": np.sum, "REDUCE_PROD": np.prod}


def reduction(rng, code, source, axes, *, shape=None, keep_dims=False, same_scale=False):
    x = operand(rng, source, shape, random_shape(rng, 4, 5, 11), skew=0.1)
    reals = _FUNCTIONS[code](typical_reals(rng, x), tuple(axes), keepdims=keep_dims)
    y = x.like(reals.shape) if same_scale else fitted_output(rng, x.dtype, reals.shape, reals)
    return Op(code, [x, constant(axes)], y, {"keep_dims": keep_dims})


def plain_reductions(rng, dtype, codes, shape=(3, 2, 17, 4)):
    """Each operator over one axis, over two that are named twice and kept, and over none."""
    x = Tensor(dtype, shape)
    forms = [([-1], False, shape[:3]), ([1, 0, -4], True, (1, 1, *shape[2:])), (np.zeros(0), False, shape)]
    return [
        Op(code, [x, constant(axes)], x.like(sizes), {"keep_dims": keep})
        for code in codes
        for axes, keep, sizes in forms
    ]


def positions(rng, dtype):
    """Rows of 8 bits are long enough for their extremes to repeat."""
    x = Tensor(dtype, (3, 300, 4))
    return [
        Op(code, [x, constant(axis, index)], Tensor(index, shape), {"output_type": index})
        for code in ("ARG_MAX", "ARG_MIN")
        for axis, index, shape in [(1, "int32", (3, 4)), ([-1], "int64", (3, 300))]
    ]


def running_sums(rng, dtype):
    x = Tensor(dtype, (1, int(rng.integers(5, 12)), 4))
    return [
        Op("CUMSUM", [x, constant(axis)], x.like(), {"exclusive": exclusive, "reverse": reverse})
        for axis, exclusive, reverse in [(1, False, False), (-1, True, False), (1, True, True), (0, True, False)]
    ]


def normalized_rows(rng, dtype):
    x, (low, high) = random_tensor(rng, dtype, random_shape(rng, 3, 5, 12)), LIMITS[dtype]
    return [
        Op("LOG_SOFTMAX", [x], Tensor(dtype, x.shape, 1 / 16, high)),
        Op("L2_NORMALIZATION", [x], Tensor(dtype, x.shape, 1 / 128, low + 128)),
    ]


def normalized_float_rows(rng):
    x = Tensor("float32", random_shape(rng, 4))
    response = {"bias": 1.5, "alpha": 0.2, "beta": 0.75}
    return [
        Op("SOFTMAX", [x], x.like(), {"beta": 0.7}),
        Op("LOG_SOFTMAX", [x], x.like()),
        Op("L2_NORMALIZATION", [x], x.like()),
        Op("LOCAL_RESPONSE_NORMALIZATION", [x], x.like(), {"radius": 20, **response}),
    ]


def _rows(name, dtypes, builder, **options):
    return {f"{name}_{dtype}": partial(builder, dtype=dtype, **options) for dtype in dtypes.split()}


CASES = {
    "mean_int8_spatial": lambda rng: reduction(rng, "MEAN", "int8", (1, 2), keep_dims=True),
    "mean_uint8_spatial": lambda rng: reduction(rng, "MEAN", "uint8", (1, 2), keep_dims=True),
    "mean_int16_spatial": lambda rng: reduction(rng, "MEAN", "int16", (1, 2)),
    "mean_int8_last_axis_same_scale": lambda rng: reduction(rng, "MEAN", "int8", (-1,), same_scale=True),
    "sum_int8": lambda rng: reduction(rng, "SUM", "int8", (0, 2)),
    "sum_uint8": lambda rng: reduction(rng, "SUM", "uint8", (0, 2), keep_dims=True),
    "sum_int16": lambda rng: reduction(rng, "SUM", "int16", (0, 2)),
    "prod_int8": lambda rng: reduction(rng, "REDUCE_PROD", "int8", (2, 0), shape=(2, 30, 2, 5)),
    "prod_int16": lambda rng: reduction(rng, "REDUCE_PROD", "int16", (1,), shape=(40, 3), keep_dims=True),
    **_rows("mean_sum_and_prod", "float32 int32 int64", plain_reductions, codes=tuple(_FUNCTIONS)),
    **_rows("extremes", "float32 int8 uint8 int16 int64", plain_reductions, codes=("REDUCE_MAX", "REDUCE_MIN")),
    **_rows("any_and_all", "bool", plain_reductions, codes=("REDUCE_ANY", "REDUCE_ALL")),
    **_rows("arg_max_and_min", "float32 int8 uint8 int32 bool", positions),
    **_rows("cumsum", "float32 int32 int64", running_sums),
    **_rows("log_softmax_and_l2", "int8 uint8", normalized_rows),
    "normalizations_float32": normalized_float_rows,
}

REFUSED = {
    "axis_out_of_range": lambda rng: Op("SUM", [x := Tensor("float32", (3, 4)), constant([2])], x.like((3,)), {}),
    "arg_max_over_two_axes": lambda rng: Op(
        "ARG_MAX", [Tensor("float32", (3, 4)), constant([0, 1])], Tensor("int32", ()), {"output_type": "int32"}
    ),
}
