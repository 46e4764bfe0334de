"""Primitives that move elements without changing them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relay_qext.errors import OperatorError
from relay_qext.graph.core import Array, Operation, Tensor, TensorType, is_constant, numpy_rule, producer
from relay_qext.graph.elementwise import broadcast_shape


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OperatorError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return int(axis) % rank


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Reshape(Operation):
    shape: tuple[int, ...]

    def infer(self, operand: TensorType) -> TensorType:
        if math.prod(self.shape) != operand.size or min(self.shape, default=0) < 0:
            raise OperatorError(f"cannot reshape {list(operand.shape)} to {list(self.shape)}")
        return TensorType(self.shape, operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        return operand.reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Operation):
    axes: tuple[int, ...]

    def infer(self, operand: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(operand.rank)):
            raise OperatorError(f"{list(self.axes)} is no permutation of the axes of {list(operand.shape)}")
        return TensorType(tuple(operand.shape[axis] for axis in self.axes), operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        return operand.transpose(self.axes)


@dataclass(frozen=True)
class Slice(Operation):
    """Keeps the positions `ranges[axis]` of each axis."""

    ranges: tuple[range, ...]

    def infer(self, operand: TensorType) -> TensorType:
        return TensorType(tuple(map(len, self.ranges)), operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        return operand[np.ix_(*self.ranges)]

    def contiguous_start(self, source_shape: tuple[int, ...]) -> int | None:
        """The first element's position, if the kept elements lie side by side in the source."""
        source_strides, strides = row_major_strides(source_shape), row_major_strides([len(r) for r in self.ranges])
        for kept, source_stride, stride in zip(self.ranges, source_strides, strides, strict=True):
            if len(kept) > 1 and kept.step * source_stride != stride:
                return None
        return sum(kept.start * stride for kept, stride in zip(self.ranges, source_strides, strict=True))


