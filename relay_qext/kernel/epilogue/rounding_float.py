"""Requantization by one float32 multiply-add that rounds straight to an integer, where that is proved exact.

    result = bits(float_with_bits(gain * sum + bits(start)) * scale + (MAGIC - whole)) - bits(MAGIC)

Neither conversion between integer and float costs an instruction:

- `start` lies in [2^23, 2^24), where floats are one apart, so adding an integer to its bits adds it to its value.
- Floats near MAGIC are one apart too, so the multiply-add rounds to an integer, which can be read from the bits.

start * scale = whole + fraction. The whole part is subtracted again, and the fraction shifts the rounding boundaries,
so the proof searches for a start whose fraction puts every step in its place. If none does, it tries another gain,
since scale = slope / gain then has another rounding error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Integers, Reals, Staircase, exact_multiply_add
from relay_qext.kernel.isa import InstructionSet

_MAGIC = np.float32(3 << 22)  # the middle of [2^23, 2^24)
_MAGIC_BITS = int(_MAGIC.view(np.int32))
_GAINS_TRIED, _MOST_GAIN = 24, 128
_FIRST_WHOLES, _MOST_WHOLES = 64, 4096  # the starts that are tried with the first two gains, and with later ones


@dataclass(frozen=True, eq=False)
class RoundingFloat(NarrowingEpilogue):
    name = "rounding float"

    @classmethod
    def prove(
        cls, instructions: InstructionSet, saturation: Saturation, stairs: Staircase, most_gains: Integers
    ) -> "RoundingFloat | None":
        found = np.zeros((4, len(stairs.slopes)))  # each channel's gain, start, scale and whole part
        remaining = np.arange(len(stairs.slopes))  # the channels that are not proved yet
        for attempt, gains in enumerate(_candidate_gains(stairs, most_gains).T):
            if not gains[remaining].all():
                return None
            count = _MOST_WHOLES if attempt > 1 else _FIRST_WHOLES
            for tried in stairs.batches(remaining):
                proved, *parameters = _search(stairs.subset(tried), gains[tried], count)
                found[:, tried[proved]] = np.array([gains[tried], *parameters])[:, proved]
            remaining = np.flatnonzero(found[0] == 0)
            if not remaining.size:
                break
        else:
            return None
        gains, starts, scales, wholes = found
        gains, bits = gains.astype(np.int64), _bits(starts)
        rows = scales.astype(np.float32), (_MAGIC - wholes).astype(np.float32)
        if stairs.is_signed:
            return cls(instructions, gains * stairs.live, gains * stairs.biases, (*rows, bits), saturation, True)
        return cls(instructions, gains * stairs.live, gains * stairs.biases + bits, rows, saturation, False)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        bits = sums.maximum(-sums) + self.parameter(builder, table, 2) if self.is_signed else sums
        rounded = self.instructions.multiply_add(
            bits.view("float32"), self.parameter(builder, table, 0), self.parameter(builder, table, 1)
        )
        result = rounded.view("int32") - _MAGIC_BITS
        return self.instructions.with_sign(builder, result, sums) if self.is_signed else result


def _candidate_gains(stairs: Staircase, most_gains: Integers) -> Integers:
    """[channels, attempts]: gains in the order of the scale's rounding error, or 0 for a channel that can use none.

    A channel with fewer usable gains than there are attempts repeats its last.
    """
    gains = np.arange(1, _MOST_GAIN + 1)
    scales = stairs.slopes[:, None] / gains
    usable = (
        (gains <= most_gains[:, None])
        & (scales <= 0.5)  # so that the sum with MAGIC stays positive
        & (gains * _unclamped_reach(stairs)[:, None] < 3 << 21)  # a quarter of [2^23, 2^24) is left for the start
        & (gains * np.abs(stairs.points[:, -2:]).max(1, keepdims=True) < 1 << 29)  # the bits stay a finite float
    )
    order = np.argsort(np.where(usable, np.abs(scales.astype(np.float32) / scales - 1), np.inf), 1, kind="stable")
    ranks = np.minimum(np.arange(_GAINS_TRIED), np.maximum(usable.sum(1, keepdims=True) - 1, 0))
    ranks = ranks[:, : max(3, min(_GAINS_TRIED, usable.sum(1).max()))]
    candidates: Integers = gains[np.take_along_axis(order, ranks, 1)] * usable.any(1, keepdims=True)
    return candidates


def _unclamped_reach(stairs: Staircase) -> Integers:
    """The largest accumulator, in magnitude, at which a step lies."""
    reach: Integers = np.abs(stairs.points[:, :-4]).max(1, initial=0)
    return reach


def _search(stairs: Staircase, gains: Integers, count: int) -> tuple[NDArray[np.bool_], Reals, Reals, Reals]:
    """For each channel: whether it is proved, its start, its scale, and the whole part of their product."""
    fitted, *window = stairs.fitted((stairs.slopes / gains).astype(np.float32), gains)
    scales = fitted.astype(np.float64)
    below, above = (bound[:, None] - 0.5 for bound in window)
    # Negative sums that keep their sign need room between 2^23 and the start.
    room = gains * _unclamped_reach(stairs) if stairs.low < 0 and not stairs.is_signed else 0
    wholes = np.ceil((2**23 + room) * scales)[:, None] + 1 + np.arange(count)
    starts = np.floor((wholes + below) / scales[:, None]) + 1
    best = np.argmax(starts * scales[:, None] - wholes < above, 1)[:, None]
    start, whole = (np.take_along_axis(values, best, 1) for values in (starts, wholes))
    signs = stairs.signs
    floats = (signs * stairs.points * gains[:, None] + _bits(start)).astype(np.int32).view(np.float32)
    rounded = exact_multiply_add(floats, scales[:, None], _MAGIC - whole)
    results = signs * (_bits(rounded).astype(np.int64) - _MAGIC_BITS)
    return stairs.agrees(results) & (start[:, 0] < 2**24), start[:, 0], scales, whole[:, 0]


def _bits(reals: NDArray[Any]) -> NDArray[np.int32]:
    return reals.astype(np.float32).view(np.int32)
