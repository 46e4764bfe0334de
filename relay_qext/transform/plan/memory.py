"""Places blocks of memory in one arena, so that none destroys bytes that another still needs."""

from collections.abc import Callable, Sequence

import numpy as np

from relay_qext.transform.plan.block import Block, bytes_in_use
from relay_qext.transform.plan.search import extent, tighten

_ORDERS: tuple[Callable[[Block], tuple[int, ...]], ...] = (
    lambda block: (-block.size, block.first),
    lambda block: (-block.size * (block.last - block.first + 1),),
    lambda block: (block.first, -block.size),
)


def plan(blocks: Sequence[Block]) -> int:
    """Set each block's offset, and return the arena's size.

    No one order of first fit is best for every graph, so a few are tried. A search then improves on the best of them.
    """
    layouts = [_first_fit(sorted(blocks, key=order)) for order in _ORDERS]
    layout = tighten(min(layouts, key=extent), int(bytes_in_use(blocks).max()))
    for block, offset in layout.items():
        block.offset = offset
    return extent(layout)


def _first_fit(blocks: Sequence[Block]) -> dict[Block, int]:
    """Put each block into the lowest gap between the earlier blocks that are live at the same time."""
    first, last = np.array([block.first for block in blocks]), np.array([block.last for block in blocks])
    starts, ends = np.zeros((2, len(blocks)), np.int64)
    for index, block in enumerate(blocks):
        overlapping = np.flatnonzero((first[:index] <= block.last) & (last[:index] >= block.first))
        overlapping = overlapping[np.argsort(starts[overlapping])]
        gap_starts = -(-np.maximum.accumulate(np.append(0, ends[overlapping])) // block.alignment) * block.alignment
        fits = np.append(gap_starts[:-1] + block.size <= starts[overlapping], True)
        starts[index] = gap_starts[np.argmax(fits)]
        ends[index] = starts[index] + block.size
    return dict(zip(blocks, starts.tolist(), strict=True))
