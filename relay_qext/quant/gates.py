"""The 16-bit functions inside integer LSTMs, each as one table by magnitude, with a formula for small targets.

`sigmoid` and `tanh` differ from the int16 LOGISTIC and TANH operators, and the "interpolating" two equal them.
"""

from collections.abc import Callable
from functools import cache, partial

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

_Function = Callable[[Array], Array]
_MAGNITUDES = np.arange(32769, dtype=np.int64)


def sigmoid(value: Array) -> Array:
    """A fraction of 15 bits, from a 16-bit value with three integer bits. Both are held in int32."""
    of_magnitude = _sigmoid()(value)
    return np.where(value < 0, ONE - of_magnitude, of_magnitude)


def tanh(value: Array, integer_bits: int = GATE_INTEGER_BITS) -> Array:
    """A fraction of 15 bits, from a 16-bit value with up to six integer bits. Both are held in int32."""
    of_magnitude = _tanh(integer_bits)(value)
    return np.where(value < 0, -of_magnitude, of_magnitude)


def interpolating_sigmoid(value: Array) -> Array:
    """As `sigmoid`. It is symmetric about one half exactly."""
    of_magnitude = _interpolating_sigmoid()(value)
    return np.where(value < 0, 32768 - of_magnitude, of_magnitude)


def interpolating_tanh(value: Array, integer_bits: int = GATE_INTEGER_BITS) -> Array:
    """As `tanh`. A value with fewer than three integer bits is first rounded to the steps of the interpolation."""
    shift = integer_bits - GATE_INTEGER_BITS
    value = shift_ties_up(3 * value, -shift) if shift < 0 else value
    of_magnitude = _interpolating_tanh(shift)(value)
    return np.where(value < 0, -of_magnitude, of_magnitude)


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


@cache
def _sigmoid() -> _Function:
    table = _without_flat_tail(sigmoid_of_magnitude(_MAGNITUDES, GATE_INTEGER_BITS, 15))
    return _by_magnitude(table, partial(_computed, table, GATE_INTEGER_BITS, lambda reciprocal: 2 * reciprocal))


@cache
def _tanh(integer_bits: int) -> _Function:
    table = _without_flat_tail(tanh_of_magnitude(_MAGNITUDES, integer_bits, 15))
    return _by_magnitude(
        table, partial(_computed, table, integer_bits + 1, lambda reciprocal: 4 * (reciprocal - 2**13))
    )


@cache
def _interpolating_sigmoid() -> _Function:
    def formula(magnitude: Array) -> Array:
        return interpolated_sigmoid(3 * magnitude)

    return _by_magnitude(_without_flat_tail(formula(_MAGNITUDES)), formula)


@cache
def _interpolating_tanh(shift: int) -> _Function:
    """For values in steps of 2^(shift - 12). With a negative shift, they are in the interpolation's own steps."""

    def formula(magnitude: Array) -> Array:
        return interpolated_tanh(magnitude if shift < 0 else magnitude * (3 << shift))

    magnitudes = np.arange((3 << (15 + shift)) + 1) if shift < 0 else _MAGNITUDES
    return _by_magnitude(_without_flat_tail(formula(magnitudes)), formula)


def _by_magnitude(table: Array, formula: _Function) -> _Function:
    return lambda value: TakeSample(0, formula)(table, np.absolute(value)).astype(np.int32)


def _computed(table: Array, integer_bits: int, finish: _Function, magnitude: Array) -> Array:
    """A table's entry, as `finish` of 2 / (1 + exp(-magnitude)), where the magnitude has `integer_bits`."""
    largest = len(table) - 1
    reciprocal = short_reciprocal_of_exponential(np.minimum(magnitude, largest), integer_bits, largest)
    return np.where(magnitude == 0, int(table[0]), saturate(finish(reciprocal), 15))


def _without_flat_tail(table: Array) -> Array:
    """Cut the repeats of the last entry. An index is clamped, so reading past the end still gives that entry."""
    return table[: np.flatnonzero(table != table[-1])[-1] + 2].astype(np.int16)
