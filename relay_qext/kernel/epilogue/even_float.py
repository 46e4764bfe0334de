"""FLOAT32_EVEN rounding, whose steps are instructions: convert the sum to float32, multiply, and convert back.

Where no result is negative, the first conversion can be saved. Floats in [2^23, 2^24) are one apart, so

    float_with_bits(sum + bits(2^23)) * scale - 2^23 * scale = sum * scale,  for 0 <= sum <= 2^23

and a fused multiply-add rounds that once, as the product does. Other sums come out wrong but still in order, and the
proof shows that the clamp hides it.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.epilogue.base import NarrowingEpilogue
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Integers, Reals, Staircase, exact_multiply_add
from relay_qext.kernel.isa import InstructionSet

_ORIGIN = np.float32(2**23)
_ORIGIN_BITS = int(_ORIGIN.view(np.int32))
_LARGEST_PRODUCT = 2**30  # well within int32, beyond which x86's conversion does not saturate


@dataclass(frozen=True, eq=False)
class EvenFloat(NarrowingEpilogue):
    """The definition's own steps, so it is exact for sums of any size."""

    name = "even float"

    @classmethod
    def of(
        cls, instructions: InstructionSet, saturation: Saturation, slopes: Reals, biases: Integers, reach: Integers
    ) -> "EvenFloat | None":
        """`reach` holds the least sum of products of each channel, and the greatest."""
        if (np.abs(reach + biases) * slopes).max() > _LARGEST_PRODUCT:
            return None
        return cls(instructions, np.ones_like(biases), biases, (slopes.astype(np.float32),), saturation, True)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        return self.instructions.round_to_even(builder, sums.astype("float32") * self.parameter(builder, table, 0))


@dataclass(frozen=True, eq=False)
class FusedEvenFloat(NarrowingEpilogue):
    name = "fused even float"

    @classmethod
    def prove(cls, instructions: InstructionSet, saturation: Saturation, stairs: Staircase) -> "FusedEvenFloat | None":
        if np.abs(stairs.points).max() >= 2**29:  # the bits must stay a positive, finite float
            return None
        scales = stairs.slopes.astype(np.float32)
        addends = -_ORIGIN * scales
        floats = (stairs.points + _ORIGIN_BITS).astype(np.int32).view(np.float32)
        products = exact_multiply_add(floats, scales[:, None], addends[:, None])
        if np.abs(products).max() > _LARGEST_PRODUCT or not stairs.agrees(np.rint(products.astype(np.float32))).all():
            return None
        gains = stairs.live.astype(np.int64)
        return cls(instructions, gains, stairs.biases + _ORIGIN_BITS, (scales, addends), saturation, False)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        scale, addend = self.parameter(builder, table, 0), self.parameter(builder, table, 1)
        product = self.instructions.multiply_add(sums.view("float32"), scale, addend)
        return self.instructions.round_to_even(builder, product)
