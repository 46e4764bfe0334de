"""The sigmoid and tanh without floats: interpolated for 16 bits, and in 31-bit fixed point for 8."""

import math

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.quant.fixed_point import round_ties_away, shift_ties_away
from relay_qext.quant.rescale import Multiplier, round_twice
from relay_qext.quant.transcendental import sigmoid_of_magnitude, tanh_of_magnitude

_INTEGER_BITS = 4  # of a fixed-point argument


def interpolated_sigmoid(argument: Array) -> Array:
    """A fraction of 15 bits, from x in steps of 1/12288. Both are held in int32."""
    return _interpolate(argument, 9, 32767 << 10, 512, 2**25 + 511) >> 10


def interpolated_tanh(argument: Array) -> Array:
    """As `interpolated_sigmoid`, and from its samples, since tanh(x) = 2 * sigmoid(2x) - 1."""
    return _interpolate(argument, 8, 65535 << 8, 128 - 2**23, 127 + 2**23) >> 8


def fixed_point_sigmoid(steps: Array, scale: float) -> Array:
    """sigmoid(steps * scale) in 256ths."""
    argument = _fixed_point_argument(steps, scale)
    of_magnitude = sigmoid_of_magnitude(np.abs(argument), _INTEGER_BITS, 31)
    return shift_ties_away(np.where(argument < 0, (2**31 - 1) - of_magnitude, of_magnitude), 23)


def fixed_point_tanh(steps: Array, scale: float) -> Array:
    """tanh(steps * scale) in 128ths."""
    argument = _fixed_point_argument(steps, scale)
    return shift_ties_away(np.sign(argument) * tanh_of_magnitude(np.abs(argument), _INTEGER_BITS, 31), 24)


def _fixed_point_argument(steps: Array, scale: float) -> Array:
    """steps * scale with four integer bits, for a scale below 8.

    It saturates at the number of whole steps that is sure to stay below 15, whatever the scale's mantissa.
    """
    multiplier = Multiplier.of(scale * 2 ** (31 - _INTEGER_BITS))
    radius = (15 << (31 - _INTEGER_BITS)) >> multiplier.left_shift
    return np.where(np.abs(steps) < radius, round_twice(steps, multiplier), np.sign(steps) * np.int64(2**31 - 1))


def _interpolate(argument: Array, bits: int, limit: int, positive_base: int, negative_base: int) -> Array:
    """positive_base + p, or for a negative argument negative_base - p.

    p is sigmoid(|argument| / (24 * 2^bits)) with 16 + bits fraction bits, and `limit` beyond the samples. It is a line
    c + s * |argument| in each interval. Taking 1 from a negative argument gives v = -1 - |argument|, so that intervals
    of both signs are found by one shift, and there the result is the line (negative_base - c + s) + s * v.
    """
    samples = _sigmoid_samples()
    slopes = np.append(np.diff(samples), 0).astype(np.int32)
    intercepts = np.append(samples[:-1] << bits, np.int32(limit)) - slopes * (np.arange(256, dtype=np.int32) << bits)
    intercepts = np.concatenate([(negative_base - intercepts + slopes)[::-1], positive_base + intercepts])
    position = argument + (argument >> 31)
    interval = (position >> bits) + 256  # `take` clamps it
    return take(intercepts, interval) + take(np.concatenate([slopes[::-1], slopes]), interval) * position


def _sigmoid_samples() -> Array:
    """65536 * sigmoid(i / 24) for i up to 255, each biased by half of the interpolation error at the next midpoint."""
    exact = np.array([65536 / (1 + math.exp(-half_step / 48)) for half_step in range(511)])
    points, midpoints = exact[::2], exact[1::2]
    biased = points[:-1] + (midpoints - (points[:-1] + points[1:]) / 2) / 2
    return np.append(round_ties_away(biased), 65535).astype(np.int32)
