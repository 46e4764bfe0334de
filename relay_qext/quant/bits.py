"""Reading the bytes of one type as another, by arithmetic alone, since not every host can reinterpret a tensor."""

import math

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.quant.fixed_point import widen
from relay_qext.quant.float_functions import has_sign_bit

_INFINITY, _QUIET_NAN = 0x7F800000, 0x7FC00000


def reinterpret(value: Array, dtype: str) -> Array:
    """Read little-endian bytes as another integer type or float32.

    A narrower type adds a last axis for the pieces of each element, and a wider type joins the last axis into one.
    """
    if value.dtype == dtype:
        return value
    words = _bits_of_float(value) if value.dtype == "float32" else widen(value)
    source_bits = 8 * value.dtype.itemsize
    result_bits = 8 * np.dtype(dtype).itemsize
    if source_bits > result_bits:
        words = words[..., None] >> np.arange(0, source_bits, result_bits)
    elif source_bits < result_bits:
        words = np.sum((words & ((1 << source_bits) - 1)) << np.arange(0, result_bits, source_bits), -1)
    return _float_of_bits(words) if dtype == "float32" else words.astype(dtype)


def _bits_of_float(value: Array) -> Array:
    """The IEEE 754 encoding of a float32: sign << 31 | biased exponent << 23 | fraction.

    `exponent` is the biased exponent less 1. The significand's leading bit lands on bit 23, and adds the missing 1.
    The 1e-9 covers the error of a float64 logarithm, and is far below the gap between those of two float32 values.
    """
    magnitude = np.abs(value).astype(np.float64)
    is_finite = magnitude < 2.0**128
    finite = np.where(is_finite, magnitude, 0)
    exponent = widen(np.log(np.maximum(finite, 2.0**-126)) / math.log(2) + (126 + 1e-9))
    significand = widen(finite * take(2.0 ** (149 - np.arange(254)), exponent))
    special = np.where(magnitude >= 2.0**128, np.int64(_INFINITY), np.int64(_QUIET_NAN))
    return np.where(is_finite, (exponent << 23) + significand, special) + (widen(has_sign_bit(value)) << 31)


def _float_of_bits(words: Array) -> Array:
    """significand * unit, where a table gives the unit in the last place for each exponent, then infinity and NaN."""
    exponent, fraction = (words >> 23) & 255, words & (2**23 - 1)
    significand = fraction + (widen(exponent > 0) << 23)
    units = np.append(2.0 ** (np.maximum(np.arange(255), 1) - 150), [np.inf, np.nan]).astype(np.float32)
    magnitude = significand.astype(np.float32) * take(units, exponent + widen((exponent == 255) & (fraction != 0)))
    return magnitude * take(np.array([1, -1], np.float32), (words >> 31) & 1)
