"""Moves arithmetic from 64 bits to 32, wherever the values' ranges prove the results equal.

Canonical forms widen freely, so that no step overflows. A 32-bit core pays several instructions for each such step.
"""

from dataclasses import replace

import numpy as np

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, is_constant, producer
from relay_qext.graph.ranges import ValueRanges
from relay_qext.quant.fixed_point import limits, widen

_MOVEMENTS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast | graph.Take
_NARROWABLE = _MOVEMENTS | graph.Elementwise | graph.Reduce | graph.MatrixProduct | graph.Convolution
_SHIFTS = graph.Elementwise("left_shift"), graph.Elementwise("right_shift")


def narrow_integers(source: Graph, backend: Backend) -> Graph:
    """Every tensor keeps its type: one that fits 32 bits is computed so and widened, and its readers skip the cast."""
    return source.rewrite(_Narrowing().rule)


class _Narrowing:
    def __init__(self) -> None:
        self.ranges = ValueRanges()

    def rule(self, node: Node, operands: list[Array]) -> Array:
        operation = node.operation
        if any(value.dtype.kind == "f" for value in (*operands, *node.results)):
            return None
        if type(operation) is graph.Cast:
            return _before_widening(operands[0]).astype(operation.dtype)
        if isinstance(operation, graph.Compound):
            return replace(operation, body=operation.body.rewrite(self.rule))(*operands)
        if not isinstance(operation, _NARROWABLE):
            return None
        if (kept := self._without_idle_bound(operation, operands)) is not None:
            return kept
        result = operation(*operands)
        fits = self._fits(result)
        if is_constant(result) or not any(operand.dtype == "int64" for operand in operands):
            return result
        is_long_shift = operation in _SHIFTS and self.ranges.of(operands[1]).high > 31
        if fits and all(map(self._fits, operands)) and not is_long_shift:
            return operation(*map(_narrow, operands)).astype(result.dtype)
        if fits and operation == graph.Elementwise("right_shift"):
            high = self._high_product(*operands)
            result = result if high is None else widen(high)
        return widen(_narrow(result)) if fits and result.dtype == "int64" else result

    def _fits(self, value: Array, shift: int = 0) -> bool:
        """Whether value * 2^shift fits int32."""
        (low, high), (least, greatest) = self.ranges.of(value), limits("int32")
        return least <= low << shift and high << shift <= greatest

    def _without_idle_bound(self, operation: graph.Operation, operands: list[Array]) -> Array:
        """The first operand of a minimum or maximum that always gives it, or None."""
        if operation not in (graph.Elementwise("minimum"), graph.Elementwise("maximum")):
            return None
        value, bound = map(self.ranges.of, operands)
        is_idle = value.high <= bound.low if operation == graph.Elementwise("minimum") else value.low >= bound.high
        return (
            operands[0]
            if is_idle and graph.broadcast_shape(*(x.shape for x in operands)) == operands[0].shape
            else None
        )

    def _high_product(self, value: Array, shift: Array) -> Array:
        """(a*b + c) >> s as the high word of (a * 2^(32-s)) * b + c * 2^(32-s), if that factor fits. Otherwise None.

        The high word needs no shift. With the rounding c = 2^(s-1), all of it is Arm's SMMULR.
        """
        if not is_constant(shift) or shift.size > 1 or producer(value) != graph.Elementwise("add"):
            return None
        (product, addend), lift = value.node.operands, 32 - shift.item()
        if lift <= 0 or producer(product) != graph.Elementwise("multiply") or not self._fits(addend):
            return None
        factors = product.node.operands
        for lifted, other in factors[::-1], factors:
            if self._fits(lifted, lift) and self._fits(other):
                return ((widen(_narrow(lifted) << lift) * other + (addend << lift)) >> (shift + lift)).astype(np.int32)
        return None


def _before_widening(value: Array) -> Array:
    """The same integers, without the cast to int64 that made them."""
    is_widened = producer(value) == graph.Cast("int64") and value.node.operands[0].dtype.kind != "f"
    return value.node.operands[0] if is_widened else value


def _narrow(value: Array) -> Array:
    return _before_widening(value).astype(np.int32) if value.dtype == "int64" else value
