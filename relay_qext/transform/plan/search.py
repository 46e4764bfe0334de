"""Looks for a smaller arena than first fit gives, by backtracking.

Where each layer writes a little below its operand, the tensors drift down the arena, and now and then one must start
again from the top. Which one depends on the layers still to come, so no greedy order finds it.
"""

from collections.abc import Iterator, Sequence

from relay_qext.transform.plan.block import Block

# An attempt ends once it has looked at so many blocks, and so many more for each block of the model.
_EFFORT, _EFFORT_PER_BLOCK = 20_000, 16
_PRECISION = 256  # the search ends when less than this fraction of the arena is left to gain


def tighten(layout: dict[Block, int], least_bytes: int) -> dict[Block, int]:
    """The offsets of the smallest arena found by bisection, between `least_bytes` and the size of this layout."""
    # Of the blocks that one step writes, either the longest-lived or the shortest-lived takes its place first.
    orders = [sorted(layout, key=lambda block: (block.first, sign * block.last, -block.size)) for sign in (-1, 1)]
    low, high = max(least_bytes, 1), extent(layout)
    while layout and high - low > high // _PRECISION:
        capacity = (low + high) // 2
        if found := _fit(orders[0], capacity) or _fit(orders[1], capacity):
            layout, high = found, extent(found)
        else:
            low = capacity + 1
    return layout


def extent(layout: dict[Block, int]) -> int:
    return max([1, *(offset + block.size for block, offset in layout.items())])


def _fit(blocks: Sequence[Block], capacity: int) -> dict[Block, int] | None:
    """Place the blocks in the order of time, depth first. None if they do not fit, or if the effort runs out.

    What lies ahead depends only on the offsets of the blocks that are still live, so no such state is entered twice.
    """
    offsets: dict[Block, int] = {}
    entered: set[tuple[int, ...]] = set()
    # For each block up to the current one: the earlier blocks that are live with it, and its untried offsets.
    path: list[tuple[list[Block], Iterator[int]]] = [([], _offsets(blocks[0], {}, capacity))]
    effort = _EFFORT + _EFFORT_PER_BLOCK * len(blocks)
    while path and effort > 0:
        block, (neighbours, untried) = blocks[len(path) - 1], path[-1]
        if (offset := next(untried, None)) is None:
            path.pop()
            continue
        offsets[block] = offset
        if len(path) == len(blocks):
            return offsets
        following = blocks[len(path)]
        live = {other: offsets[other] for other in (*neighbours, block) if other.last >= following.first}
        effort -= len(neighbours) + 1
        if (state := (len(path), *live.values())) not in entered:
            entered.add(state)
            path.append((list(live), _offsets(following, live, capacity)))
    return None


def _offsets(block: Block, neighbours: dict[Block, int], capacity: int) -> Iterator[int]:
    """The offsets at both ends of each gap that holds the block. Those nearest to an end of the arena come first."""
    # Each neighbour forbids the offsets strictly between two bounds.
    forbidden = sorted((at - block.clearance(other), at + other.clearance(block)) for other, at in neighbours.items())
    highest, alignment = capacity - block.size, block.alignment
    offsets, low = set(), 0
    for start, end in [*forbidden, (highest, highest)]:
        bottom, top = -(-low // alignment) * alignment, min(start, highest) // alignment * alignment
        if bottom <= top:
            offsets |= {bottom, top}
        low = max(low, end)
    return iter(sorted(offsets, key=lambda offset: (min(offset, highest - offset), -offset)))
