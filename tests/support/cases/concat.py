"""CONCATENATION."""

from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import LIMITS, random_shape, random_tensor, with_ties


def concat(rng, dtype, axis, *, differ=(), count=3, shapes=None, activation="NONE"):
    """`differ` lists which of "scale" and "zero_point" vary. The first input always matches the output."""
    y = random_tensor(rng, dtype, shapes[0] if shapes else random_shape(rng, 4))
    inputs = []
    for position in range(len(shapes) if shapes else count):
        other, shape = random_tensor(rng, dtype, ()), list(y.shape)
        shape[axis] = shapes[position][axis] if shapes else int(rng.integers(1, 7))
        scale = other.scale if position and "scale" in differ else y.scale
        offset = 7 * position * (-1) ** position if "zero_point" in differ else 0
        inputs.append(Tensor(dtype, tuple(shape), scale, int(np.clip(y.zero_point + offset, *LIMITS[dtype]))))
    shape[axis] = sum(x.shape[axis] for x in inputs)
    return Op("CONCATENATION", inputs, y.like(shape), {"axis": axis, "fused_activation_function": activation})


def _case(dtype, axis, *differ, **keywords):
    return partial(concat, dtype=dtype, axis=axis, differ=differ, **keywords)


CASES = {
    **{f"int8_equal_axis{axis}": _case("int8", axis) for axis in range(4)},
    **{f"uint8_rescaled_axis{axis}": _case("uint8", axis, "scale", "zero_point") for axis in range(4)},
    "uint8_equal_last_axis": _case("uint8", -1, count=2),
    "uint8_zero_points_differ": _case("uint8", -2, "zero_point"),
    "uint8_rescaled_ties": lambda rng: with_ties(concat(rng, "uint8", 1, differ=("scale", "zero_point"), count=8)),
    "int16_equal_axis1": _case("int16", 1),
    "int16_scales_differ": _case("int16", 3, "scale"),
}

REFUSED = {
    "int8_scale_differs": _case("int8", 1, "scale"),
    "int8_zero_differs": _case("int8", 1, "zero_point"),
    "int16_zero_differs": _case("int16", 1, "zero_point"),
    "uint8_fused_relu": _case("uint8", 1, activation="RELU"),
}
