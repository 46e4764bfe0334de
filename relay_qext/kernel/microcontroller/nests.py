"""Loop nests in a microcontroller's own instructions: its high multiply, and with Helium its vectors and gathers.

LLVM finds neither in plain loops. It vectorizes the rest well, so a nest without them is left as it is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from relay_qext import graph
from relay_qext.codegen import Builder, Index, Pointer, Value
from relay_qext.codegen.elements import Elements
from relay_qext.codegen.index import Division, Unknown, flatten, unflatten
from relay_qext.codegen.kernel import Part
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.views import Position
from relay_qext.graph import Array, Node, is_constant, producer
from relay_qext.graph.ranges import value_range
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.quant.compounds import MULTIPLY_HIGH, ROUNDING_SHIFT
from relay_qext.quant.fixed_point import limits

_VIEWS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast


class CoreNest(LoopNest):
    """Reads and writes in the plain nest's order, or reads a little earlier. So the same leads hold."""

    def __init__(self, nest: LoopNest, core: Core) -> None:
        super().__init__(nest.body, nest.style)
        self.core, self.name = core, f"{nest.name} {core.name}"

    @staticmethod
    def gains(nest: LoopNest) -> bool:
        return any(node.operation in (MULTIPLY_HIGH, ROUNDING_SHIFT) or _is_lookup(node) for node in nest.body.nodes())

    def part(self, count: int) -> Part | None:
        if (part := super().part(count)) and isinstance(part[0], LoopNest):
            return CoreNest(part[0], self.core), part[1]
        return None

    def _copy(self, elements: Elements, source: Array, target: Pointer, corner: Sequence[int]) -> None:
        """Walks the whole tensor as one row if it can, then by rows, and otherwise element by element."""
        builder, lanes = elements.builder, self.core.lanes

        def store(elements: _CoreElements, target: Pointer, position: Position) -> None:
            offset = flatten([index + start for index, start in zip(position, corner, strict=True)], self.result.shape)
            elements.store(target, offset, elements.at(source, position))

        if lanes > 1 and all(map(_has_vector_form, graph.Graph(self.body.inputs, (source,)).nodes())):
            for outer in range(source.ndim):
                if math.prod(source.shape[outer:]) >= lanes and self._can_walk(elements, source.shape, outer, store):
                    self._walk(builder, elements.memory, target, source.shape, outer, store)
                    return
        with builder.nest(source.shape) as position:
            store(_CoreElements(builder, elements.memory, self.core), target, position)

    def _can_walk(self, elements: Elements, shape: tuple[int, ...], outer: int, store: Callable[..., None]) -> bool:
        """Tries it in a builder that is thrown away."""
        builder = Builder()
        memory = {key: builder.parameter("operand", pointer.dtype) for key, pointer in elements.memory.items()}
        try:
            self._walk(builder, memory, builder.parameter("result", self.result.dtype.name), shape, outer, store)
        except _ScatteredLanes:
            return False
        return True

    def _walk(
        self,
        builder: Builder,
        memory: dict[int, Pointer],
        target: Pointer,
        shape: tuple[int, ...],
        outer: int,
        store: Callable[..., None],
    ) -> None:
        """Loops over the first `outer` axes. The others are one row, which is taken in vectors and then a rest."""
        lanes, lane = self.core.lanes, Unknown(None, self.core.lanes)
        vectors, rest = divmod(math.prod(shape[outer:]), lanes)
        with builder.nest(shape[:outer]) as row:
            with builder.loop(vectors) as number:
                position = row + unflatten(number * lanes + Index(0, {lane: 1}), shape[outer:])
                store(_CoreElements(builder, memory, self.core, lane), target, position)
            if rest:
                with builder.loop(rest) as number:
                    position = row + unflatten(number + vectors * lanes, shape[outer:])
                    store(_CoreElements(builder, memory, self.core), target, position)


def _is_lookup(node: Node) -> bool:
    """Whether the node reads a flat table that lies in memory."""
    table = node.operands[0]
    return isinstance(node.operation, graph.Take) and table.ndim == 1 and not (is_constant(table) or table.node)


def _has_vector_form(node: Node) -> bool:
    if any(value.dtype.kind == "f" or value.dtype.itemsize > 4 for value in (*node.operands, *node.results)):
        return False
    if isinstance(node.operation, graph.Compound):
        return node.operation in (MULTIPLY_HIGH, ROUNDING_SHIFT)
    if isinstance(node.operation, graph.Elementwise):
        return node.operation.function not in ("floor_divide", "remainder", "power")
    return _is_lookup(node) or isinstance(node.operation, _VIEWS | graph.Cast)


