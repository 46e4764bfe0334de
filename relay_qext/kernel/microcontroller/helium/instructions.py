"""Helium's forms of a core's primitives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value, intrinsic
from relay_qext.codegen.value import size_of
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.helium.products import FoldedProducts
from relay_qext.kernel.microcontroller.products import Factors, Products
from relay_qext.quant.fixed_point import limits


@dataclass(frozen=True)
class Helium(Core):
    def products(self, factors: Factors) -> Products:
        return FoldedProducts(factors, self.is_native)

    def copy(self, source: Pointer, target: Pointer, count: int) -> None:
        if count < self.lanes:
            super().copy(source, target, count)
        else:
            target.store(source.load(count))

    def high_half(self, builder: Builder, value: Value, factor: Value, rounding: int = 0) -> Value:
        if not self.is_native:
            return super().high_half(builder, value, factor, rounding)
        return _call("vrmulh" if rounding else "vmulh", value, factor, 0)

    def multiply_high(self, builder: Builder, left: Value, right: Value) -> Value:
        return _call("vqrdmulh", left, right) if self.is_native else super().multiply_high(builder, left, right)

    def scale(self, builder: Builder, value: Value, fraction: Value) -> Value:
        is_vector = self.is_native and value.lanes == self.lanes
        return _call("vqrdmulh", value, fraction) if is_vector else super().scale(builder, value, fraction)

    def gather(self, builder: Builder, table: Pointer, indices: Value, size: int) -> Value:
        if not self.is_native or indices.lanes != self.lanes:
            return super().gather(builder, table, indices, size)
        width, is_unsigned = size_of(table.dtype), table.dtype.startswith("u")
        options = [Value.constant(option, "int32") for option in (8 * width, width.bit_length() - 1, is_unsigned)]
        base = Value(table.address(), "handle")
        return intrinsic("arm.mve.vldr.gather.offset", "int32", self.lanes, base, indices, *options)

    def shift_parameters(self, shift: NDArray[Any], zero_point: int) -> tuple[list[NDArray[Any]], int]:
        return [-shift], zero_point

    def shift_right(self, builder: Builder, value: Value, parameters: Sequence[Value]) -> Value:
        if not self.is_native:
            return self.rounding_shift(builder, value, *parameters)
        saturates, rounds, is_unsigned = 0, 1, 0
        return _call("vshl.vector", value, parameters[0], saturates, rounds, is_unsigned)

    def saturate(self, builder: Builder, value: Value, low: int, high: int, dtype: str, reach: int = 2**31) -> Value:
        """VQMOVNB saturates each lane to half its width. A value that fits 16 bits is taken for a lane of that size."""
        if not self.is_native or (low, high) != limits(dtype) or dtype not in ("int8", "int16"):
            return super().saturate(builder, value, low, high, dtype)
        for narrower, wider in ("int16", "int32"), ("int8", "int16"):
            if limits(narrower)[1] >= high and reach > limits(narrower)[1]:
                value, is_unsigned, into_top = builder.bind(value), 0, 0
                value = _call("vqmovn", value.view(narrower), value.view(wider), is_unsigned, is_unsigned, into_top)
        return value.view("int32").astype(dtype)

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        return self.gather(builder, table, indices.view("uint8").astype("int32"), 256).astype(table.dtype)


def _call(name: str, first: Value, *others: Value | int) -> Value:
    """An intrinsic whose result has the type of its first operand."""
    operands = [other if isinstance(other, Value) else Value.constant(other, "int32") for other in others]
    return intrinsic(f"arm.mve.{name}", first.dtype, first.lanes, first, *operands)
