"""DOUBLE rounding in integers, with both roundings in one addition. Exact by construction.

    result = (sum * mantissa + 2^30 + 2^(30 + shift) - (sum < 0) * 2^31) >> (31 + shift),  for shift >= 1

DOUBLE_UP lacks the term for a negative sum. The sum is doubled, so that the high half of each 64-bit product is
the first rounding's result.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value, shuffle
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Staircase
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.rescale import Multiplier


@dataclass(frozen=True, eq=False)
class IntegerDouble(NarrowingEpilogue):
    doubles: bool  # whether it must double the sums itself, because the weights had no room for a gain of 2

    name = "integer"

    @classmethod
    def of(
        cls, instructions: InstructionSet, saturation: Saturation, stairs: Staircase, can_double: bool
    ) -> "IntegerDouble | None":
        multiplier = Multiplier.of(stairs.slopes)
        if multiplier.right_shift.min() < 1 or np.abs(stairs.points).max() >= 2**30:
            return None
        shift, gain = multiplier.right_shift, 2 if can_double else 1
        rows = tuple(row.astype(np.int32) for row in (multiplier.mantissa, 1 << (shift - 1), shift))
        gains, starts = gain * stairs.live, gain * stairs.biases
        return cls(instructions, gains, starts, rows, saturation, stairs.is_signed, not can_double)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        pairs = builder.bind(sums + sums if self.doubles else sums).view("int64")
        mantissas = builder.bind(self.parameter(builder, table, 0)).view("int64")
        # x86 multiplies only the low half of each 64-bit lane, so the even and the odd lanes take turns.
        even = (pairs << 32 >> 32) * (mantissas << 32 >> 32) + 2**31
        odd = (pairs >> 32) * (mantissas >> 32) + 2**31
        high_halves = [sums.lanes + lane if lane % 2 else lane + 1 for lane in range(sums.lanes)]
        total = shuffle([even.view("int32"), odd.view("int32")], high_halves) + self.parameter(builder, table, 1)
        return (total + (sums >> 31) if self.is_signed else total) >> self.parameter(builder, table, 2)


@dataclass(frozen=True, eq=False)
class NativeDouble(NarrowingEpilogue):
    """For a set with an instruction for each of the two roundings.

    The second instruction rounds ties up, and DOUBLE away from zero, so a negative value is decremented first.
    """

    name = "integer"

    @classmethod
    def of(cls, instructions: InstructionSet, saturation: Saturation, stairs: Staircase) -> "NativeDouble | None":
        multiplier = Multiplier.of(stairs.slopes)
        if multiplier.right_shift.min() < 1:
            return None
        rows = multiplier.mantissa.astype(np.int32), multiplier.exponent.astype(np.int32)
        return cls(instructions, stairs.live.astype(np.int64), stairs.biases, rows, saturation, stairs.is_signed)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        product = self.instructions.multiply_high(builder, sums, self.parameter(builder, table, 0))
        product = product + (sums >> 31) if self.is_signed else product
        return self.instructions.rounding_shift(builder, product, self.parameter(builder, table, 1))