class _ScatteredLanes(Exception):
    """A vector's elements would be neither adjacent in memory, nor all the same."""


class _CoreElements(Elements):
    """With a `lane`, each element is a vector: a position stands for those at every value of that unknown."""

    def __init__(self, builder: Builder, memory: dict[int, Pointer], core: Core, lane: Unknown | None = None) -> None:
        super().__init__(builder, memory)
        self.core, self.lane, self.lanes = core, lane, lane.limit if lane else 1

    def at(self, tensor: Array, position: Position) -> Value:
        key = id(tensor), position
        if self.lane and id(tensor) in self.memory and key not in self._known:
            start, stride = self._first_lane(flatten(position, tensor.shape))
            loaded = (self.memory[id(tensor)] + start).load(self.lanes if stride else 1)
            self._known[key] = self.builder.bind(loaded.astype(tensor.dtype.name))
        return super().at(tensor, position).broadcast(self.lanes)

    def store(self, target: Pointer, offset: Index, value: Value) -> None:
        (target + self._first_lane(offset)[0]).store(value)

    def compute(self, node: Node, position: Position) -> Value:
        operation, operands = node.operation, node.operands
        if operation == MULTIPLY_HIGH:
            value, fraction = (self._broadcast(operand, position) for operand in operands)
            return self.core.scale(self.builder, value, fraction)
        if _is_lookup(node):
            return self._look_up(operands[0], operands[1], position)
        if self.lanes == self.core.lanes:  # and not the rest of a row
            return self._shifted(node, position) or self._saturated(node, position) or super().compute(node, position)
        return super().compute(node, position)

    def _look_up(self, table: Array, indices: Array, position: Position) -> Value:
        chosen, (low, high) = self.at(indices, position).astype("int32"), value_range(indices)
        chosen = chosen if low >= 0 and high < table.size else chosen.clamp(0, table.size - 1)
        return self.core.gather(self.builder, self.memory[id(table)], chosen, table.size).astype(table.dtype.name)

    def _shifted(self, node: Node, position: Position) -> Value | None:
        """A rounding shift, with any zero point that is added next. Added before the shift, that costs nothing."""
        shifted, zero_point = _without_constant("add", node.results[0], 0)
        if producer(shifted) != ROUNDING_SHIFT or not is_constant(shifted.node.operands[1]):
            return None
        value, shift = shifted.node.operands
        if zero_point and max(map(abs, value_range(value))) >= 2**30:
            return None
        parameters, rest = self.core.shift_parameters(shift.astype("int64"), zero_point)
        loaded = self.at(value, position)
        return self.core.shift_right(self.builder, loaded, [loaded.like(int(row)) for row in parameters]) + rest

    def _saturated(self, node: Node, position: Position) -> Value | None:
        """A clamp and a conversion. A bound that cannot be reached is put back: one instruction does both."""
        dtype = node.results[0].dtype.name
        if node.operation not in (graph.Cast("int8"), graph.Cast("int16")) or node.operands[0].dtype != "int32":
            return None
        (least, greatest), (low, high) = limits(dtype), value_range(node.operands[0])
        value, upper = _without_constant("minimum", node.operands[0], greatest)
        value, lower = _without_constant("maximum", value, least)
        if value is node.operands[0] or not least <= min(low, lower) <= max(high, upper) <= greatest or lower > upper:
            return None
        reach = max(map(abs, value_range(value)))
        return self.core.saturate(self.builder, self.at(value, position), lower, upper, dtype, reach)

    def _first_lane(self, offset: Index) -> tuple[Index, int]:
        """The offset of the first lane, and the distance from each lane to the next."""
        stride = offset.terms.get(self.lane, 0) if self.lane else 0
        start = Index(offset.constant, {atom: factor for atom, factor in offset.terms.items() if atom is not self.lane})
        if stride not in (0, 1) or _mentions(start, self.lane):
            raise _ScatteredLanes
        return start, stride


def _without_constant(function: str, value: Array, default: int) -> tuple[Array, int]:
    """The operands of a value that this function gives with a number. Otherwise the value itself, and the default."""
    if producer(value) == graph.Elementwise(function):
        operand, number = value.node.operands
        if is_constant(number) and not number.ndim:
            return operand, int(number)
    return value, default


def _mentions(index: Index, unknown: Any) -> bool:
    return any(_mentions(x.dividend, unknown) if isinstance(x, Division) else x is unknown for x in index.terms)
