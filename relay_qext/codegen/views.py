"""Reshapes, transposes, slices and broadcasts as index arithmetic, so that a kernel can read through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from relay_qext import graph
from relay_qext.codegen.index import Index, Offset, Unknown, flatten, unflatten
from relay_qext.graph import Array

Position: TypeAlias = tuple[Index, ...]
Shape: TypeAlias = tuple[int, ...]
Movement: TypeAlias = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast


def source_position(movement: Movement, shape: Shape, position: Position) -> Position:
    """Where an element of a movement's result lies in its operand, which has this shape."""
    if isinstance(movement, graph.Reshape):
        return unflatten(flatten(position, movement.shape), shape)
    if isinstance(movement, graph.Transpose):
        return tuple(position[movement.axes.index(axis)] for axis in range(len(position)))
    if isinstance(movement, graph.Slice):
        return tuple(index * kept.step + kept.start for index, kept in zip(position, movement.ranges, strict=True))
    return broadcast_position(shape, position)


def broadcast_position(shape: Shape, position: Position) -> Position:
    trailing = position[len(position) - len(shape) :]
    return tuple(index if size > 1 else Index() for index, size in zip(trailing, shape, strict=True))


@dataclass(frozen=True)
class View:
    """A tensor of `shape` whose elements lie in another one."""

    shape: Shape
    steps: tuple[tuple[Movement, Shape], ...] = ()  # from this tensor back to that one, each with its operand's shape

    @classmethod
    def broadcasting(cls, operand: Shape, result: Shape, shape: Shape) -> "View":
        """An operand as it is broadcast to a `result`, which is then seen with another shape."""
        return cls(shape).of(graph.Reshape(shape), result).of(graph.Broadcast(result), operand)

    def of(self, movement: Movement, shape: Shape) -> "View":
        """The same view, given that the tensor under it is a movement of one of this shape."""
        return replace(self, steps=(*self.steps, (movement, shape)))

    def through(self, tensor: Array, suits: Callable[["View"], bool]) -> "tuple[View, Array] | None":
        """The view of `tensor` that reaches back through the most movements and suits, and the tensor that it reads."""
        view, best = self, None
        while True:
            best = (view, tensor) if suits(view) else best
            if not isinstance(movement := graph.producer(tensor), Movement):
                return best
            tensor = tensor.node.operands[0]
            view = view.of(movement, tensor.shape)

    def offset(self, *position: Offset) -> Index:
        """In elements, within the tensor that is read."""
        indices, shape = tuple(map(Index.of, position)), self.shape
        for movement, shape in self.steps:
            indices = source_position(movement, shape, indices)
        return flatten(indices, shape)

    def stride(self, axis: int) -> int | None:
        """The distance between neighbours along an axis, if it is the same everywhere."""
        counters: Sequence[Index] = [Index(0, {Unknown(None, size): 1}) if size > 1 else Index() for size in self.shape]
        moved = self.offset(*counters) - self.offset(*counters[:axis], 0, *counters[axis + 1 :])
        stride = next(iter(moved.terms.values()), 0)
        return stride if moved == counters[axis] * stride else None
