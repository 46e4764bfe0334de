"""The positions of the largest elements, in two orders among equals."""

from dataclasses import dataclass

import numpy as np

from relay_qext.host.graph import Array, TensorType, identity, scan, take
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

    def canonicalize(self, data: Array) -> Array:
        # Selecting takes a pass for each result, and sorting 2^n elements n(n + 1)/2 passes that cost twice as much.
        rows, levels = data.reshape(-1, data.shape[-1]), (data.shape[-1] - 1).bit_length()
        sorts = self.count > levels * (levels + 1) > 0
        positions = _sorted(rows, levels)[:, : self.count] if sorts else _selected(rows, self.count)
        return positions.reshape(*data.shape[:-1], self.count)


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
        return _selected(rows, 1)
    slots = np.arange(count, dtype=np.int32)

    def sift(heap: Array, hole: Array, size: Array, entering: Array) -> Array:
        """Move the hole down past every smaller child that is not above the entering element, and put that there."""
        hole = np.broadcast_to(hole, (rows.shape[0], 1))
        for _ in range(count.bit_length() - 1):
            left, right = 2 * hole + 1, 2 * hole + 2
            goes_right = (right < size) & (pick(rows, pick(heap, right)) <= pick(rows, pick(heap, left)))
            child = np.where(goes_right, right, left)
            sinks = (left < size) & (pick(rows, pick(heap, child)) <= pick(rows, entering))
            heap, hole = np.where(sinks & (slots == hole), pick(heap, child), heap), np.where(sinks, child, hole)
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
    for step, positions in (build, slots[: count // 2][::-1]), (offer, later), (remove, slots[:0:-1]):
        if positions.size:
            (heap,) = scan(step, [heap], [positions.copy()])
    return heap


def _selected(rows: Array, count: int) -> Array:
    size, lowest = rows.shape[1], rows.dtype.type(identity("maximum", rows.dtype.name))
    positions = np.arange(size, dtype=np.int32)

    def step(remains: Array) -> tuple[Array, Array]:
        best = np.max(np.where(remains & (rows > lowest), rows, lowest), 1, keepdims=True)
        # A reduction starts above -inf, so that and NaN never equal `best`. They queue behind all that do.
        queue = np.where(rows == best, positions, np.where(_is_nan(rows), positions + 2 * size, positions + size))
        chosen = np.min(np.where(remains, queue, 3 * size), 1, keepdims=True) % size
        return remains & (positions != chosen), chosen[:, 0]

    everything = np.ones(rows.shape, bool)
    return step(everything)[1][:, None] if count == 1 else scan(step, [everything], length=count)[1].transpose()


def _sorted(rows: Array, levels: int) -> Array:
    """Batcher's bitonic network, on rows padded to a power of two with elements that sort last."""
    slots = np.arange(1 << levels, dtype=np.int32)
    last = np.nan if rows.dtype.kind == "f" else identity("maximum", rows.dtype.name)
    padding = np.full((rows.shape[0], slots.size - rows.shape[1]), last, rows.dtype)

    def exchange(values: Array, positions: Array, run: Array, distance: Array) -> tuple[Array, Array]:
        others, other_positions = take(values, slots ^ distance, 1), take(positions, slots ^ distance, 1)
        is_earlier = positions < other_positions
        leads = (values > others) | ((values == others) & is_earlier)
        leads = leads | (_is_nan(others) & (is_earlier | np.logical_not(_is_nan(values))))
        keeps_leader = np.minimum(slots & distance, 1) == np.minimum(slots & run, 1)
        stays = leads.astype(np.int8) == keeps_leader.astype(np.int8)
        return np.where(stays, values, others), np.where(stays, positions, other_positions)

    passes = np.array([(2 << level, 1 << step) for level in range(levels) for step in range(level, -1, -1)], np.int32)
    initial = np.concatenate([rows, padding], 1), np.tile(slots, (rows.shape[0], 1))
    return scan(exchange, initial, list(passes.T.copy()))[1]


def _is_nan(values: Array) -> Array:
    """Not `values != values`, which the hosts simplify to false."""
    return np.logical_not(np.absolute(values) >= 0) if values.dtype.kind == "f" else np.False_
