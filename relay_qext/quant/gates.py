"""The 16-bit functions inside integer LSTMs.

`sigmoid` and `tanh` differ from the int16 LOGISTIC and TANH operators, and the "interpolating" two equal them.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from relay_qext.graph import Array, TakeSample
from relay_qext.quant.fixed_point import divide_truncating, saturate, shift_ties_away, shift_ties_up, widen
from relay_qext.quant.rescale import rescale, round_twice
from relay_qext.quant.squashing import interpolated_sigmoid, interpolated_tanh
from relay_qext.quant.transcendental import (
    inverse_square_root,
    short_reciprocal_of_exponential,
    sigmoid_of_magnitude,
    tanh_of_magnitude,
)

GATE_INTEGER_BITS = 3
ONE = 32767  # as a fraction of 15 bits

_OfMagnitude = Callable[..., Array]  # takes a magnitude, its integer bits, and the width without the sign


def sigmoid(value: Array) -> Array:
    """A fraction of 15 bits, from a 16-bit value with three integer bits. Both are held in int32."""
    table = _table(sigmoid_of_magnitude, GATE_INTEGER_BITS)

    def formula(magnitude: Array) -> Array:
        return _computed(table, magnitude, GATE_INTEGER_BITS, lambda reciprocal: 2 * reciprocal)

    of_magnitude = TakeSample(0, formula)(table, np.absolute(value)).astype(np.int32)
    return np.where(value < 0, ONE - of_magnitude, of_magnitude)


def tanh(value: Array, integer_bits: int = GATE_INTEGER_BITS) -> Array:
    """A fraction of 15 bits, from a 16-bit value with up to six integer bits. Both are held in int32."""
    table = _table(tanh_of_magnitude, integer_bits)

    def formula(magnitude: Array) -> Array:
        return _computed(table, magnitude, integer_bits + 1, lambda reciprocal: 4 * (reciprocal - 2**13))

    of_magnitude = TakeSample(0, formula)(table, np.absolute(value)).astype(np.int32)
    return np.where(value < 0, -of_magnitude, of_magnitude)


def interpolating_sigmoid(value: Array) -> Array:
    """As `sigmoid`. It is symmetric about one half exactly."""
    return interpolated_sigmoid(3 * value)


def interpolating_tanh(value: Array, integer_bits: int = GATE_INTEGER_BITS) -> Array:
    """As `tanh`. A value with fewer than three integer bits is first rounded to the steps of the interpolation."""
    shift = integer_bits - GATE_INTEGER_BITS
    return interpolated_tanh(shift_ties_up(3 * value, -shift) if shift < 0 else value * (3 << shift))


def normalize_layer(value: Array, weights: Array, bias: Array, weight_scale: float) -> Array:
    """(value - mean) / deviation * weights + bias along the last axis, with three integer bits.

    The mean, the normalized value and the bias have 10 more fraction bits than the value and the weights.
    """
    value, count = widen(value), value.shape[-1]
    mean = divide_truncating(1024 * np.sum(value, axis=-1, keepdims=True), count)
    variance = (np.sum(value * value, axis=-1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    fallback_variance = int(np.clip(np.float32(10000) * np.float32(weight_scale), 1, 2**30))
    inverse_deviation = inverse_square_root(np.where(variance < 1, fallback_variance, variance))
    normalized = round_twice(1024 * value - mean, inverse_deviation)
    weighted = shift_ties_away(normalized * widen(weights) + widen(bias), 10)
    return saturate(rescale(weighted, 4096 * weight_scale), 15).astype(np.int32)


def _computed(table: Array, magnitude: Array, integer_bits: int, finish: Callable[[Array], Array]) -> Array:
    """A table's entry, as `finish` of 2 / (1 + exp(-magnitude)), where the magnitude has `integer_bits`."""
    largest = len(table) - 1
    reciprocal = short_reciprocal_of_exponential(np.minimum(magnitude, largest), integer_bits, largest)
    return np.where(magnitude == 0, int(table[0]), saturate(finish(reciprocal), 15))


@cache
def _table(function: _OfMagnitude, integer_bits: int) -> Array:
    """The repeats of the last entry are cut. An index is clamped, so reading past the end still gives that entry."""
    table = function(np.arange(32769, dtype=np.int64), integer_bits, 15)
    return table[: np.flatnonzero(table != table[-1])[-1] + 2].astype(np.int16)
