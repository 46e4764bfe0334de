"""Requantization by one float32 multiply-add that rounds straight to an integer, where that is proved exact.

    result = bits(float_with_bits(gain * sum + bits(start)) * scale + (MAGIC - whole)) - bits(MAGIC)

An integer added to the bits of `start`, a float in [2^23, 2^24), is already a float. Floats near MAGIC are one apart,
so the multiply-add's own rounding is the result's. Neither conversion costs an instruction. The fraction of
start * scale serves as the offset, and each gain gives the scale a different rounding error to try.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.staircase import Integers, Reals, Staircase, exact_multiply_add
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.output_stage import OutputStage

_MAGIC = np.float32(3 << 22)
_MAGIC_BITS = int(_MAGIC.view(np.int32))
_GAINS_TRIED, _MOST_GAIN = 24, 128
_FIRST_WHOLES, _MOST_WHOLES = 64, 4096


@dataclass(frozen=True, eq=False)
class RoundingFloat(NarrowingEpilogue):
    name = "rounding float"

    @classmethod
    def prove(
        cls, instructions: InstructionSet, stage: OutputStage, stairs: Staircase, most_gains: Integers
    ) -> "RoundingFloat | None":
        found = np.zeros((4, len(stairs.slopes)))
        remaining = np.arange(len(stairs.slopes))
        for attempt, gains in enumerate(_candidate_gains(stairs, most_gains).T):
            tried = remaining[gains[remaining] > 0]
            if tried.size < remaining.size:
                return None
            proved, *parameters = _search(
                stairs.subset(tried), gains[tried], _MOST_WHOLES if attempt > 1 else _FIRST_WHOLES
            )
            found[:, tried[proved]] = np.array([gains[tried], *parameters])[:, proved]
            remaining = tried[~proved]
            if not remaining.size:
                break
        else:
            return None
        gains, bits = found[0].astype(np.int64), _bits(found[1])
        rows = found[2].astype(np.float32), (_MAGIC - found[3]).astype(np.float32)
        if stairs.is_signed:
            return cls(instructions, gains * stairs.live, gains * stairs.biases, (*rows, bits), stage, True)
        return cls(instructions, gains * stairs.live, gains * stairs.biases + bits, rows, stage, False)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        bits = sums.maximum(-sums) + self.parameter(table, 2) if self.is_signed else sums
        rounded = self.instructions.multiply_add(
            bits.view("float32"), self.parameter(table, 0), self.parameter(table, 1)
        )
        result = rounded.view("int32") - _MAGIC_BITS
        return self.instructions.with_sign(builder, result, sums) if self.is_signed else result


def _candidate_gains(stairs: Staircase, most_gains: Integers) -> Integers:
    """[channels, attempts], with the smallest error in the scale first. A channel that runs out repeats its last."""
    gains = np.arange(1, _MOST_GAIN + 1)
    scales = stairs.slopes[:, None] / gains
    usable = (
        (gains <= most_gains[:, None])
        & (scales <= 0.5)  # so that the sum with MAGIC stays positive
        & (gains * _unclamped_reach(stairs)[:, None] < 3 << 21)  # leaves a quarter of the binade to look for a start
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
    scales = (stairs.slopes / gains).astype(np.float32).astype(np.float64)
    below, above = (bound[:, None] - 0.5 for bound in stairs.offset_window(scales * gains))
    wholes = np.ceil(2**23 * scales)[:, None] + 1 + np.arange(count)
    starts = np.floor((wholes + below) / scales[:, None]) + 1
    best = np.argmax(starts * scales[:, None] - wholes < above, 1)[:, None]
    start, whole = (np.take_along_axis(values, best, 1) for values in (starts, wholes))
    signs = stairs.signs()
    floats = (signs * stairs.points * gains[:, None] + _bits(start)).astype(np.int32).view(np.float32)
    rounded = exact_multiply_add(floats, scales[:, None], _MAGIC - whole)
    results = signs * (_bits(rounded).astype(np.int64) - _MAGIC_BITS)
    return stairs.agrees(results) & (start[:, 0] < 2**24), start[:, 0], scales, whole[:, 0]


def _bits(reals: NDArray[Any]) -> NDArray[np.int32]:
    return reals.astype(np.float32).view(np.int32)
