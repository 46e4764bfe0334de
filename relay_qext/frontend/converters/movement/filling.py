"""Operators that make a tensor by repeating or counting."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import (
    checked_shape,
    index_input,
    moves,
    one_integer,
    positions_along,
)
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Broadcast, TensorType, normalize_axis
from relay_qext.quant.fixed_point import limits


@moves("FILL", inputs=2, data_input=1)
def fill(layer: Layer) -> Array:
    return _broadcast(_scalar(layer.inputs[1], "value"), layer.integers(0, "shape"))


@moves("ZEROS_LIKE")
def zeros_like(layer: Layer) -> Array:
    return np.full(layer.inputs[0].shape, _real_zero(layer))


@moves("BROADCAST_TO", inputs=2)
def broadcast_to(layer: Layer) -> Array:
    return _broadcast(layer.inputs[0], layer.integers(1, "shape"))


@moves("TILE", inputs=2)
def tile(layer: Layer) -> Array:
    data, multiples = layer.inputs[0], layer.integers(1, "multiples")
    if len(multiples) != data.ndim or min(multiples, default=0) < 0:
        raise ModelError(f"cannot repeat {list(data.shape)} by {multiples}")
    pairs = list(zip(multiples, data.shape, strict=True))
    shape = checked_shape([multiple * size for multiple, size in pairs], data.dtype)
    # Put an axis of size 1 in front of each axis, broadcast it to the multiple, and merge the two.
    spaced = data.reshape([extent for size in data.shape for extent in (1, size)])
    return np.broadcast_to(spaced, [extent for pair in pairs for extent in pair]).reshape(shape)


@converts("RANGE", types="int32 int64 float32", inputs=3, note="of constants")
def arithmetic_sequence(layer: Layer) -> Array:
    """Each element is the one before plus the step, so float errors add up."""
    start, limit, step = (_scalar(layer.constant(index, "bound or step"), "bound or step") for index in range(3))
    if not np.isfinite([start, limit, step]).all() or step == 0 or (limit < start if step > 0 else limit > start):
        raise ModelError(f"cannot count from {start} to {limit} in steps of {step}")
    if start.dtype.kind == "f":
        with np.errstate(over="ignore"):
            count = math.ceil(min(float((limit - start) / step), 2**63))
    else:
        count = -((int(start) - int(limit)) // int(step))  # ceil((limit - start) / step)
    steps = np.full(checked_shape([count], start.dtype), step, start.dtype)
    steps[:1] = start
    return np.cumsum(steps, dtype=start.dtype)


@moves("ONE_HOT", inputs=4, data_input=2)
def one_hot(layer: Layer) -> Array:
    indices, depth = index_input(layer, 0, "indices"), one_integer(layer, 1, "depth")
    on, off = _scalar(layer.inputs[2], "on value"), _scalar(layer.inputs[3], "off value")
    axis = normalize_axis(layer.options["axis"], indices.ndim + 1)
    shape = checked_shape((*indices.shape[:axis], depth, *indices.shape[axis:]), on.dtype)
    return np.where(np.expand_dims(indices, axis) == positions_along(axis, shape), on, off)


@moves("MATRIX_DIAG")
def matrix_diagonal(layer: Layer) -> Array:
    diagonal = layer.inputs[0]
    size = diagonal.shape[normalize_axis(-1, diagonal.ndim)]
    shape = checked_shape((*diagonal.shape, size), diagonal.dtype)
    return np.where(_on_diagonal(shape), diagonal[..., None], _real_zero(layer))


@moves("MATRIX_SET_DIAG", inputs=2)
def set_matrix_diagonal(layer: Layer) -> Array:
    data, diagonal = layer.inputs[:2]
    diagonal_shape = (*data.shape[:-2], min(data.shape[-2:], default=0))
    if data.ndim < 2 or TensorType.of(diagonal) != TensorType(diagonal_shape, data.dtype.name):
        raise ModelError(f"{TensorType.of(diagonal)} is no diagonal of {TensorType.of(data)}")
    by_row = np.pad(diagonal, [(0, 0)] * (data.ndim - 2) + [(0, data.shape[-2] - diagonal.shape[-1])])
    return np.where(_on_diagonal(data.shape), by_row[..., None], data)


def _real_zero(layer: Layer) -> Array:
    """What stands for 0 in the output, in the first input's type."""
    dtype, quantization = layer.inputs[0].dtype, layer.output.quantization
    if dtype.kind not in "iu" or quantization is None or not any(quantization.zero_points):
        return dtype.type(0)
    layer.note_runtime_fault("the runtime fills with raw zeros, whatever the zero point")
    return np.clip(quantization.zero_point, *limits(dtype)).astype(dtype)


def _on_diagonal(shape: tuple[int, ...]) -> Array:
    return positions_along(-2, shape) == positions_along(-1, shape)


def _scalar(value: Array, what: str) -> Array:
    if value.size != 1:
        raise ModelError(f"its {what} must be one number, got {TensorType.of(value)}")
    return value.reshape(())


def _broadcast(value: Array, sizes: list[int]) -> Array:
    shape = checked_shape(sizes, value.dtype)
    return value if shape == value.shape else Broadcast(shape)(value)
