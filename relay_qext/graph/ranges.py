"""Bounds on the values of an integer or bool tensor, from the operations that lead to it."""

import math
import operator
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from relay_qext.graph.core import Array, Node, Tensor, as_tuple, is_constant
from relay_qext.graph.elementwise import Cast, Elementwise
from relay_qext.graph.movement import Broadcast, Concatenate, Reshape, Slice, Take, Transpose
from relay_qext.graph.reduction import Convolution, MatrixProduct, Reduce, WindowMaximum
from relay_qext.graph.registered import RegisteredOperation

_DEEPEST_SEARCH = 40  # nodes; a tensor further back may hold any value of its type


class Range(NamedTuple):
    """Both ends are included. False is 0, and true is 1."""

    low: int
    high: int


def value_range(value: Array) -> Range:
    return ValueRanges().of(value)


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    """The rule for a function that is monotone in each operand while the other is fixed."""

    def rule(left: Range, right: Range) -> Range:
        corners = [int(function(*corner)) for corner in product(left, right)]
        return Range(min(corners), max(corners))

    return rule


def _union(*ranges: Range) -> Range:
    return Range(min(part.low for part in ranges), max(part.high for part in ranges))


def _not_equal(left: Range, right: Range) -> Range:
    return Range(int(left.high < right.low or right.high < left.low), 1)


def _floor_divide(left: Range, right: Range) -> Range | None:
    return _at_corners(operator.floordiv)(left, right) if right.low > 0 else None


def _remainder(left: Range, right: Range) -> Range | None:
    return Range(0, right.high - 1) if right.low > 0 else None


def _bitwise_and(left: Range, right: Range) -> Range | None:
    masks = [side.high for side in (left, right) if side.low >= 0]
    return Range(0, min(masks)) if masks else None


def _bitwise_or(left: Range, right: Range) -> Range | None:
    return Range(0, (1 << max(left.high, right.high).bit_length()) - 1) if min(left.low, right.low) >= 0 else None


def _shift(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range | None]:
    return lambda left, right: _at_corners(function)(left, right) if right.low >= 0 and right.high < 64 else None


def _absolute(operand: Range) -> Range:
    return Range(max(operand.low, -operand.high, 0), max(-operand.low, operand.high))


def _sum_of(count: int, term: Range) -> Range:
    return Range(count * term.low, count * term.high)


_RULES: dict[str, Callable[..., Range | None]] = {
    "add": _at_corners(operator.add),
    "subtract": _at_corners(operator.sub),
    "multiply": _at_corners(operator.mul),
    "minimum": _at_corners(min),
    "maximum": _at_corners(max),
    "less": _at_corners(operator.lt),
    "less_equal": _at_corners(operator.le),
    "greater": _at_corners(operator.gt),
    "greater_equal": _at_corners(operator.ge),
    "logical_and": _at_corners(min),
    "logical_or": _at_corners(max),
    "not_equal": _not_equal,
    "negative": lambda operand: Range(-operand.high, -operand.low),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "bitwise_and": _bitwise_and,
    "bitwise_or": _bitwise_or,
    "left_shift": _shift(operator.lshift),
    "right_shift": _shift(operator.rshift),
    "absolute": _absolute,
    "multiply_high": _at_corners(lambda left, right: (left * right + 2**30) >> 31),
    "rounding_shift": _at_corners(lambda value, shift: (value + (1 << shift >> 1)) >> shift),
}
_KEEPS_VALUES = Reshape | Transpose | Slice | Broadcast | Take | WindowMaximum | Cast  # of the first operand


class ValueRanges:
    """Walks back from a tensor, and looks through a registered operation at its canonical form.

    It remembers what it has found. So if tensors are asked about in the order of their making, no search is cut short.
    """

    def __init__(self) -> None:
        self._known: dict[int, tuple[Array, Range]] = {}  # by `id`, which the tensor beside it keeps in use

    def of(self, value: Array) -> Range:
        return self.range_of(value, _DEEPEST_SEARCH)

    def range_of(self, value: Array, depth: int) -> Range:
        if id(value) not in self._known:
            whole = Range(0, 1) if value.dtype == bool else Range(np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
            found = self._derive(value, depth) if value.size else None
            may_wrap = found is None or found.low < whole.low or found.high > whole.high
            self._known[id(value)] = value, whole if may_wrap else found or whole
        return self._known[id(value)][1]

    def _derive(self, value: Array, depth: int) -> Range | None:
        if is_constant(value):
            return Range(int(value.min()), int(value.max()))
        if value.node is None or depth == 0:
            return None
        node, operation = value.node, value.node.operation
        if isinstance(operation, RegisteredOperation):
            return self._of_registered(operation, value, depth - 1)
        if operation == Elementwise("where"):
            return _union(*(self._where_side(node, side, depth - 1) for side in (1, 2)))
        if any(operand.dtype.kind == "f" for operand in node.operands):
            return None
        ranges = (self.range_of(operand, depth - 1) for operand in node.operands)
        if isinstance(operation, Elementwise) and operation.function in _RULES:
            return _RULES[operation.function](*ranges)
        if isinstance(operation, Concatenate):
            return _union(*ranges)
        if isinstance(operation, MatrixProduct | Convolution):
            depth_axes = node.operands[1].shape[-1 if isinstance(operation, MatrixProduct) else 1 :]
            return _sum_of(math.prod(depth_axes), _at_corners(operator.mul)(*ranges))
        if isinstance(operation, Reduce) and operation.function == "add":
            return _sum_of(node.operands[0].size // value.size, next(ranges))
        is_extreme = isinstance(operation, Reduce) and operation.function in ("minimum", "maximum")
        return next(ranges) if isinstance(operation, _KEEPS_VALUES) or (is_extreme and node.operands[0].size) else None

    def _of_registered(self, operation: RegisteredOperation, value: Tensor, depth: int) -> Range:
        assert value.node is not None
        position = list(map(id, value.node.results)).index(id(value))
        if bounds := operation.result_range(*value.node.operands):
            return Range(*bounds)
        with np.errstate(all="ignore"):
            return self.range_of(as_tuple(operation.canonicalize(*value.node.operands))[position], depth)

    def _where_side(self, node: Node, side: int, depth: int) -> Range:
        """In `where(x < limit, x, other)`, the first side lies below the limit."""
        condition, chosen = node.operands[0], node.operands[side]
        bounds = self.range_of(chosen, depth)
        test = None if is_constant(condition) else condition.node
        if side == 1 and test and test.operation == Elementwise("less") and test.operands[0] is chosen:
            return Range(bounds.low, max(bounds.low, min(bounds.high, self.range_of(test.operands[1], depth).high - 1)))
        return bounds
