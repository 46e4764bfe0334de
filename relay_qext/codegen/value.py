"""Scalar and vector TIR expressions. No operation converts a type implicitly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from relay_qext.host.dialect import statements

nodes = statements.nodes
Operand: TypeAlias = "Value | int | float"


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@dataclass(frozen=True, eq=False)
class Value:
    """A pure expression. It is computed again at each use unless `Builder.bind` has settled it."""

    expression: Any
    dtype: str  # of one lane
    lanes: int = 1
    is_bound: bool = False  # whether it is cheap to use again, and cannot change

    @classmethod
    def constant(cls, number: float, dtype: str, lanes: int = 1) -> "Value":
        scalar = cls(nodes.const(np.array(number).astype(dtype).item(), dtype), dtype, is_bound=True)
        return scalar.broadcast(lanes)

    @classmethod
    def vector(cls, numbers: Iterable[int], dtype: str) -> "Value":
        """A constant with a different integer in each lane."""
        return _constant_vector(tuple(int(number) for number in numbers), dtype)

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)

    @property
    def nbytes(self) -> int:
        return size_of(self.dtype) * self.lanes

    @property
    def number(self) -> float | None:
        """What every lane holds, if this is a float constant."""
        lane = self.expression.value if isinstance(self.expression, nodes.Broadcast) else self.expression
        return float(lane.value) if isinstance(lane, nodes.FloatImm) else None

    @property
    def is_positive_constant(self) -> bool:
        return isinstance(self.expression, nodes.IntImm) and self.expression.value > 0

    def like(self, other: Operand) -> "Value":
        """A number as a constant of this value's type. A value is returned as it is."""
        return other if isinstance(other, Value) else Value.constant(other, self.dtype, self.lanes)

    def splat(self, number: Operand) -> "Value":
        """A number or a scalar value, in this value's type."""
        return splat(number, self.dtype, self.lanes)

    def combine(self, node: str, other: Operand, dtype: str | None = None) -> "Value":
        """Apply the binary TIR node of this name."""
        return Value(
            getattr(nodes, node)(self.expression, self.like(other).expression), dtype or self.dtype, self.lanes
        )

    def wrapping(self, node: str, other: Operand) -> "Value":
        """Add, Sub or Mul modulo the type's range. TVM tells LLVM that no step of 32 bits overflows, signed or not.

        So the step is taken in 64 bits and cut, which LLVM folds back into one instruction.
        """
        if size_of(self.dtype) < 4 or self.dtype.startswith("float"):
            return self.combine(node, other)
        return self.astype("int64").combine(node, self.like(other).astype("int64")).astype(self.dtype)

    def __add__(self, other: Operand) -> "Value":
        return self.combine("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.combine("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.combine("Mul", other)

    def __neg__(self) -> "Value":
        return self * -1 if self.dtype.startswith("float") else self.like(0) - self

    def __lshift__(self, other: Operand) -> "Value":
        return self._with_expression(self.expression << self.like(other).expression)

    def __rshift__(self, other: Operand) -> "Value":
        return self._with_expression(self.expression >> self.like(other).expression)

    def __and__(self, other: Operand) -> "Value":
        if self.dtype == "bool":
            return self.combine("And", other)
        return self._with_expression(self.expression & self.like(other).expression)

    def __or__(self, other: Operand) -> "Value":
        if self.dtype == "bool":
            return self.combine("Or", other)
        return self._with_expression(self.expression | self.like(other).expression)

    def __xor__(self, other: Operand) -> "Value":
        return self._with_expression(self.expression ^ self.like(other).expression)

    def __invert__(self) -> "Value":
        return self._with_expression(nodes.Not(self.expression)) if self.dtype == "bool" else self ^ -1

    def __lt__(self, other: Operand) -> "Value":
        return self.combine("LT", other, "bool")

    def __le__(self, other: Operand) -> "Value":
        return self.combine("LE", other, "bool")

    def __gt__(self, other: Operand) -> "Value":
        return self.combine("GT", other, "bool")

    def __ge__(self, other: Operand) -> "Value":
        return self.combine("GE", other, "bool")

    def equals(self, other: Operand) -> "Value":
        return self.combine("EQ", other, "bool")

    def minimum(self, other: Operand) -> "Value":
        return self.combine("Min", other)

    def maximum(self, other: Operand) -> "Value":
        return self.combine("Max", other)

    def clamp(self, low: Operand, high: Operand) -> "Value":
        return self.maximum(low).minimum(high)

    def select(self, chosen: "Value", otherwise: Operand) -> "Value":
        """Choose by this condition, lane by lane. Both sides are computed."""
        return chosen._with_expression(
            nodes.Select(self.expression, chosen.expression, chosen.like(otherwise).expression)
        )

    def call(self, function: str, *others: "Value") -> "Value":
        """Apply one of TIR's mathematical functions, such as `exp`."""
        return self._with_expression(getattr(nodes, function)(self.expression, *(other.expression for other in others)))

    def astype(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        return Value(nodes.Cast(vector_type(dtype, self.lanes), self.expression), dtype, self.lanes)

    def view(self, dtype: str) -> "Value":
        """The same bits as lanes of another type."""
        if dtype == self.dtype:
            return self
        lanes = self.nbytes // size_of(dtype)
        return Value(nodes.reinterpret(vector_type(dtype, lanes), self.expression), dtype, lanes, self.is_bound)

    def broadcast(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        return Value(nodes.Broadcast(self.expression, lanes), self.dtype, lanes, self.is_bound)

    def pick(self, lanes: Iterable[int]) -> "Value":
        return shuffle([self], lanes)

    def _with_expression(self, expression: Any) -> "Value":
        return Value(expression, self.dtype, self.lanes)


@dataclass(frozen=True, eq=False)
class Setting:
    """A layer's number that leaves the form of its code alone, such as a zero point. See `Builder.number_of`.

    Layers that differ only in these can share a function, which then loads them.
    """

    number: float
    dtype: str = "int32"  # or float32


def splat(number: Operand, dtype: str, lanes: int) -> Value:
    """A number or a scalar value, converted to `dtype`, in every lane."""
    return number.astype(dtype).broadcast(lanes) if isinstance(number, Value) else Value.constant(number, dtype, lanes)


def shuffle(vectors: Sequence[Value], lanes: Iterable[int]) -> Value:
    """Choose lanes from the concatenation of the vectors."""
    chosen = [int(lane) for lane in lanes]
    if len(vectors) == 1 and chosen == list(range(vectors[0].lanes)):
        return vectors[0]
    # TIR refuses a result that is longer than its sources, so repeat them.
    copies = math.ceil(len(chosen) / sum(vector.lanes for vector in vectors))
    expression = nodes.Shuffle([vector.expression for vector in vectors] * copies, [integer(lane) for lane in chosen])
    return Value(expression, vectors[0].dtype, len(chosen))


def join(vectors: Sequence[Value]) -> Value:
    """The concatenation of the vectors."""
    return shuffle(vectors, range(sum(vector.lanes for vector in vectors)))


def intrinsic(name: str, dtype: str, lanes: int, *operands: Value) -> Value:
    """Call the pure LLVM intrinsic `llvm.<name>`."""
    arguments = [operand.expression for operand in operands]
    return Value(statements.llvm_intrinsic(vector_type(dtype, lanes), f"llvm.{name}", arguments), dtype, lanes)


@cache
def _constant_vector(numbers: tuple[int, ...], dtype: str) -> Value:
    joined = join([Value.constant(number, dtype) for number in numbers])
    return Value(joined.expression, dtype, len(numbers), is_bound=True)


def integer(number: int) -> Any:
    """An int32 TIR constant. Small ones are shared, since shuffles and addresses need them by the thousand."""
    return _shared_integer(number) if 0 <= number < 1024 else nodes.IntImm("int32", number)


@cache
def _shared_integer(number: int) -> Any:
    return nodes.IntImm("int32", number)
