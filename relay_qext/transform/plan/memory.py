"""Places blocks of memory in one arena, so that those in use at the same time do not overlap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.runtime.manifest import ALIGNMENT

_SMALL_BYTES = 512


@dataclass(eq=False)
class Block:
    """Bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    offset: int = 0

    @property
    def alignment(self) -> int:
        """A cache line. A small block, which that would pad too much, takes a power of two that divides its size."""
        return math.gcd(self.size, ALIGNMENT) if self.size < _SMALL_BYTES else ALIGNMENT


_ORDERS: tuple[Callable[[Block], tuple[int, ...]], ...] = (
    lambda block: (-block.size, block.first),
    lambda block: (-block.size * (block.last - block.first + 1),),
    lambda block: (block.first, -block.size),
)


def plan(blocks: Sequence[Block]) -> int:
    """Set each block's offset, and return the arena's size. No one order is best for every graph, so try a few."""
    layouts = []
    for order in _ORDERS:
        ordered = sorted(blocks, key=order)
        layouts.append((*_place(ordered), ordered))
    size, offsets, ordered = min(layouts, key=lambda layout: layout[0])
    for block, offset in zip(ordered, offsets, strict=True):
        block.offset = offset
    return size


def _place(blocks: Sequence[Block]) -> tuple[int, list[int]]:
    """First fit: put each block into the lowest gap between the earlier blocks that are live at the same time."""
    first, last = np.array([block.first for block in blocks]), np.array([block.last for block in blocks])
    starts, ends = np.zeros((2, len(blocks)), np.int64)
    for index, block in enumerate(blocks):
        overlapping = np.flatnonzero((first[:index] <= block.last) & (last[:index] >= block.first))
        overlapping = overlapping[np.argsort(starts[overlapping])]
        gap_starts = -(-np.maximum.accumulate(np.append(0, ends[overlapping])) // block.alignment) * block.alignment
        fits = np.append(gap_starts[:-1] + block.size <= starts[overlapping], True)
        starts[index] = gap_starts[np.argmax(fits)]
        ends[index] = starts[index] + block.size
    return int(ends.max(initial=1)), starts.tolist()
