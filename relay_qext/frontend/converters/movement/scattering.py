"""Operators that write elements to given positions."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.checks import checked, checked_coordinates
from relay_qext.frontend.converters.movement.gathering import flat_positions
from relay_qext.frontend.converters.movement.moving import checked_shape, index_input, moves, one_integer
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Scatter, TensorType, identity, is_constant

_SEGMENT_FUNCTIONS = {"SUM": "add", "PROD": "multiply", "MIN": "minimum", "MAX": "maximum"}


@converts("SCATTER_ND", types="bool int8 uint8 int32 int64 float32", inputs=3, data_input=1)
def scatter_nd(layer: Layer) -> Array:
    """Updates to the same position are added, without regard to their scale or zero point."""
    indices, updates = index_input(layer, 0, "indices"), layer.inputs[1]
    shape = checked_shape(layer.integers(2, "shape"), updates.dtype)
    depth = indices.shape[-1] if indices.ndim else len(shape) + 1
    if depth > len(shape) or updates.shape != indices.shape[:-1] + shape[depth:]:
        raise ModelError(f"indices {list(indices.shape)} and updates {list(updates.shape)} do not fit {list(shape)}")
    function = "maximum" if updates.dtype == bool else "add"
    positions = flat_positions(checked_coordinates(layer, indices, shape[:depth]), shape[:depth])
    return _scatter(function, updates.dtype.type(0), math.prod(shape[:depth]), positions, updates, shape)


@moves("SPARSE_TO_DENSE", inputs=4, data_input=2)
def sparse_to_dense(layer: Layer) -> Array:
    indices = index_input(layer, 0, "indices")
    values, default = layer.inputs[2:4]
    shape = checked_shape(layer.integers(1, "shape"), values.dtype)
    indices = indices.reshape(indices.size, 1) if indices.ndim < 2 else indices
    if indices.shape[1:] != (len(shape),) or values.shape not in ((), indices.shape[:1]):
        raise ModelError(f"indices {list(indices.shape)} and values {list(values.shape)} do not fit {list(shape)}")
    if default.size != 1 or default.dtype != values.dtype:
        raise ModelError(f"its default must be one {values.dtype} value, got {TensorType.of(default)}")
    indices = checked_coordinates(layer, indices, shape)
    updates = np.broadcast_to(values, indices.shape[:1])
    return _scatter("replace", default.reshape(()), math.prod(shape), flat_positions(indices, shape), updates, shape)


@converts("SEGMENT_SUM", types="int32 float32", inputs=2, note="the segments must be constant")
def segment_sum(layer: Layer) -> Array:
    segments = layer.integers(1, "segments")
    if segments[:1] not in ([], [0]) or not np.isin(np.diff(segments), (0, 1)).all():
        raise ModelError("its segments must count up from 0 without a gap")
    return _reduce_segments(layer, "add", max(segments, default=-1) + 1)


@converts(
    *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_FUNCTIONS),
    types="int32 float32",
    inputs=3,
    note="an element of a negative segment is left out",
)
def unsorted_segments(layer: Layer) -> Array:
    function = _SEGMENT_FUNCTIONS[layer.name.removeprefix("UNSORTED_SEGMENT_")]
    return _reduce_segments(layer, function, one_integer(layer, 2, "number of segments"))


def _reduce_segments(layer: Layer, function: str, count: int) -> Array:
    data, segments = layer.inputs[0], index_input(layer, 1, "segments")
    if data.shape[: segments.ndim] != segments.shape:
        raise ModelError(f"segments of shape {list(segments.shape)} do not fit {list(data.shape)}")
    shape = checked_shape((count, *data.shape[segments.ndim :]), data.dtype)
    segments = checked(layer, segments, segments < count, f"a segment is out of range for {count} segments")
    return _scatter(function, data.dtype.type(identity(function, data.dtype.name)), count, segments, data, shape)


def _scatter(function: str, start: Array, rows: int, positions: Array, updates: Array, shape: tuple[int, ...]) -> Array:
    """A result of `rows` rows, all `start` at first. One spare row receives the updates that lie outside it."""
    if not math.prod(shape) or not positions.size:
        return np.broadcast_to(start, shape)
    dtype = "int8" if updates.dtype == bool else updates.dtype
    width = math.prod(shape) // rows
    targets = np.where((positions >= 0) & (positions < rows), positions, rows).astype(np.int32).reshape(-1)
    start = np.asarray(start, dtype) if is_constant(start) else start.astype(dtype)
    base = np.broadcast_to(start, (rows + 1, width))
    result = Scatter(function)(base, targets, updates.astype(dtype).reshape(-1, width))
    return result[:rows].reshape(shape).astype(updates.dtype)
