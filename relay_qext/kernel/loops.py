"""Loops over sizes that a vector or a tile does not divide.

The last tile is moved back to overlap its neighbour. Some outputs are computed twice, but there is only one loop
body, and no access leaves the tensor.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Operand, Pointer, Value, splat


def count_tiles(total: int, size: int) -> int:
    return -(-total // size)


def tile_start(builder: Builder, number: Offset, total: int, size: int) -> Index:
    """Where tile `number` begins. The last tile is moved back so that it ends at `total`."""
    start = Index.of(number) * size
    if total % size == 0 or total < size:
        return start
    return builder.index(builder.value(start).minimum(total - size), total - size + 1)


def tile_lead(total: int, size: int) -> int:
    """In elements, for a map over these tiles: a last tile that is moved back reads what its neighbour has read."""
    return -total % size if total > size else 0


@contextmanager
def tiles(builder: Builder, total: int, size: int, parallel: bool = False) -> Iterator[tuple[Index, Index]]:
    """Yields each tile's number and start."""
    with builder.loop(count_tiles(total, size), parallel) as number:
        yield number, tile_start(builder, number, total, size)


def tile_members(total: int, size: int) -> NDArray[np.int64]:
    """[tiles, size]: the indices in each tile. If `total` is less than `size`, the last index is repeated."""
    starts = np.maximum(np.minimum(np.arange(0, total, size), total - size), 0)
    return np.minimum(starts[:, None] + np.arange(size), total - 1)


def vectors(builder: Builder, count: int, lanes: int) -> Iterator[tuple[Offset, int]]:
    """Yields offsets and widths that cover `count` elements: once inside a loop, and once more for any rest."""
    if count <= 0:
        return
    width = widest_vector(count, lanes)
    for offset, _ in counted_vectors(builder, count, width):
        yield offset, width


def fill(builder: Builder, target: Pointer, count: int, number: Operand, lanes: int) -> None:
    for offset, width in vectors(builder, count, lanes):
        (target + offset).store(splat(number, target.dtype, width))


def load_partly(builder: Builder, source: Pointer, count: int, lanes: int) -> Value:
    """A vector whose first `count` lanes are read from memory. The others repeat them."""
    loaded = source.load(min(count, lanes))
    if count >= lanes or count == 1:
        return loaded.broadcast(lanes)
    return builder.bind(loaded).pick(np.arange(lanes) % count)


def in_every_lane(elements: Value, lanes: int) -> Value:
    """A data operand for a dot instruction, from one element, 32 bits of them, or a few floats."""
    if elements.lanes == 1:
        return elements.broadcast(lanes)
    if elements.dtype == "float32":
        return elements.pick(np.tile(np.arange(elements.lanes), lanes))
    return elements.view("int32").broadcast(lanes).view(elements.dtype)


def fold_lanes(builder: Builder, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """Combine a vector's halves until one lane is left."""
    while half := vector.lanes // 2:
        vector = builder.bind(combine(vector.pick(range(half)), vector.pick(range(half, 2 * half))))
    return vector


def widest_vector(count: int, lanes: int) -> int:
    """The most lanes, a power of two, that `count` elements fill."""
    return min(lanes, 1 << (count.bit_length() - 1))


def without_repeats(vector: Value, repeated: int, neutral: Value) -> Value:
    """For a reduction: a vector that was moved back, with `neutral` in its first lanes, which are counted already."""
    return (Value.vector(range(vector.lanes), "int32") >= repeated).select(vector, neutral) if repeated else vector


def counted_vectors(builder: Builder, count: Offset, width: int) -> Iterator[tuple[Offset, int]]:
    """As `vectors`, but yields each offset with the number of lanes that the vector before it has covered.

    A count that is known only at run time must be a multiple of the width.
    """
    with builder.loop(count // width) as number:
        yield number * width, 0
    if isinstance(count, int) and count % width:
        yield count - width, -count % width
