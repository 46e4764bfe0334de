"""Float32 functions that the graph has no primitive for, each accurate to about one part in a million."""

import math
from collections.abc import Sequence

import numpy as np

from relay_qext.graph import Array, is_constant

# Abramowitz and Stegun, Handbook of Mathematical Functions, 4.4.49.
_ARCTANGENT = (
    *(1.0, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393),
    *(-0.0752896400, 0.0429096138, -0.0161657367, 0.0028662257),
)
# The eighth root of the normal distribution's tail, fitted on [0, 7] so that the tail's error is below 4e-7, and
# on [0, 4] its relative error below 1e-5. Beyond 7 the polynomial falls through zero, and stays negative.
_ROOT_OF_TAIL = (
    *(0.917004049, -0.0914575532, -0.0319283344, -0.000670112961, 0.00150138652),
    *(3.64827392e-05, -6.1076993e-05, 7.63108619e-06, -3.06829122e-07),
)
_DIGIT_BITS = 28


def round_ties_even(value: Array) -> Array:
    below = np.floor(value)
    rest = value - below
    is_odd = np.floor(below * 0.5) * 2 != below
    return np.where((rest > 0.5) | ((rest == 0.5) & is_odd), below + 1, below)


def exponential_less_one(value: Array) -> Array:
    """exp(value) - 1. Near 0 the subtraction would lose most digits, so the Taylor series is used there."""
    return np.where(np.abs(value) < 0.1, value * _polynomial((1.0, 1 / 2, 1 / 6, 1 / 24), value), np.exp(value) - 1)


def normal_distribution(value: Array) -> Array:
    """The probability that a standard normal variable lies below the value: erfc(-value / sqrt(2)) / 2."""
    tail = np.power(np.maximum(0, _polynomial(_ROOT_OF_TAIL, np.abs(value))), 8)
    return np.where(value < 0, tail, 1 - tail)


def arctangent(y: Array, x: Array) -> Array:
    """The angle of the point (x, y), from that of its reflection into the first octant."""
    height, width = np.abs(y), np.abs(x)
    larger = np.maximum(height, width)
    slope = np.where(height == width, (larger > 0).astype(np.float32), np.minimum(height, width) / larger)
    angle = slope * _polynomial(_ARCTANGENT, slope * slope)
    angle = np.where(height > width, math.pi / 2 - angle, angle)
    angle = np.where(has_sign_bit(x), math.pi - angle, angle)
    return np.where(height + width >= 0, np.where(has_sign_bit(y), -angle, angle), np.float32(np.nan))


def floor_remainder(dividend: Array, divisor: Array) -> Array:
    """C's exact `fmod`, plus the divisor where their signs differ.

    This is long division in float64, by digits of 28 bits: a digit times a float32 significand is then exact.
    """
    rest, modulus = np.abs(dividend).astype(np.float64), np.abs(divisor).astype(np.float64)
    least = np.min(modulus, initial=2.0**127, where=modulus > 0) if is_constant(modulus) else 2.0**-149
    for shift in reversed(range(0, 128 - math.floor(math.log2(least)), _DIGIT_BITS)):
        unit = modulus * 2.0**shift
        rest = rest - np.floor(rest / unit) * unit
    rest = np.where(rest >= modulus, rest - modulus, rest)  # Relay divides by a reciprocal, which may fall short
    magnitude = rest.astype(np.float32)
    truncated = np.where(has_sign_bit(dividend), -magnitude, magnitude)
    truncated = np.where(np.abs(dividend) < np.abs(divisor), dividend, truncated)  # the divisor may be infinite
    signs_differ = ((truncated < 0) & (divisor > 0)) | ((truncated > 0) & (divisor < 0))
    return np.where(signs_differ, truncated + divisor, truncated)


def has_sign_bit(value: Array) -> Array:
    """Also true of -0, whose reciprocal is negative."""
    return (value < 0) | (1 / value < 0)


def _polynomial(coefficients: Sequence[float], value: Array) -> Array:
    """Horner's rule. The coefficients begin with the constant term."""
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * value + coefficient
    return result