@dataclass(frozen=True)
class Broadcast(Operation):
    shape: tuple[int, ...]

    def infer(self, operand: TensorType) -> TensorType:
        if broadcast_shape(operand.shape, self.shape) != self.shape:
            raise OperatorError(f"cannot broadcast {list(operand.shape)} to {list(self.shape)}")
        return TensorType(self.shape, operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        return np.broadcast_to(operand, self.shape)


@dataclass(frozen=True)
class Take(Operation):
    """Gathers along an axis. Indices are clamped to it, so that no input can read outside a tensor."""

    axis: int

    def infer(self, source: TensorType, indices: TensorType) -> TensorType:
        if source.shape[self.axis] == 0 and indices.size:
            raise OperatorError(f"cannot gather from the empty axis {self.axis} of {list(source.shape)}")
        return TensorType(source.shape[: self.axis] + indices.shape + source.shape[self.axis + 1 :], source.dtype)

    def evaluate(self, source: Array, indices: Array) -> Array:
        return np.take(source, indices, self.axis, mode="clip")


@dataclass(frozen=True)
class TakeSample(Take):
    """Reads a large table of a formula's results. A target with little memory may apply the formula instead."""

    formula: Callable[[Array], Array] = field(repr=False)  # from indices to entries


@dataclass(frozen=True)
class Scatter(Operation):
    """Combines row `i` of the updates into row `indices[i]` of a matrix, in order. The indices must lie inside it."""

    function: str  # add, multiply, minimum, maximum or replace

    def infer(self, base: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if base.rank != 2 or updates != TensorType((*indices.shape, base.shape[1]), base.dtype):
            raise OperatorError(f"cannot scatter {updates} into {base} by {indices}")
        return base

    def evaluate(self, base: Array, indices: Array, updates: Array) -> Array:
        result = base.copy()
        if self.function == "replace":
            result[indices] = updates
        else:
            getattr(np, self.function).at(result, indices, updates)
        return result


@dataclass(frozen=True)
class Concatenate(Operation):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        first, axis = operands[0], self.axis
        outlines = {(part.dtype, part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in operands}
        if len(outlines) > 1:
            raise OperatorError(f"cannot join {', '.join(map(str, operands))} along axis {axis}")
        length = sum(part.shape[axis] for part in operands)
        return TensorType((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class Pad(Operation):
    widths: tuple[tuple[int, int], ...]
    fill: int | float

    def infer(self, operand: TensorType) -> TensorType:
        if len(self.widths) != operand.rank or np.min(self.widths) < 0:
            raise OperatorError(f"cannot pad {list(operand.shape)} by {np.array(self.widths).tolist()}")
        shape = tuple(size + sum(width) for size, width in zip(operand.shape, self.widths, strict=True))
        return TensorType(shape, operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        return np.pad(operand, self.widths, constant_values=self.fill)


@numpy_rule(np.shape)
def _shape(value: Tensor) -> tuple[int, ...]:
    return value.shape


@numpy_rule(np.ndim)
def _ndim(value: Tensor) -> int:
    return value.ndim


@numpy_rule(np.reshape)
def _reshape(value: Array, shape: Any) -> Array:
    sizes = tuple(int(size) for size in np.atleast_1d(shape))
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0 and value.size % known == 0:
        sizes = tuple(value.size // known if size == -1 else size for size in sizes)
    if isinstance(producer(value), Reshape):
        value = value.node.operands[0]
    return value if sizes == value.shape else Reshape(sizes)(value)


@numpy_rule(np.expand_dims)
def _expand_dims(value: Tensor, axis: int) -> Array:
    axis = normalize_axis(axis, value.ndim + 1)
    return value.reshape((*value.shape[:axis], 1, *value.shape[axis:]))


@numpy_rule(np.transpose)
def _transpose(value: Array, axes: Sequence[int] | None = None) -> Array:
    order = range(value.ndim)[::-1] if axes is None else [normalize_axis(axis, value.ndim) for axis in axes]
    shape = Transpose(tuple(order)).infer(value.type).shape
    if isinstance(earlier := producer(value), Transpose):
        value, order = value.node.operands[0], [earlier.axes[axis] for axis in order]
    moved = [axis for axis in order if value.shape[axis] != 1]
    return value.reshape(shape) if moved == sorted(moved) else Transpose(tuple(order))(value)


@numpy_rule(np.moveaxis)
def _moveaxis(value: Tensor, source: int, destination: int) -> Array:
    order = list(range(value.ndim))
    order.insert(normalize_axis(destination, value.ndim), order.pop(normalize_axis(source, value.ndim)))
    return value.transpose(order)


@numpy_rule(np.swapaxes)
def _swapaxes(value: Tensor, first: int, second: int) -> Array:
    order = list(range(value.ndim))
    order[first], order[second] = order[second], order[first]
    return value.transpose(order)


@numpy_rule(np.ndarray.__getitem__)
def _subscript(value: Tensor, key: Any) -> Array:
    """NumPy's basic indexing: integers, slices, None and an ellipsis."""
    key = key if isinstance(key, tuple) else (key,)
    try:
        shape = np.broadcast_to(False, value.shape)[key].shape
    except (IndexError, ValueError) as error:
        raise OperatorError(f"cannot index {list(value.shape)}: {error}") from None
    entries = [entry for entry in key if entry is not None]
    gap = entries.index(...) if ... in entries else len(entries)
    explicit = entries[:gap] + entries[gap + 1 :]
    entries = explicit[:gap] + [slice(None)] * (value.ndim - len(explicit)) + explicit[gap:]
    kept = [range(size)[entry] for size, entry in zip(value.shape, entries, strict=True)]
    ranges = tuple(entry if isinstance(entry, range) else range(entry, entry + 1) for entry in kept)
    return (value if ranges == tuple(map(range, value.shape)) else Slice(ranges)(value)).reshape(shape)


@numpy_rule(np.broadcast_to)
def _broadcast_to(value: Tensor, shape: Sequence[int]) -> Array:
    sizes = tuple(map(int, shape))
    return value if sizes == value.shape else Broadcast(sizes)(value)


def take(source: Array, indices: Array, axis: int = 0) -> Array:
    """`np.take` with clamped indices, where either operand may be a tensor."""
    axis, indices = normalize_axis(axis, source.ndim), np.asarray(indices) if is_constant(indices) else indices
    if not np.can_cast(indices.dtype, np.int32):  # both hosts would narrow such an index first, and clamp it afterwards
        indices = np.clip(indices, 0, max(source.shape[axis] - 1, 0)).astype(np.int32)
    return Take(axis)(source, indices.astype(np.int32, copy=False) if is_constant(indices) else indices)


@numpy_rule(np.concatenate)
def _concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    join = Concatenate(normalize_axis(axis, parts[0].ndim))
    join.infer(*map(TensorType.of, parts))
    filled = [part for part in parts if part.size] or parts
    return filled[0] if len(filled) == 1 else join(*filled)


@numpy_rule(np.stack)
def _stack(parts: Sequence[Array], axis: int = 0) -> Array:
    return np.concatenate([np.expand_dims(part, axis) for part in parts], axis)


@numpy_rule(np.pad)
def _pad(value: Tensor, widths: Any, constant_values: Any = 0) -> Array:
    pairs = tuple((int(before), int(after)) for before, after in widths)
    return Pad(pairs, np.asarray(constant_values, value.dtype).item())(value) if np.any(pairs) else value
