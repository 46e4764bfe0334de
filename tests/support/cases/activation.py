"""Activation functions that are operators of their own."""

from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import (
    LIMITS,
    fitted_output,
    operand,
    random_shape,
    random_tensor,
    random_values,
    typical_reals,
)


def squash(rng, code, source, *, shape=None, output_dtype=None, beta=1.0):
    """LOGISTIC, TANH and SOFTMAX, whose output quantization is fixed by convention."""
    x = operand(rng, source, shape, random_shape(rng, 3, 5, 12), 2 if code == "TANH" else 3 / beta, 0.2)
    output_dtype = output_dtype or x.dtype
    type_min, type_max = LIMITS[output_dtype]
    if output_dtype == x.dtype == "int16":
        y = Tensor(output_dtype, x.shape, 2.0**-15)
    elif code == "TANH":
        y = Tensor(output_dtype, x.shape, 2.0**-7, type_min + 128)
    else:
        y = Tensor(output_dtype, x.shape, 1 / (type_max - type_min + 1), type_min)
    return Op(code, [x], y, {"beta": beta} if code == "SOFTMAX" else None)


def rectifier(rng, code, source, *, shape=None):
    """RELU6, LEAKY_RELU, PRELU and HARD_SWISH."""
    x = operand(rng, source, shape, random_shape(rng, 4), 7 if code == "RELU6" else 4, 0.2)
    reals, slope, inputs = typical_reals(rng, x), rng.uniform(0.05, 0.5), [x]
    if code == "PRELU":
        alpha_shape = (1,) * (len(x.shape) - 2) + tuple(x.shape[-1:])
        alpha = random_tensor(rng, "uint8" if x.dtype == "uint8" else "int8", alpha_shape, 0.5)
        alpha.data = random_values(rng, alpha.dtype, alpha.shape)
        slope, inputs = typical_reals(rng, alpha), [x, alpha]
    results = (
        reals * np.clip(reals + 3, 0, 6) / 6 if code == "HARD_SWISH" else np.where(reals < 0, reals * slope, reals)
    )
    y = fitted_output(rng, x.dtype, x.shape, results, activation=code)
    return Op(code, inputs, y, {"alpha": slope} if code == "LEAKY_RELU" else None)


def _hard_swish_of_tiny_values(rng):
    """Its last shift passes 15 bits. Added to a live value, since a flat output would be drawn again."""
    layer = Op("HARD_SWISH", [Tensor("int8", (300,), 1e-4, 9)], Tensor("int8", (300,), 0.2, 5))
    return [layer, Op("ADD", [layer.output, layer.output.like()], layer.output.like(), {})]


def _rows(builder, code, *dtypes):
    return {f"{code.lower()}_{dtype}": partial(builder, code=code, source=dtype) for dtype in dtypes}


CASES = {
    **_rows(squash, "LOGISTIC", "int8", "uint8", "int16"),
    **_rows(squash, "TANH", "int8", "uint8", "int16"),
    **_rows(squash, "SOFTMAX", "int8", "uint8", "int16"),
    "softmax_int8_to_int16_beta": lambda rng: squash(rng, "SOFTMAX", "int8", output_dtype="int16", beta=0.7),
    **_rows(rectifier, "HARD_SWISH", "int8", "uint8"),
    "hard_swish_tiny_values": _hard_swish_of_tiny_values,
    **_rows(rectifier, "LEAKY_RELU", "int8", "int16"),
    **_rows(rectifier, "PRELU", "int8", "uint8"),
    **_rows(rectifier, "RELU6", "int8", "int16"),
}

REFUSED = _rows(rectifier, "HARD_SWISH", "int16")
