"""Reading and replacing a box of a tensor. Its size is a constant, and its position need not be."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.converters.checks import checked
from relay_qext.frontend.converters.movement.moving import index_input, moves, slice_along
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, Concatenate, TensorType, is_constant, producer, take
from relay_qext.op.update import UpdateSlice

_SIZE_UNKNOWN = "the size of its result depends on the model's input"


@moves("SLICE", inputs=3, note="`begin` may depend on the input")
def slice_box(layer: Layer) -> Array:
    data = layer.inputs[0]
    starts = _entries(layer, 1, "begin")
    sizes = layer.integers(2, "size")
    if not len(starts) == len(sizes) == data.ndim:
        raise ModelError(f"{list(data.shape)} needs {data.ndim} starts and sizes, got {len(starts)} and {len(sizes)}")
    for axis, (start, size, extent) in enumerate(zip(starts, sizes, data.shape, strict=True)):
        if size == -1 and not is_constant(start):
            raise UnsupportedError(_SIZE_UNKNOWN)
        least = start if is_constant(start) else 0
        size = extent - least if size == -1 else size
        if least < 0 or size < 0 or least + size > extent:
            raise ModelError(f"cannot take {size} elements from position {least} of axis {axis}, which has {extent}")
        if size == extent and not is_constant(start):  # it can only be 0, so nothing need move
            data = checked(layer, data, start == 0, _outside(axis, extent))
        else:
            data = _take_strided(layer, data, axis, start, size, 1)
    return data


@moves(
    "STRIDED_SLICE",
    inputs=4,
    note="`begin` may depend on the input with `offset`, and on axes that are dropped",
)
def strided_slice(layer: Layer) -> Array:
    data, strides = layer.inputs[0], layer.integers(3, "strides")
    starts, stops = _entries(layer, 1, "begin"), _entries(layer, 2, "end")
    if not len(starts) == len(stops) == len(strides) < 32 or 0 in strides:
        raise ModelError(f"it has {len(starts)} starts and {len(stops)} ends, and cannot use the strides {strides}")

    def masked(name: str) -> list[int]:
        """The entries whose bit is set in this mask."""
        return [entry for entry in range(len(strides)) if layer.options[f"{name}_mask"] >> entry & 1]

    # The number of axes that no entry indexes, which an ellipsis stands for.
    skipped = data.ndim - len(strides) + len({*masked("ellipsis"), *masked("new_axis")})
    if skipped < 0 or len(masked("ellipsis")) > 1:
        raise ModelError(f"its {len(strides)} indices and their masks do not fit {list(data.shape)}")
    if not skipped and masked("ellipsis") and len(strides) - 1 not in masked("new_axis"):
        layer.note_runtime_fault("the runtime gives an axis to an ellipsis that stands for none, and drops an index")
    axis = 0
    shape: list[int] = []
    for entry, stride in enumerate(strides):
        if entry in masked("ellipsis"):
            shape += data.shape[axis : axis + skipped]
            axis += skipped
        elif entry in masked("new_axis"):
            shape.append(1)
        else:
            extent = data.shape[axis]
            start = _bound(starts[entry], extent, stride)
            if entry in masked("begin"):
                start = 0 if stride > 0 else extent - 1
            if entry in masked("shrink_axis"):
                count = 1
            else:
                stop = None if entry in masked("end") else stops[entry]
                count = _count(start, stop, stride, extent, layer.options["offset"])
                shape.append(count)
            data = _take_strided(layer, data, axis, start, count, stride)
            axis += 1
    return data.reshape([*shape, *data.shape[axis:]])


@moves("DYNAMIC_UPDATE_SLICE", inputs=3)
def dynamic_update_slice(layer: Layer) -> Array:
    """The start is moved so that the update fits."""
    data, update = layer.inputs[:2]
    starts = _entries(layer, 2, "start")
    fits = update.ndim == data.ndim == len(starts) and all(np.less_equal(update.shape, data.shape))
    if not fits or update.dtype != data.dtype:
        raise ModelError(f"cannot put {TensorType.of(update)} into {TensorType.of(data)} at {len(starts)} indices")
    if update.size == 0:
        return data
    if update.shape == data.shape:
        return update
    start = np.clip(index_input(layer, 2, "start"), 0, max(data.shape)).astype(np.int32)
    return UpdateSlice()(data, start, update)


def _entries(layer: Layer, index: int, what: str) -> list[Any]:
    """The entries of an index vector: integers where they are constant, and otherwise scalar tensors.

    A vector that was concatenated from constants and tensors, such as [0, counter, 0], keeps its constants.
    """

    def entries(vector: Array) -> list[Any]:
        if is_constant(vector):
            return [int(entry) for entry in vector]
        if isinstance(producer(vector), Concatenate):
            return [entry for part in vector.node.operands for entry in entries(part)]
        return [vector[position] for position in range(vector.size)]

    vector = index_input(layer, index, what)
    if vector.ndim != 1 or vector.size > 32:
        raise ModelError(f"its {what} must have one entry for each axis, got {TensorType.of(vector)}")
    return entries(vector)


def _bound(position: Any, extent: int, stride: int) -> Any:
    """As in a Python slice: negative positions count from the end, and none lies more than one step outside."""
    low, high = (0, extent) if stride > 0 else (-1, extent - 1)
    bound = np.clip(np.where(position < 0, position + extent, position), low, high)
    return int(bound) if is_constant(bound) else bound


def _count(start: Any, stop: Any, stride: int, extent: int, is_offset: bool) -> int:
    """How many positions are kept. A `stop` of None is the end of the axis."""
    if is_offset and stop is not None and is_constant(stop):
        return len(range(0, max(-extent, min(stop, extent)), stride))
    if not is_constant(start) or not is_constant(stop):
        raise UnsupportedError(_SIZE_UNKNOWN)
    end = extent if stride > 0 else -1
    return len(range(start, end if stop is None else _bound(stop, extent, stride), stride))


def _outside(axis: int, extent: int) -> str:
    return f"the slice reaches outside axis {axis}, which has {extent}"


def _take_strided(layer: Layer, data: Array, axis: int, start: Any, count: int, stride: int) -> Array:
    """`count` elements from `start`, `stride` apart."""
    extent = data.shape[axis]
    if not is_constant(start):
        steps = np.arange(count, dtype=np.int32) * stride
        ends = [0, (count - 1) * stride]
        if count:
            start = checked(layer, start, (start >= -min(ends)) & (start < extent - max(ends)), _outside(axis, extent))
        return take(data, np.clip(start, -1, extent).astype(np.int32) + steps, axis)
    kept: Sequence[int] = range(start, start + count * stride, stride)
    if kept and not (0 <= kept[0] < extent and 0 <= kept[-1] < extent):
        raise ModelError(f"positions {kept[0]} to {kept[-1]} are outside axis {axis}, which has {extent}")
    if not kept:
        return slice_along(data, axis, slice(0))
    stop = kept[-1] + (1 if stride > 0 else -1)
    return slice_along(data, axis, slice(start, None if stop < 0 else stop, stride))
