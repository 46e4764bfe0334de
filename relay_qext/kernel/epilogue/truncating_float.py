"""Requantization by float32 multiply-adds whose last one truncates, where that is proved exact.

    result = trunc(sum * high + float32(sum * low + copysign(offset, sum)))

`high + low` holds the whole 31-bit multiplier. If `high` alone is exact for every channel, `low` is left out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Staircase, exact_multiply_add
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.rescale import Multiplier

Floats = NDArray[np.float32]

_SIGN_BIT = -(2**31)


@dataclass(frozen=True, eq=False)
class TruncatingFloat(NarrowingEpilogue):
    name = "truncating float"

    @classmethod
    def prove(cls, instructions: InstructionSet, saturation: Saturation, stairs: Staircase) -> "TruncatingFloat | None":
        multiplier = Multiplier.of(stairs.slopes)
        quantized = np.ldexp(multiplier.mantissa, multiplier.exponent - 31)
        for slopes, terms in (quantized, 1), (quantized, 2), (stairs.slopes, 2):
            high = slopes.astype(np.float32)
            if terms == 2:  # `low` must not be negative, or the formula might fall
                high = np.where(high > slopes, np.nextafter(high, np.float32(0)), high)
            low = (slopes - high).astype(np.float32) if terms == 2 else None
            if rows := _rows(stairs, high, low):
                gains = stairs.live.astype(np.int64)
                return cls(instructions, gains, stairs.biases, rows, saturation, stairs.is_signed)
        return None

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        real, addend = builder.bind(sums.astype("float32")), self.parameter(builder, table, 0)
        if self.is_signed:
            addend = (addend.view("int32") | (sums & _SIGN_BIT)).view("float32")
        if len(self.rows) == 3:
            addend = self.instructions.multiply_add(real, self.parameter(builder, table, 2), addend)
        return self.instructions.truncating_multiply_add(
            builder, real, self.parameter(builder, table, 1), builder.bind(addend)
        )


def _rows(stairs: Staircase, highs: Floats, lows: Floats | None) -> tuple[Floats, ...] | None:
    """The offsets with which the formula is proved, and its factors. None as soon as one channel has none."""
    offsets, highs = np.zeros_like(highs), highs.copy()
    for channels in stairs.batches(np.arange(len(highs))):
        part = stairs.subset(channels)
        if lows is None:
            highs[channels], below, above = part.fitted(highs[channels])
        else:
            below, above = part.offset_window(highs[channels].astype(np.float64) + lows[channels])
        if (below >= above).any():
            return None
        offsets[channels] = (below + above) / 2
        sums, addend = part.points.astype(np.float32), part.signs * offsets[channels, None]
        if lows is not None:
            addend = exact_multiply_add(sums, lows[channels, None], addend).astype(np.float32)
        if not part.agrees(np.trunc(exact_multiply_add(sums, highs[channels, None], addend))).all():
            return None
    return (offsets, highs) if lows is None else (offsets, highs, lows)
