"""MEAN and SUM."""

import numpy as np

from tests.support.model_builder import Op, constant
from tests.support.random_tensors import fitted_output, operand, random_shape, typical_reals

_FUNCTIONS = {"MEAN": np.mean, "SUM": np.sum}


def reduction(rng, code, source, axes, *, shape=None, keep_dims=False, same_scale=False):
    x = operand(rng, source, shape, random_shape(rng, 4, 5, 11), skew=0.1)
    reals = _FUNCTIONS[code](typical_reals(rng, x), tuple(axes), keepdims=keep_dims)
    y = x.like(reals.shape) if same_scale else fitted_output(rng, x.dtype, reals.shape, reals)
    return Op(code, [x, constant(axes)], y, {"keep_dims": keep_dims})


CASES = {
    "mean_int8_spatial": lambda rng: reduction(rng, "MEAN", "int8", (1, 2), keep_dims=True),
    "mean_uint8_spatial": lambda rng: reduction(rng, "MEAN", "uint8", (1, 2), keep_dims=True),
    "mean_int16_spatial": lambda rng: reduction(rng, "MEAN", "int16", (1, 2)),
    "mean_int8_last_axis_same_scale": lambda rng: reduction(rng, "MEAN", "int8", (-1,), same_scale=True),
    "sum_int8": lambda rng: reduction(rng, "SUM", "int8", (0, 2)),
    "sum_uint8": lambda rng: reduction(rng, "SUM", "uint8", (0, 2), keep_dims=True),
    "sum_int16": lambda rng: reduction(rng, "SUM", "int16", (0, 2)),
}
