"""The positions of the largest elements. `TopK` and `heap_selected` differ in how they order equal elements."""

import math
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType, identity, scan, take
from relay_qext.op.arguments import QUANTIZED, check_dtype, require
from relay_qext.op.operator import Operator


@dataclass(frozen=True)
class TopK(Operator, name="top_k"):
    """Where the `count` largest elements of each row are, largest first. Equals keep their order, and NaN is last."""

    count: int

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, (*QUANTIZED, "int32", "int64", "float16", "float32"), "data")
        require(data.rank and 0 <= self.count <= data.shape[-1], f"cannot take {self.count} from the rows of {data}")
        return TensorType((*data.shape[:-1], self.count), "int32")

    def result_range(self, *operands: Array) -> tuple[int, int]:
        return 0, operands[0].shape[-1] - 1

    def canonicalize(self, data: Array) -> Array:
        """Cut each row into about sqrt(size) blocks, and keep the best remaining element of each: its leader.

        Each step takes the best of the leaders, and then searches only that leader's block for its successor.
        """
        if self.count == 1 and data.dtype.kind != "f":
            return first_true(data >= np.max(data, -1, keepdims=True))[..., None]
        size = data.shape[-1]
        rows = data.size // size
        length = math.isqrt(size - 1) + 1
        blocks = np.arange(-(-size // length), dtype=np.int32)
        end = blocks.size * length
        keys = _sort_keys(data).reshape(rows, size)
        lowest = keys.dtype.type(identity("maximum", keys.dtype.name))
        keys = np.concatenate([keys, np.full((rows, end - size), lowest)], 1).reshape(rows, blocks.size, length)
        offsets = np.arange(length, dtype=np.int32)
        first_blocks = np.arange(rows, dtype=np.int32) * blocks.size

        def leader(keys: Array, positions: Array) -> tuple[Array, Array]:
            best = np.max(keys, -1, keepdims=True)
            return best, np.min(np.where(keys == best, positions, end), -1, keepdims=True)

        def step(*leaders: Array) -> tuple[Array, ...]:
            best, chosen = leader(*leaders)
            block = chosen // length
            block_keys = take(keys.reshape(-1, length), first_blocks + block[:, 0])
            positions = block * length + offsets
            remains = (block_keys < best) | ((block_keys == best) & (positions > chosen))
            successor = leader(np.where(remains, block_keys, lowest), np.where(remains, positions, end))
            updated = (np.where(blocks == block, new, old) for new, old in zip(successor, leaders, strict=True))
            return *updated, chosen[:, 0]

        first = [part[..., 0] for part in leader(keys, blocks[:, None] * length + offsets)]
        return scan(step, first, length=self.count)[2].transpose().reshape(*data.shape[:-1], self.count)


def pick(rows: Array, positions: Array) -> Array:
    """`np.take_along_axis` on the last axis."""
    starts = np.arange(0, rows.size, rows.shape[-1], dtype=np.int32).reshape(*rows.shape[:-1], 1)
    return take(rows.reshape(-1), starts + positions)


def first_true(mask: Array) -> Array:
    """The first position along the last axis where the mask holds, or that axis's size."""
    return np.min(np.where(mask, np.arange(mask.shape[-1], dtype=np.int32), mask.shape[-1]), -1)


def heap_selected(rows: Array, count: int) -> Array:
    """As `TopK`, with equals in the order that a partial heap sort leaves, which is the interpreter's for classes.

    The first `count` positions form a heap with the smallest element at its root. Each later element that is larger
    replaces the root. Then the root moves behind the heap until none is left.
    """
    if count == 1:
        return first_true(rows >= np.max(rows, 1, keepdims=True))[:, None] % rows.shape[1]
    slots = np.arange(count, dtype=np.int32)

    def sift(heap: Array, hole: Array, size: Array, entering: Array) -> Array:
        """Move the hole down past every smaller child that is not above the entering element, and put that there."""
        hole = np.broadcast_to(hole, (rows.shape[0], 1))
        for _ in range(count.bit_length() - 1):
            left, right = 2 * hole + 1, 2 * hole + 2
            goes_right = (right < size) & (pick(rows, pick(heap, right)) <= pick(rows, pick(heap, left)))
            child = np.where(goes_right, right, left)
            sinks = (left < size) & (pick(rows, pick(heap, child)) <= pick(rows, entering))
            heap = np.where(sinks & (slots == hole), pick(heap, child), heap)
            hole = np.where(sinks, child, hole)
        return np.where(slots == hole, entering, heap)

    def build(heap: Array, parent: Array) -> Array:
        return sift(heap, parent, count, pick(heap, parent))

    def offer(heap: Array, position: Array) -> Array:
        is_larger = pick(rows, position) > pick(rows, heap[:, :1])
        return np.where(is_larger, sift(heap, np.int32(0), count, position), heap)

    def remove(heap: Array, last: Array) -> Array:
        return np.where(slots == last, heap[:, :1], sift(heap, np.int32(0), last, pick(heap, last)))

    heap = np.tile(slots, (rows.shape[0], 1))
    later = np.arange(count, rows.shape[1], dtype=np.int32)
    parents = slots[: count // 2][::-1]
    last_slots = slots[1:][::-1]
    for step, positions in (build, parents), (offer, later), (remove, last_slots):
        if positions.size:
            (heap,) = scan(step, [heap], [positions.copy()])
    return heap


def _sort_keys(values: Array) -> Array:
    """Keys in which NaN sorts last. Floats widen to float64, where -inf and NaN become two very low finite numbers."""
    if values.dtype.kind != "f":
        return values
    wide = values.astype(np.float64)
    return np.where(wide > -1e300, wide, np.where(wide < 0, -1e300, -2e300))
