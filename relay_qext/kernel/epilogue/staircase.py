"""Requantization to 8 bits as a staircase, and what it takes to prove a cheaper formula equal to it.

The definition never falls as the accumulator rises, and has at most 255 steps. A formula that never falls either,
and agrees on both sides of every step and at both ends of the accumulator's range, agrees everywhere in between.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.rescale import rescale

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]

_CONSTANT_SLOPE = 1 / 256  # given to a constant channel; a power of two, so that every formula is exact for it
_MOST_CHANNELS = 2**14  # a proof takes some 50 KB for each, which is far more than its weights
_MOST_CORRECTIONS = 5  # how far a step may lie from its estimate
_BATCH_POINTS = 1 << 15
_BITS_BELOW_A_TIE = (1 << 28) - 1  # a float64 has 29 bits more than a float32


@dataclass(frozen=True)
class Staircase:
    """For each channel, the accumulators at which a formula must be checked, and the definition's results there.

    Results and their bounds leave out the zero point. A channel whose result never changes is not `live`: its weights
    become zero, and it gets a bias and a slope that yield that result.
    """

    slopes: Reals
    points: Integers  # [channels, points]: before each step, after each step, -1, 0, the least, the greatest
    results: Integers
    low: int
    high: int
    live: NDArray[np.bool_]
    biases: Integers
    is_signed: bool  # whether a formula must treat each sign apart: results can be negative, and ties do not all go up

    @classmethod
    def of(
        cls, slopes: Reals, rounding: str, stage: OutputStage, biases: Integers, least: Integers, greatest: Integers
    ) -> "Staircase | None":
        """`least` and `greatest` bound the sums of products. None if the definition overflows within that range.

        Also None for too many channels. Such a layer's time goes into reading its weights.
        """
        if len(slopes) > _MOST_CHANNELS:
            return None
        low, high = stage.low - stage.zero_point, stage.high - stage.zero_point
        ends = np.stack([least, greatest], 1) + biases[:, None]
        if (np.abs(ends) * np.maximum(2 * slopes[:, None], 1)).max() >= 2**31:
            return None
        first, last = np.clip(rescale(ends, slopes[:, None], rounding), low, high).T
        live = first != last
        constants = (first / _CONSTANT_SLOPE).astype(np.int64)
        slopes = np.where(live, slopes, _CONSTANT_SLOPE)
        ends = np.where(live[:, None], ends, constants[:, None])

        def definition(points: Integers) -> Integers:
            result: Integers = np.clip(rescale(points, slopes[:, None], rounding), low, high)
            return result

        # Each step is within a few units of where the real product crosses a half.
        levels = np.clip(np.arange(low + 1, high + 1), first[:, None] + 1, last[:, None])
        steps = np.clip(np.ceil((levels - 0.5) / slopes[:, None]).astype(np.int64), ends[:, :1], ends[:, 1:])
        for _ in range(_MOST_CORRECTIONS):
            before, after = definition(steps - 1), definition(steps)
            correction = ((after < levels).astype(np.int64) - (before >= levels)) * live[:, None]
            if not correction.any():
                others = np.hstack([np.clip([[-1, 0]], ends[:, :1], ends[:, 1:]), ends])
                points = np.hstack([steps - live[:, None], steps, others])
                results = np.hstack([np.where(live[:, None], before, after), after, definition(others)])
                is_signed = low < 0 and rounding != "DOUBLE_UP"
                return cls(slopes, points, results, low, high, live, np.where(live, biases, constants), is_signed)
            steps += correction
        return None

    def subset(self, channels: Any) -> "Staircase":
        per_channel = self.slopes[channels], self.points[channels], self.results[channels]
        return Staircase(*per_channel, self.low, self.high, self.live[channels], self.biases[channels], self.is_signed)

    def batches(self, channels: Integers) -> list[Integers]:
        """These channels, so few at a time that the arrays of a proof stay in the cache."""
        return np.array_split(channels, -(-len(channels) * self.points.shape[1] // _BATCH_POINTS))

    @cached_property
    def signs(self) -> NDArray[np.int8]:
        """For each point, or one for all."""
        return 1 - 2 * (self.points < 0).view(np.int8) if self.is_signed else np.ones((1, 1), np.int8)

    def offset_window(self, slopes: Reals) -> tuple[Reals, Reals]:
        """For each channel, the interval of offsets for which sign * floor(sign * point * slope + offset) is right.

        A result at `low` or `high` bounds the offset on one side only, since the clamp corrects the other.
        """
        needed = self.signs * (self.results - self.points * slopes[:, None])
        above_low, below_high = self.results > self.low, self.results < self.high
        swapped = (above_low ^ below_high) & (self.signs < 0)
        bounds_below, bounds_above = above_low ^ swapped, below_high ^ swapped
        return (needed * bounds_below).max(1, initial=0), (needed * bounds_above).min(1, initial=0) + 1

    def fitted(self, scales: NDArray[np.float32], gains: Any = 1) -> tuple[NDArray[np.float32], Reals, Reals]:
        """The scales, and the `offset_window` of scale * gain. Where that is empty, an adjacent float is tried.

        The slopes that have a window surround the true one, but may end between it and the nearest float.
        """
        gains, fitted = np.broadcast_to(gains, scales.shape), scales.copy()
        below, above = self.offset_window(scales.astype(np.float64) * gains)
        for direction in (0, np.inf):
            if (empty := below >= above).any():
                fitted[empty] = np.nextafter(scales[empty], np.float32(direction))
                slopes = fitted[empty].astype(np.float64) * gains[empty]
                below[empty], above[empty] = self.subset(empty).offset_window(slopes)
        return fitted, below, above

    def agrees(self, results: NDArray[Any]) -> NDArray[np.bool_]:
        """For each channel, whether a formula's results at the points are right once clamped."""
        matches: NDArray[np.bool_] = (np.clip(results, self.low, self.high) == self.results).all(1)
        return matches


def exact_multiply_add(left: NDArray[Any], right: NDArray[Any], addend: NDArray[Any]) -> Reals:
    """left * right + addend for float32 operands, as a float64 that rounds to what a fused multiply-add gives.

    The product is exact in float64. The sum may be rounded twice with no harm, unless the first rounding has landed on
    a float32 or on a tie between two. Those few are rounded to odd: if inexact, they become the neighbour towards the
    exact sum, whose last bit is set.
    """
    products = np.asarray(left, np.float64) * right
    totals: Reals = np.asarray(products + addend)
    doubtful = totals.view(np.int64) & _BITS_BELOW_A_TIE == 0
    if doubtful.any():
        product, term, total = (np.broadcast_to(each, totals.shape)[doubtful] for each in (products, addend, totals))
        carried = total - product
        error = (product - (total - carried)) + (term - carried)  # exact, by Knuth's two-sum
        totals[doubtful] = np.nextafter(total, np.copysign(np.inf, error), out=total, where=error != 0)
    return totals
