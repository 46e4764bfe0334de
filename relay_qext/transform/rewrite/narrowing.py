"""Moves arithmetic from 64 bits to 32, wherever the values' ranges prove the results equal.

Canonical forms widen freely, so that no step overflows. A 32-bit core pays several instructions for each such step.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, is_constant, producer
from relay_qext.graph.ranges import ValueRanges
from relay_qext.quant.compounds import MULTIPLY_HIGH, ROUNDING_SHIFT
from relay_qext.quant.fixed_point import limits, widen

_MOVEMENTS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast | graph.Take
_NARROWABLE = _MOVEMENTS | graph.Elementwise | graph.Reduce | graph.MatrixProduct | graph.Convolution


def narrow_integers(source: Graph, backend: Backend) -> Graph:
    """Every tensor keeps its type: one that fits 32 bits is computed so and widened, and its readers skip the cast."""
    return source.rewrite(_Narrowing().rule)


class _Narrowing:
    def __init__(self) -> None:
        self.ranges = ValueRanges()
        # By elementwise function: a rule that takes the operands, and gives the same values more cheaply or None.
        self.shortcuts: dict[str, Callable[..., Array]] = {
            "minimum": lambda value, bound: value if self.ranges.of(value).high <= self.ranges.of(bound).low else None,
            "maximum": lambda value, bound: value if self.ranges.of(value).low >= self.ranges.of(bound).high else None,
            "where": self._choice,
            "add": self._sum,
            "right_shift": self._rounded_quotient,
        }

    def rule(self, node: Node, operands: list[Array]) -> Array:
        operation = node.operation
        if any(value.dtype.kind == "f" for value in (*operands, *node.results)):
            return None
        if type(operation) is graph.Cast:
            return self._converted(operands[0], operation.dtype)
        if isinstance(operation, graph.Compound):
            return replace(operation, body=operation.body.rewrite(self.rule))(*operands)
        if isinstance(operation, graph.MatrixProduct) and (offset := _byte_offset(operands[1])):
            left, right = operands  # a * (b + offset), where b is stored in bytes
            return self.rule(node, [left, right - offset]) + offset * np.sum(left, -1, left.dtype, keepdims=True)
        if not isinstance(operation, _NARROWABLE):
            return None
        result, function = operation(*operands), getattr(operation, "function", "")
        if is_constant(result):
            return result
        if type(operation) is graph.Elementwise and function in self.shortcuts:
            shorter = self.shortcuts[function](*operands)
            if shorter is not None and shorter.shape == result.shape:
                return shorter.astype(result.dtype)
        if not self._fits(result) or not any(operand.dtype == "int64" for operand in operands):
            return result
        is_long_shift = function in ("left_shift", "right_shift") and self.ranges.of(operands[1]).high > 31
        if all(map(self._fits, operands)) and not is_long_shift:
            return operation(*map(_narrow, operands)).astype(result.dtype)
        return widen(_narrow(result)) if result.dtype == "int64" else result

    def _fits(self, value: Array, shift: int = 0) -> bool:
        """Whether value * 2^shift fits int32."""
        (low, high), (least, greatest) = self.ranges.of(value), limits("int32")
        return least <= low << shift and high << shift <= greatest

    def _converted(self, value: Array, dtype: str) -> Array:
        """A left shift that wraps round in int32 is done unsigned, where wrapping is defined."""
        shifted, shift = _operands_of("left_shift", value)
        if dtype == "int32" and shift is not None and not self._fits(value) and self.ranges.of(shift).high < 32:
            return (_narrow(shifted).astype(np.uint32) << _narrow(shift).astype(np.uint32)).astype(dtype)
        return _before_widening(value).astype(dtype)

    def _choice(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        """A condition may be decided. And where(x < 0, c - 1, c), which rounds ties away, is (x >> 31) + c."""
        low, high = self.ranges.of(condition)
        if low == high and not is_constant(decided := chosen if low else otherwise):
            return decided
        value, limit = _operands_of("less", condition)
        if _number(limit) != 0 or (number := _number(otherwise)) is None or _number(chosen) != number - 1:
            return None
        is_signed_word = value.dtype.kind == "i" and self._fits(value) and self._fits(otherwise, 1)
        return (_before_widening(value).astype(np.int32) >> 31) + number if is_signed_word else None

    def _sum(self, left: Array, right: Array) -> Array:
        """x + (y + c) as (x + y) + c, so that a shift after it finds its half. A y that is always 0 is dropped."""
        inner, constant = _operands_of("add", right)
        if _number(constant) is None or inner.dtype != "int32" or left.dtype.kind != "i" or not self._fits(left):
            return None
        wide = widen(left) + widen(inner)
        if all(map(self._fits, (widen(inner) + constant, wide, wide + constant))):
            value = _before_widening(left).astype(np.int32)
            return (value if self.ranges.of(inner) == (0, 0) else value + inner) + constant
        return None

    def _rounded_quotient(self, value: Array, shift: Array) -> Array:
        """(x + 2^(s-1)) >> s. If x is a long product a*b, that is the high product of a and b << (31-s)."""
        (term, half), bits = _operands_of("add", value), _number(shift)
        if bits is None or not 1 <= bits <= 31 or _number(half) != 1 << (bits - 1):
            return None
        if self._fits(value):
            is_word = _narrow(term).dtype == "int32" and self._fits(term) and self._fits(widen(term) + half)
            return ROUNDING_SHIFT(_narrow(term), np.int32(bits)) if is_word else None
        factors = _operands_of("multiply", term)
        if value.dtype != "int64" or factors[0] is None or factors[0].dtype != "int64":
            return None
        for left, right in factors, factors[::-1]:
            if self._fits(left) and self._fits(right, 31 - bits) and self.ranges.of(right).low >= 0:
                return MULTIPLY_HIGH(_narrow(left), _narrow(right) << (31 - bits))
        return None


def _byte_offset(weights: Array) -> int:
    """What to take off constants, such as bytes less a zero point, so that they fit int8. 0 if that cannot help."""
    if not is_constant(weights) or weights.dtype.kind != "i" or not weights.size:
        return 0
    least, greatest = int(weights.min()), int(weights.max())
    return min(max(greatest - 127, 0), least + 128) if greatest - least <= 255 else 0


def _operands_of(function: str, value: Array) -> tuple[Array, Array]:
    """The operands of a value that this binary function gives, perhaps widened since. Otherwise two Nones."""
    value = _before_widening(value)
    return value.node.operands if producer(value) == graph.Elementwise(function) else (None, None)


def _number(value: Array) -> int | None:
    """The value of a constant whose elements are all the same."""
    is_uniform = value is not None and is_constant(value) and value.size and (value == value.flat[0]).all()
    return int(value.flat[0]) if is_uniform else None


def _before_widening(value: Array) -> Array:
    """The same integers, without the cast to int64 that made them."""
    is_widened = producer(value) == graph.Cast("int64") and value.node.operands[0].dtype.kind != "f"
    return value.node.operands[0] if is_widened else value


def _narrow(value: Array) -> Array:
    return _before_widening(value).astype(np.int32) if value.dtype == "int64" else value
