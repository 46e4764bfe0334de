"""A binary heap in a tensor, which gives equal keys the order that they have in the interpreter's C++ library."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from relay_qext.graph import Array, Scatter, scan, take, while_loop

_ZERO = np.int32(0)


class PriorityQueue(NamedTuple):
    """A max-heap of positions in a column of keys. There is one more slot than keys, to take writes with no effect."""

    slots: Array  # a column
    size: Array

    @classmethod
    def of(cls, keys: Array, wanted: Array) -> Self:
        """The queue of the positions where `wanted` holds. They are packed into the slots, then pushed in order."""
        count = wanted.size
        size, ranks = scan(lambda rank, step: (rank + step, rank), [_ZERO], [wanted.astype(np.int32)])
        positions = np.arange(count, dtype=np.int32)
        waiting = replaced(np.broadcast_to(_ZERO, (count + 1, 1)), np.where(wanted, ranks, count), positions)

        def enter(slots: Array, entered: Array) -> PriorityQueue:
            return cls(slots, entered).pushed(keys, element(slots, entered))

        return cls(*while_loop(lambda _, entered: entered < size, enter, [waiting, _ZERO]))

    @property
    def first(self) -> Array:
        return element(self.slots, _ZERO)

    def pushed(self, keys: Array, position: Array, happens: Array = np.True_) -> Self:
        """The position enters at the end, and rises past every parent whose key is smaller, if `happens`."""

        def rise(hole: Array) -> tuple[Array, Array]:
            parent = (hole - 1) >> 1
            return parent, happens & (hole > 0) & (self._key(keys, parent) < element(keys, position))

        return type(self)(self._sifted(position, self.size, rise), self.size + happens.astype(np.int32))

    def popped(self, keys: Array) -> Self:
        """The last position replaces the first, and sinks while a child is not smaller. Ties go to the right child."""
        size = self.size - 1

        def sink(hole: Array) -> tuple[Array, Array]:
            left, right = 2 * hole + 1, 2 * hole + 2
            child = np.where((right < size) & (self._key(keys, right) >= self._key(keys, left)), right, left)
            return child, (left < size) & (self._key(keys, child) >= self._key(keys, size))

        return type(self)(self._sifted(element(self.slots, size), _ZERO, sink), size)

    def _sifted(self, position: Array, hole: Array, next_move: Callable[[Array], tuple[Array, Array]]) -> Array:
        """The slots after a hole has moved through the heap, and `position` has filled it.

        `next_move(hole)` gives the parent or child to compare with, and whether that one moves into the hole.
        """

        def step(hole: Array) -> tuple[Array, ...]:
            neighbour, moves = next_move(hole)
            return np.where(moves, neighbour, hole), hole, np.where(moves, element(self.slots, neighbour), position)

        _, holes, positions = scan(step, [hole], length=self.slots.size.bit_length())
        return replaced(self.slots, holes, positions)

    def _key(self, keys: Array, slot: Array) -> Array:
        return element(keys, element(self.slots, slot))


def element(column: Array, row: Array) -> Array:
    return take(column[:, 0], row)


def replaced(column: Array, rows: Array, values: Array) -> Array:
    return Scatter("replace")(column, rows.reshape(-1), values.reshape(-1, 1))
