"""Operators that change only a tensor's shape, or that read it. Shapes are constants, so their arithmetic folds."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import checked_shape, moves, one_integer
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Tensor, TensorType, broadcast_shape, normalize_axis


@moves(
    "RESHAPE",
    note="if only the input's first axis is a multiple of the file's, and the shape no longer fits, its first axis"
    " grows likewise; the interpreter refuses such a batch",
)
def reshape(layer: Layer) -> Array:
    data, given = layer.inputs[0], layer.optional(1)
    if given is not None and given.ndim == 1 and given.dtype == "int32":
        shape = layer.integers(1, "shape")
    else:  # old files keep the shape in the options, and write a scalar's as [0]
        shape = [] if layer.options["new_shape"] == (0,) else list(layer.options["new_shape"])
    shape = _with_new_batch(shape, layer.tensor(0).shape, data.shape)
    # A placeholder's reshape resolves -1, and gives our own error for a misfit even if the data is a constant.
    resolved = Tensor(TensorType.of(data)).reshape(shape).shape
    return data.reshape(checked_shape(resolved, data.dtype))


@moves("SQUEEZE")
def squeeze(layer: Layer) -> Array:
    data = layer.inputs[0]
    axes = {normalize_axis(axis, data.ndim) for axis in layer.options["squeeze_dims"]}
    if any(data.shape[axis] != 1 for axis in axes):
        raise ModelError(f"the axes {sorted(axes)} of {list(data.shape)} must have size 1")
    if not axes:
        return data.reshape([size for size in data.shape if size != 1])
    return data.reshape([size for axis, size in enumerate(data.shape) if axis not in axes])


@moves("EXPAND_DIMS", inputs=2)
def expand_dimensions(layer: Layer) -> Array:
    data = layer.inputs[0]
    axis = normalize_axis(one_integer(layer, 1, "axis"), data.ndim + 1)
    return data.reshape(checked_shape((*data.shape[:axis], 1, *data.shape[axis:]), data.dtype))


@moves("SHAPE")
def shape_of(layer: Layer) -> Array:
    return np.array(layer.inputs[0].shape, np.int64 if layer.output.dtype == "int64" else np.int32)


@moves("RANK")
def rank(layer: Layer) -> Array:
    return np.int32(layer.inputs[0].ndim)


@converts("BROADCAST_ARGS", types="int32 int64", inputs=2)
def broadcast_arguments(layer: Layer) -> Array:
    shapes = [checked_shape(layer.integers(index, "shape"), bool) for index in range(2)]
    return np.array(broadcast_shape(*shapes), layer.inputs[0].dtype)


def _with_new_batch(shape: list[int], saved: tuple[int, ...], actual: tuple[int, ...]) -> list[int]:
    """Scale the first axis of `shape` as the input's batch has changed, from its `saved` shape to its `actual` one.

    Batch items lie one after another in memory, so this reshapes each of them as the file intended.
    """
    fitted_before = shape and min(shape) > 0 and math.prod(shape) == math.prod(saved)
    if fitted_before and saved and actual and saved[1:] == actual[1:] and shape[0] * actual[0] % saved[0] == 0:
        return [shape[0] * actual[0] // saved[0], *shape[1:]]
    return shape
