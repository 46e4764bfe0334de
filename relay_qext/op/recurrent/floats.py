"""The pieces of float recurrent layers, whose weights are float32 or, in dynamic-range models, int8."""

from collections.abc import Callable

import numpy as np

from relay_qext.graph import Array, multiply_rows
from relay_qext.op.matrix import dense
from relay_qext.quant.dynamic import quantize_rows


def sigmoid(value: Array) -> Array:
    return 1 / (1 + np.exp(-value))


def tanh(value: Array) -> Array:
    return np.tanh(value)


# What a layer's fused activation may be. Here it is any function, and not only a clamp.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda value: value,
    "RELU": lambda value: np.maximum(value, 0),
    "RELU6": lambda value: np.clip(value, 0, 6),
    "RELU_N1_TO_1": lambda value: np.clip(value, -1, 1),
    "TANH": tanh,
    "SIGN_BIT": lambda value: (value < 0).astype(np.float32),
}


def product(data: Array, weights: Array, scales: tuple[float, ...], asymmetric: bool) -> Array:
    """[..., depth] by [units, depth]. For int8 weights, each row of the data is quantized first."""
    if weights.dtype == np.float32:
        return multiply_rows(data, weights)
    rows = quantize_rows(data, asymmetric)
    sums = dense(rows.values, weights, 0, 0, 1, 1)
    return rows.to_real(sums, np.sum(weights, axis=1, dtype=np.int32), _row_scales(scales, weights))


def dequantized(weights: Array, scales: tuple[float, ...]) -> Array:
    """Weights that multiply element by element are used as floats."""
    if weights.dtype == np.float32:
        return weights
    return weights.astype(np.float32) * _row_scales(scales, weights).reshape(-1, *(1,) * (weights.ndim - 1))


def _row_scales(scales: tuple[float, ...], weights: Array) -> Array:
    """A scale for each row. `weights` joins equally many rows from each gate, and `scales` has one for each gate."""
    return np.repeat(np.array(scales, np.float32), weights.shape[0] // len(scales))
