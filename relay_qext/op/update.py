"""Replacing a part of a tensor, as a decoder does with its key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, Node, Reshape, Scatter, TensorType, producer, take
from relay_qext.op.arguments import require
from relay_qext.op.operator import Operator


@dataclass(frozen=True)
class UpdateSlice(Operator, name="update_slice"):
    """The data, with the update in place of the box that begins at `start`. The box is moved so that it fits."""

    def result_type(self, data: TensorType, start: TensorType, update: TensorType) -> TensorType:
        fits = update.rank == data.rank and all(np.less_equal(update.shape, data.shape))
        require(fits and update.dtype == data.dtype, f"cannot put {update} into {data}")
        require(start == TensorType((data.rank,), "int32"), f"the start must be int32[{data.rank}], got {start}")
        return data

    def canonicalize(self, data: Array, start: Array, update: Array) -> Array:
        if not update.size:
            return data
        inside: Array = np.True_
        for axis, first in _moved_start(data, start, update).items():
            size = update.shape[axis]
            offsets = np.arange(data.shape[axis], dtype=np.int32) - first
            inside = inside & ((offsets >= 0) & (offsets < size)).reshape(-1, *[1] * (data.ndim - 1 - axis))
            update = take(update, offsets, axis) if size > 1 else update
        return update if inside is np.True_ else np.where(inside, update, data)


@dataclass(frozen=True)
class SlideRows(Operator, name="slide_rows"):
    """Each row takes the values of the one `shift` rows after it, if there is one. A negative shift counts as 0."""

    def result_type(self, data: TensorType, shift: TensorType) -> TensorType:
        require(data.rank == 2 and shift == TensorType((), "int32"), f"cannot slide {data} by {shift}")
        return data

    def canonicalize(self, data: Array, shift: Array) -> Array:
        rows = np.arange(data.shape[0], dtype=np.int32)
        sources = rows + np.clip(shift, 0, len(rows))
        return take(data, np.where(sources < len(rows), sources, rows))


def updates_behind(value: Array) -> tuple[Array, list[Node]]:
    """The tensor that reshapes and updates have made into this value, and those updates, the last one first.

    An update is an `UpdateSlice`, a `SlideRows` or a scatter that replaces rows.
    """
    updates = []
    while isinstance(operation := producer(value), Reshape | UpdateSlice | SlideRows) or operation == Scatter(
        "replace"
    ):
        if not isinstance(operation, Reshape):
            updates.append(value.node)
        value = value.node.operands[0]
    return value, updates


def update_if(condition: Array, node: Node, operands: Sequence[Array]) -> Array:
    """An update of these operands, which leaves the data as it is unless the condition holds. It copies no data."""
    if isinstance(node.operation, SlideRows):
        data, shift = operands
        return node.operation(data, np.where(condition, shift, np.int32(0)))
    data, place, update = operands
    return node.operation(data, place, np.where(condition, update, _replaced_part(node, data, place, update)))


def _replaced_part(node: Node, data: Array, place: Array, update: Array) -> Array:
    if isinstance(node.operation, Scatter):
        return take(data, place)
    for axis, first in _moved_start(data, place, update).items():
        data = take(data, first + np.arange(update.shape[axis], dtype=np.int32), axis)
    return data


def _moved_start(data: Array, start: Array, update: Array) -> dict[int, Array]:
    """Where the box begins, for each axis that it does not fill."""
    rooms = np.subtract(data.shape, update.shape).tolist()
    return {axis: np.clip(start[axis], 0, room) for axis, room in enumerate(rooms) if room}
