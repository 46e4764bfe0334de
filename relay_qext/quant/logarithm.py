"""The natural logarithm in fixed point."""

import numpy as np

from relay_qext.graph import Array
from relay_qext.quant.fixed_point import bit_length, multiply_high, saturate, shift_ties_away
from relay_qext.quant.transcendental import twice_reciprocal

_FOURTH_ROOT_OF_2 = 2**0.25


def _times(left: Array, right: Array) -> Array:
    return multiply_high(left, right, 31)


def _fraction(real: float) -> int:
    return round(real * 2**31)


def logarithm(value: Array) -> Array:
    """log(value) with 26 fraction bits, for a value >= 1 with 19 fraction bits.

    Write value = r * 2^(n/2 + 1/4) with r in [2^-1/2, 1). Then

        log(value) = log(2) * n/2 + log(r * 2^1/4)

    and a rational function of q = 2 * (r - 2^-1/4) approximates the second term. r is computed for an even and for an
    odd n. The wrong one saturates, so the smaller of the two is kept.
    """
    root_half, centre = _fraction(0.5**0.5), _fraction(1 / _FOURTH_ROOT_OF_2)
    length, reduced_length = bit_length(value, 31), bit_length(_times(value, root_half), 31)
    r = np.minimum(
        saturate(2 * _times(value << (31 - length), root_half), 31), saturate(value << (31 - reduced_length), 31)
    )
    quarter_octaves = np.maximum(4 * (length - 20) + 1, 4 * (reduced_length - 19) - 1)
    half_sum, q = (r + (centre + 1)) >> 1, 2 * (r - centre)
    square = _times(q, q)
    numerator = _times(q, r) + _times(_times(q, square), _fraction(11 / 240 * _FOURTH_ROOT_OF_2))
    factor = (
        q + _times(square, _fraction(_FOURTH_ROOT_OF_2 / 20)) + _fraction(2 / _FOURTH_ROOT_OF_2 - _FOURTH_ROOT_OF_2)
    )
    denominator_less_one = _times(half_sum, factor) + _times(q, _fraction(_FOURTH_ROOT_OF_2 / 4))
    reciprocal = saturate(2 * twice_reciprocal(denominator_less_one, 31), 31)
    octaves = _times(quarter_octaves << 23, _fraction(np.log(2)))
    return saturate(2 * (octaves + _times(shift_ties_away(numerator, 6), reciprocal)), 31)
