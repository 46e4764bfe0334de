"""What a microcontroller's kernels need of its instruction set. The methods here suit any scalar core."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Operand, Pointer, Value, join
from relay_qext.kernel.isa import Dot, InstructionSet
from relay_qext.kernel.isa.portable import SCALAR
from relay_qext.kernel.microcontroller.products import Factors, Products, ScalarProducts
from relay_qext.kernel.microcontroller.taps import Taps
from relay_qext.kernel.restraints import define_restraints, pinned, rolled_loop
from relay_qext.quant.fixed_point import limits

_UNROLLED_POSITIONS = 5


@dataclass(frozen=True)
class Core(InstructionSet):
    word_dot: Dot = SCALAR.word_dot  # unused: `products` and `taps` take its place
    narrowed_vectors: int = 1
    quotient_bits: int = 16
    copied_bytes: int = 1  # the most that one load and one store move, at any alignment
    has_long_multiply: bool = True  # 32 by 32 bits to 64
    has_signed_loads: bool = True  # with a constant offset
    is_native: bool = True  # if not, a subclass spells its instructions in plain TIR

    def twin(self) -> "Core":
        return replace(self, is_native=False)

    def products(self, factors: Factors) -> Products:
        """The inner loop of a convolution or a dense layer."""
        return ScalarProducts(factors, self.registers, self.has_signed_loads)

    def taps(self, weight_offset: int) -> Taps:
        """The inner loop of a depthwise convolution."""
        return Taps(self.lanes, self.registers, weight_offset)

    def window_loop(self, builder: Builder, extent: Index) -> AbstractContextManager[Index]:
        """Unrolled, a long one would keep each position's address on the stack."""
        if extent.bounds()[1] <= _UNROLLED_POSITIONS:
            return builder.loop(extent)
        define_restraints(builder)
        return rolled_loop(builder, extent)

    def copy(self, source: Pointer, target: Pointer, count: int) -> None:
        """At most `copied_bytes`. LLVM would split a vector of bytes, but it moves a short `memcpy` as one word."""
        source.copy_to(target, count)

    def high_half(self, builder: Builder, value: Value, factor: Value, rounding: int = 0) -> Value:
        """(value * factor + rounding) >> 32, for a factor that is not negative and a rounding of 0 or 2^31."""
        if self.has_long_multiply:
            return ((value.astype("int64") * factor.astype("int64") + rounding) >> 32).astype("int32")
        # Long multiplication in halves of 16 bits, of which only the value's upper one is signed.
        value, factor = builder.bind(value), builder.bind(factor)
        upper, lower = builder.bind(value >> 16), builder.bind(value.view("uint32") & 0xFFFF)
        upper_factor, lower_factor = builder.bind(factor >> 16), builder.bind(factor & 0xFFFF)
        middle = builder.bind(upper * lower_factor + (lower * lower_factor.view("uint32") >> 16).view("int32"))
        carried = (middle & 0xFFFF).view("uint32") + lower * upper_factor.view("uint32") + (rounding >> 16)
        return upper * upper_factor + (middle >> 16) + (carried >> 16).view("int32")

    def multiply_high(self, builder: Builder, left: Value, right: Value) -> Value:
        """`left` must lie within 2^30, so that it can be doubled."""
        return self.high_half(builder, left + left, right, 2**31)

    def scale(self, builder: Builder, value: Value, fraction: Value) -> Value:
        """`multiply_high` of any value.

        Doubling a fraction from 1/2 on wraps round to 2^32 less, which takes the value itself off the high half.
        Without a long multiply, the product's low word gives the last bit and the rounding.
        """
        if value.lanes > 1:
            return InstructionSet.multiply_high(self, builder, value, fraction)
        if not self.has_long_multiply:
            # TVM tells LLVM that not even an unsigned product wraps round. This one still takes a single multiply.
            low = (value.astype("int64") * fraction.astype("int64")).astype("uint32")
            return (self.high_half(builder, value, fraction) * 2) + (((low >> 30) + 1) >> 1).view("int32")
        doubled = builder.bind((fraction.view("uint32") << 1).view("int32"))
        # Were it a known negative constant, LLVM would widen it once for the whole loop, and multiply in 64 bits.
        define_restraints(builder)
        factor = pinned(builder, doubled)
        return Core.high_half(self, builder, value, factor, 2**31) + (value & (doubled >> 31))

    def gather(self, builder: Builder, table: Pointer, indices: Value, size: int) -> Value:
        """The entries, as 32 bits, at int32 indices below `size`."""
        entries = table.gather(indices) if indices.lanes > 1 else (table + builder.index(indices, size)).load()
        return entries.astype("int32")

    def shift_parameters(self, shift: NDArray[Any], zero_point: int) -> tuple[list[NDArray[Any]], int]:
        """What `shift_right` takes for each shift, and the part of the zero point that it leaves out.

        The zero point joins the half that is added before the shift, if that leaves 2^30 for the value.
        """
        half = (1 << shift) >> 1
        if (np.abs(half + (zero_point << shift)) < 2**30).all():
            return [half + (zero_point << shift), shift], 0
        return [half, shift], zero_point

    def shift_right(self, builder: Builder, value: Value, parameters: Sequence[Value]) -> Value:
        """A shift with ties up."""
        addend, shift = parameters
        return (value + addend) >> shift

    def saturate(self, builder: Builder, value: Value, low: int, high: int, dtype: str, reach: int = 2**31) -> Value:
        """Clamp int32 lanes, and convert them. `reach` bounds their magnitude."""
        return value.clamp(low, high).astype(dtype)

    def narrow(self, builder: Builder, vectors: Sequence[Value], zero_point: Operand, dtype: str) -> Value:
        assert isinstance(zero_point, int), "a microcontroller keeps its immediates"
        return join([self.saturate(builder, vector + zero_point, *limits(dtype), dtype) for vector in vectors])

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        return (table + builder.index(indices.view("uint8"), 256)).load()

    def divide(self, dividend: Value, divisor: Value) -> Value:
        return dividend.combine("Div", divisor.broadcast(dividend.lanes))


THUMB1 = Core("thumb1", lanes=1, registers=8, has_long_multiply=False, has_signed_loads=False)
THUMB2 = Core("thumb2", lanes=1, registers=14, copied_bytes=4)
RISCV32 = Core("riscv32", lanes=1, registers=27)
