"""Requantization by float32 multiply-adds whose last one truncates, where that is proved exact.

    result = trunc(sum * high + float32(sum * low + copysign(offset, sum)))

`high + low` holds the whole 31-bit multiplier. If `high` alone is exact for every channel, `low` is left out.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Staircase, exact_multiply_add
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.rescale import Multiplier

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
            low = (slopes - high).astype(np.float32) if terms == 2 else np.zeros_like(high)
            below, above = stairs.offset_window(high.astype(np.float64) + low)
            if (below >= above).any():
                continue
            offset, sums = ((below + above) / 2).astype(np.float32), stairs.points.astype(np.float32)
            inner = exact_multiply_add(sums, low[:, None], stairs.signs() * offset[:, None]).astype(np.float32)
            if stairs.agrees(np.trunc(exact_multiply_add(sums, high[:, None], inner))).all():
                rows = (offset, high, low)[: terms + 1]
                return cls(
                    instructions, stairs.live.astype(np.int64), stairs.biases, rows, saturation, stairs.is_signed
                )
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
