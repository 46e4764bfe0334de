"""Reading the bytes of one type as another, by arithmetic alone, since not every host can reinterpret a tensor."""

import math

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.quant.fixed_point import widen
from relay_qext.quant.float_functions import has_sign_bit

_INFINITY, _QUIET_NAN = 0x7F800000, 0x7FC00000


def reinterpret(value: Array, dtype: str) -> Array:
    """Between integers and float32, little-endian. A narrower type adds a last axis, and a wider one consumes it."""
    if value.dtype == dtype:
        return value
    words = _bits_of_float(value) if value.dtype == "float32" else widen(value)
    old, new = 8 * value.dtype.itemsize, 8 * np.dtype(dtype).itemsize
    if old > new:
        words = words[..., None] >> np.arange(0, old, new)
    elif old < new:
        words = np.sum((words & ((1 << old) - 1)) << np.arange(0, new, old), -1)
    return _float_of_bits(words) if dtype == "float32" else words.astype(dtype)


def _bits_of_float(value: Array) -> Array:
    """The significand keeps its implicit bit, which adds the 1 that the exponent lacks.

    The logarithms of two float32 values differ by far more than the 1e-9 that covers their error in float64.
    """
    magnitude = np.abs(value).astype(np.float64)
    is_finite = magnitude < 2.0**128
    finite = np.where(is_finite, magnitude, 0)
    exponent = widen(np.log(np.maximum(finite, 2.0**-126)) / math.log(2) + (126 + 1e-9))
    significand = widen(finite * take(2.0 ** (149 - np.arange(254)), exponent))
    special = np.where(magnitude >= 2.0**128, np.int64(_INFINITY), np.int64(_QUIET_NAN))
    return np.where(is_finite, (exponent << 23) + significand, special) + (widen(has_sign_bit(value)) << 31)


def _float_of_bits(words: Array) -> Array:
    exponent, fraction = (words >> 23) & 255, words & (2**23 - 1)
    significand = fraction + (widen(exponent > 0) << 23)
    units = np.append(2.0 ** (np.maximum(np.arange(255), 1) - 150), [np.inf, np.nan]).astype(np.float32)
    magnitude = significand.astype(np.float32) * take(units, exponent + widen((exponent == 255) & (fraction != 0)))
    return magnitude * take(np.array([1, -1], np.float32), (words >> 31) & 1)
