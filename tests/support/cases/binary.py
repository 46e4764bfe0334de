"""ADD, SUB and MUL."""

from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import fitted_output, operand, random_shape, random_values, typical_reals, with_ties

_FUNCTIONS = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}


def binary(rng, code, source, first="nhwc", second="nhwc", *, activation="NONE", constant=False):
    """`source` is a type name or a pair of Tensors. With `constant`, the second operand is one.

    `first` and `second` are shapes, or patterns in which each of the letters "nhwc" stands for a random size.
    """
    sizes = {**dict(zip("nhwc", random_shape(rng, 4, 4, 9), strict=True)), "1": 1}
    sources = (source, source) if isinstance(source, str) else source
    left, right = (
        operand(rng, origin, None, [sizes.get(size, size) for size in pattern], reach=2.5)
        for origin, pattern in zip(sources, (first, second), strict=True)
    )
    if constant:
        right.data = random_values(rng, right.dtype, right.shape)
    reals = _FUNCTIONS[code](typical_reals(rng, left), typical_reals(rng, right))
    options = {"fused_activation_function": activation, **({} if code == "MUL" else {"pot_scale_int16": False})}
    return Op(code, [left, right], fitted_output(rng, left.dtype, reals.shape, reals, activation), options)


def power_of_two_int16(rng, code, second_rank=4):
    """The int16 path that only shifts: all scales are powers of two, and one input's is the output's."""
    left = Tensor("int16", random_shape(rng, 4), 2.0**-12)
    right = Tensor("int16", left.shape[-second_rank:], left.scale / 2 ** int(rng.integers(1, 4)))
    return Op(code, [left, right], left.like(), {"pot_scale_int16": True})


_VARIANTS = {
    "int8_broadcast_both": partial(binary, source="int8", first="n1wc", second="h1c"),
    "int16_same_shape": partial(binary, source="int16"),
    "uint8_broadcast_constant_relu6": partial(binary, source="uint8", second="c", activation="RELU6", constant=True),
}

CASES = {
    **{f"{code.lower()}_{name}": partial(make, code=code) for code in _FUNCTIONS for name, make in _VARIANTS.items()},
    "add_int8_ties": lambda rng: with_ties(binary(rng, "ADD", "int8")),
    "mul_int8_scalar_ties": lambda rng: with_ties(binary(rng, "MUL", "int8", second=())),
    "add_int16_power_of_two": lambda rng: power_of_two_int16(rng, "ADD"),
}

REFUSED = {"add_int16_power_of_two_broadcast": lambda rng: power_of_two_int16(rng, "ADD", second_rank=1)}
