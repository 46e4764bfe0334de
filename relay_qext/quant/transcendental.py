"""The exponential and the reciprocal in fixed point. `bits` is the width without the sign bit: 31 or 15."""

import math
from collections.abc import Callable

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.quant.fixed_point import (
    bit_length,
    multiply_high,
    round_ties_away,
    saturate,
    shift_ties_away,
    shift_ties_up,
)
from relay_qext.quant.rescale import Multiplier


def _fraction(real: float, bits: int) -> int:
    return int(shift_ties_away(round_ties_away(np.float64(real * 2**31)), 31 - bits))


def exponential(value: Array, integer_bits: int, bits: int) -> Array:
    """exp(value) as a fraction, for a value <= 0 with `integer_bits` bits before the point.

    Write value = t - n/4 with t in [-1/4, 0). A Taylor polynomial of degree 4 around -1/8 gives exp(t). Then each bit k
    that is set in n multiplies the result by the constant exp(-2^k / 4).
    """

    def times(left: Array, right: Array) -> Array:
        return multiply_high(left, right, bits)

    fraction_bits = bits - integer_bits
    quarter = 1 << (fraction_bits - 2)
    remainder = (value & (quarter - 1)) - quarter
    x = (remainder << integer_bits) + (1 << (bits - 3))
    square = times(x, x)
    cubic_and_quartic = shift_ties_away(times(square, square), 2) + times(square, x)
    higher_terms = shift_ties_away(times(cubic_and_quartic, _fraction(1 / 3, bits)) + square, 1)
    centre = _fraction(math.exp(-1 / 8), bits)
    result = saturate(centre + times(x + higher_terms, centre), bits)
    for power in range(-2, min(integer_bits - 1, 4) + 1):
        is_set = ((remainder - value) & (1 << (fraction_bits + power))) != 0
        result = np.where(is_set, times(result, _fraction(math.exp(-(2.0**power)), bits)), result)
    result = np.where(value < (-32 << fraction_bits), 0, result)
    return np.where(value == 0, (1 << bits) - 1, result)


def twice_reciprocal(value: Array, bits: int) -> Array:
    """2 / (1 + value) with two integer bits, for a fraction in [0, 1).

    Three Newton steps invert half = (1 + value) / 2, from the first estimate 48/17 - 32/17 * half.
    """
    half = (value + (1 << bits)) >> 1
    estimate = multiply_high(half, _fraction(-8 / 17, bits), bits) + _fraction(12 / 17, bits)
    for _ in range(3):
        error = (1 << (bits - 2)) - multiply_high(half, estimate, bits)
        estimate = estimate + saturate(4 * multiply_high(estimate, error, bits), bits)
    return estimate


def sigmoid_of_magnitude(magnitude: Array, integer_bits: int, bits: int) -> Array:
    """1 / (1 + exp(-x)) as a fraction, for x >= 0 with `integer_bits` bits before the point."""
    result = saturate(2 * twice_reciprocal(exponential(-magnitude, integer_bits, bits), bits), bits)
    return np.where(magnitude == 0, 1 << (bits - 1), result)


def tanh_of_magnitude(magnitude: Array, integer_bits: int, bits: int) -> Array:
    """2 / (1 + exp(-2x)) - 1 as a fraction, for x >= 0 with `integer_bits` bits before the point."""
    plus_one = twice_reciprocal(exponential(-magnitude, integer_bits + 1, bits), bits)
    return np.where(magnitude == 0, 0, saturate(4 * (plus_one - (1 << (bits - 2))), bits))


def short_reciprocal_of_exponential(magnitude: Array, integer_bits: int, largest: int) -> Array:
    """`twice_reciprocal(exponential(-magnitude))` for 15 bits, in few int32 steps. `magnitude` is 1 to `largest`.

    A table holds the polynomial's values over the first quarter. For these operands no step saturates.
    """

    def times(left: Array, right: Array) -> Array:
        return shift_ties_up(left * right, 15)

    quarter_bits, steps = 13 - integer_bits, magnitude - 1
    first_quarter = exponential(-np.arange(1, 2**quarter_bits + 1), integer_bits, 15).astype(np.int16)
    power = take(first_quarter, steps & (2**quarter_bits - 1)).astype(np.int32)
    for bit in range(quarter_bits, (largest - 1).bit_length()):
        factor = _fraction(math.exp(-(2.0 ** (bit - quarter_bits - 2))), 15)
        power = np.where((steps & (1 << bit)) != 0, times(power, factor), power)
    half = (power >> 1) + 2**14
    estimate = times(half, _fraction(-8 / 17, 15)) + _fraction(12 / 17, 15)
    for _ in range(3):
        estimate = estimate + 4 * times(estimate, 2**13 - times(half, estimate))
    return estimate


def inverse_square_root(value: Array) -> Multiplier:
    """1 / sqrt(value), for an int64 value from 0 to 2^31 - 1. For 0 and 1 the result is just under 1.

    Powers of 4 bring the value into [2^27, 2^29). Five Newton steps x = (3x - v x^3) / 2 follow, with 3 integer bits.
    """
    powers_of_four = (29 - bit_length(value)) >> 1
    scaled = np.where(powers_of_four < 0, value >> 2, value << (2 * np.maximum(powers_of_four, 0)))
    half = shift_ties_away(scaled >> 1, 1)
    estimate = np.int64(1 << 28)
    for _ in range(5):
        cube = saturate(64 * multiply_high(multiply_high(estimate, estimate, 31), estimate, 31), 31)
        estimate = saturate(8 * (multiply_high(estimate, 3 << 27, 31) - multiply_high(half, cube, 31)), 31)
    mantissa = multiply_high(estimate, _fraction(math.sqrt(0.5), 31), 31) << np.maximum(powers_of_four - 11, 0)
    return Multiplier(np.where(value < 2, (1 << 31) - 1, mantissa), np.minimum(powers_of_four - 11, 0))


def interpolation_table(function: Callable[[Array], Array]) -> Array:
    """513 samples over [0, 1] of a function into int16. Each is biased by half of the error at the next midpoint."""
    exact = function(np.arange(513) / 512)
    samples = round_ties_away(exact)
    interpolated = round_ties_away((exact[1:] + samples[:-1]) / 2)
    midpoints = round_ties_away(function((np.arange(512) + 0.5) / 512))
    samples[:-1] -= round_ties_away((interpolated - midpoints) / 2)
    return saturate(samples, 15)


def interpolate(table: Array, value: Array) -> Array:
    """Read an `interpolation_table` whose samples span the int16 range."""
    index = (value >> 7) + 256
    return take(table[:-1], index) + shift_ties_up(take(np.diff(table), index) * (value & 127), 7)
