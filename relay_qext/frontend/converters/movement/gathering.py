"""Operators that pick elements by their positions, or find positions."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.checks import checked_coordinates, checked_indices
from relay_qext.frontend.converters.movement.moving import checked_shape, clamped, index_input, moves
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, normalize_axis, row_major_strides, take


@moves("GATHER", inputs=2)
def gather(layer: Layer) -> Array:
    data, indices = layer.inputs[0], index_input(layer, 1, "indices")
    axis = normalize_axis(layer.options["axis"], data.ndim)
    shared = layer.options["batch_dims"]  # how many leading axes the data and the indices have in common
    if shared < 0:
        shared += indices.ndim
    if not 0 <= shared <= min(axis, indices.ndim) or data.shape[:shared] != indices.shape[:shared]:
        raise ModelError(f"{list(data.shape)} and {list(indices.shape)} do not share {shared} axes before axis {axis}")
    shape = checked_shape(data.shape[:axis] + indices.shape[shared:] + data.shape[axis + 1 :], data.dtype)
    batch = math.prod(data.shape[:shared])
    outer = math.prod(data.shape[shared:axis])
    extent = data.shape[axis]
    indices = checked_indices(layer, indices, extent)
    if batch == 1:
        return take(data, indices, axis).reshape(shape)
    starts = np.arange(batch * outer, dtype=np.int32).reshape(batch, outer, 1) * extent
    rows = starts + clamped(indices, extent).reshape(batch, 1, math.prod(indices.shape[shared:]))
    return take(data.reshape(batch * outer * extent, *data.shape[axis + 1 :]), rows).reshape(shape)


@moves("GATHER_ND", inputs=2)
def gather_nd(layer: Layer) -> Array:
    data, indices = layer.inputs[0], index_input(layer, 1, "indices")
    if not indices.ndim or indices.shape[-1] > data.ndim:
        raise ModelError(f"indices of shape {list(indices.shape)} do not fit {list(data.shape)}")
    indexed, rest = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    checked_shape(indices.shape[:-1] + rest, data.dtype)
    indices = checked_coordinates(layer, indices, indexed)
    return take(data.reshape(math.prod(indexed), *rest), flat_positions(indices, indexed))


@converts("WHERE", note="of a constant")
def true_positions(layer: Layer) -> Array:
    return np.argwhere(layer.constant(0, "condition")).astype(np.int64)


@converts("UNIQUE", types="int8 uint8 int16 int32 int64 float32", note="of a constant")
def unique(layer: Layer) -> Array:
    """The values in the order in which they first occur, and where each element is among them."""
    data = layer.constant(0, "data")
    if data.ndim != 1:
        raise ModelError(f"its data must be a vector, got shape {list(data.shape)}")
    _, first, inverse = np.unique(data, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(first))[inverse]
    return data[np.sort(first)], places.astype(np.int64 if layer.options["idx_out_type"] == "int64" else np.int32)


def flat_positions(coordinates: Array, shape: tuple[int, ...]) -> Array:
    """Row-major positions, from coordinates along the last axis."""
    positions = np.zeros(coordinates.shape[:-1], coordinates.dtype)
    for axis, stride in enumerate(row_major_strides(shape)):
        term = coordinates[..., axis] * stride
        positions = positions + term if axis else term
    return positions
