"""Reductions over whole axes, and running sums."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from relay_qext.frontend.converters.movement.moving import slice_along
from relay_qext.frontend.converters.operands import in_blocks, quantizations, requantized_total
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Reduce, normalize_axis
from relay_qext.op.arguments import QUANTIZED, centred, check_dtype, require
from relay_qext.op.reduction import Mean, Product, Reduction, Sum
from relay_qext.op.sorting import TopK
from relay_qext.quant.fixed_point import divide_truncating

_NUMBERS = "float32 int8 uint8 int16 int32 int64"
_UNSCALED = "8 and 16-bit data without a scale is refused, where the interpreter gives zeros"


@converts("MEAN", types=_NUMBERS, inputs=2, note=_UNSCALED)
def mean(layer: Layer) -> Array:
    data, axes, keep = _operands(layer)
    if data.dtype in QUANTIZED:
        if layer.rounding != "DOUBLE_UP_IN_WIDE_CHANNEL_BLOCKS":
            return _quantized(partial(Mean, rounding=layer.rounding), layer)
        source, output = quantizations(layer)
        rounded = partial(Mean, source, output, axes, keep)
        return in_blocks(16, rounded("DOUBLE_UP"), rounded("DOUBLE"), data)
    count = math.prod(data.shape[axis] for axis in axes)
    if data.dtype == "float32":
        return np.sum(data, axes, keepdims=keep) / np.float32(count)
    return divide_truncating(np.sum(data, axes, np.int64, keepdims=keep), max(count, 1)).astype(data.dtype)


@converts("SUM", types=_NUMBERS, inputs=2, note=f"{_UNSCALED}; so is bool, for which there is REDUCE_ANY")
def total(layer: Layer) -> Array:
    data, axes, keep = _operands(layer)
    if data.dtype in QUANTIZED:
        return _quantized(partial(Sum, rounding=layer.rounding), layer)
    return np.sum(data, axes, data.dtype, keepdims=keep)


@converts(
    "REDUCE_PROD",
    types=_NUMBERS,
    inputs=2,
    note="bool is refused, for which there is REDUCE_ALL",
)
def product(layer: Layer) -> Array:
    data, axes, keep = _operands(layer)
    if data.dtype in QUANTIZED and layer.tensor(0).quantization:
        return _quantized(Product, layer)
    return np.prod(data, axes, data.dtype, keepdims=keep)


@converts("REDUCE_MAX", "REDUCE_MIN", types=f"{_NUMBERS} bool", inputs=2, note="the output's scale is not applied")
@converts("REDUCE_ANY", "REDUCE_ALL", types="bool", inputs=2)
def extreme(layer: Layer) -> Array:
    data, axes, keep = _operands(layer)
    function = "maximum" if layer.name in ("REDUCE_MAX", "REDUCE_ANY") else "minimum"
    result = Reduce(function, axes)(_ordered(data)).astype(data.dtype) if axes else data
    return result.reshape([size for axis, size in enumerate(result.shape) if keep or axis not in axes])


@converts("ARG_MAX", "ARG_MIN", types="float32 int8 uint8 int16 int32 bool", inputs=2)
def position_of_extreme(layer: Layer) -> Array:
    """The least index that holds the extreme value. NaN loses to every number."""
    data, dtype = _ordered(layer.inputs[0]), layer.output.dtype
    check_dtype(dtype, ("int32", "int64"), "the output")
    axis = _only_axis(layer)
    length = data.shape[axis]
    require(length, f"axis {axis} of {list(data.shape)} is empty")
    if layer.name == "ARG_MAX" and data.dtype.kind != "f" and math.prod(data.shape[axis:]) == length:
        positions = TopK(1)(data.reshape(data.shape[: axis + 1]))
        return positions.reshape(data.shape[:axis] + data.shape[axis + 1 :]).astype(dtype)
    if layer.name == "ARG_MAX":
        wins = data >= Reduce("maximum", (axis,))(data)
    else:
        wins = data <= Reduce("minimum", (axis,))(data)
    indices = np.arange(length, dtype=np.int32).reshape(length, *[1] * (data.ndim - 1 - axis))
    if data.dtype.kind != "f":
        return np.min(np.where(wins, indices, np.int32(length)), axis).astype(dtype)
    # A reduction starts from the last finite float, so nothing wins among NaNs and infinities beyond that. The first
    # of those infinities then ranks next, and index 0 last.
    losers = np.where(data >= -np.inf, indices + length, np.int32(2 * length))
    return (np.min(np.where(wins, indices, losers), axis) % length).astype(dtype)


@converts("CUMSUM", types="float32 int8 int32 int64", inputs=2, note="only TFLite Micro runs int8")
def running_sum(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype != "int8":
        return _prefix_sums(layer, data)
    result = requantized_total(layer, _prefix_sums(layer, centred(data, quantizations(layer)[0])))
    if data.shape[_only_axis(layer)] > 32:
        layer.note_runtime_fault("the runtime's sum overflows at 4096 steps of the input")
    return result


def _prefix_sums(layer: Layer, sums: Array) -> Array:
    """A parallel prefix sum: step k adds to each element the one 2^k places before it."""
    axis = _only_axis(layer)
    length = sums.shape[axis]

    def delayed(values: Array, steps: int) -> Array:
        """Shift along the axis, in the direction of summing, and fill with zeros."""
        widths = [(0, 0)] * values.ndim
        if layer.options["reverse"]:
            kept = slice(steps, None)
            widths[axis] = (0, steps)
        else:
            kept = slice(-steps)
            widths[axis] = (steps, 0)
        return np.pad(slice_along(values, axis, kept), widths)

    if layer.options["exclusive"]:
        sums = delayed(sums, 1) if length > 1 else np.zeros(sums.shape, sums.dtype)
    for power in range(max(length - 1, 0).bit_length()):
        sums = sums + delayed(sums, 1 << power)
    return sums


def _operands(layer: Layer) -> tuple[Array, tuple[int, ...], bool]:
    """The data, the axes to reduce, and whether to keep them with size 1. For a scalar the file's axes are ignored."""
    data, named = layer.inputs[0], layer.integers(1, "axis")
    axes = sorted({normalize_axis(axis, data.ndim) for axis in named if data.ndim})
    return data, tuple(axes), bool(layer.options["keep_dims"])


def _quantized(operator: Callable[..., Reduction], layer: Layer) -> Array:
    data, axes, keep = _operands(layer)
    source, output = quantizations(layer)
    if not data.size:
        layer.note_runtime_fault("for no elements, the runtime leaves a raw 0 or nothing, whatever the quantization")
    return operator(source, output, axes, keep)(data)


def _only_axis(layer: Layer) -> int:
    axes = layer.integers(1, "axis")
    require(len(axes) == 1, f"it takes one axis, got {axes}")
    return normalize_axis(axes[0], layer.inputs[0].ndim)


def _ordered(data: Array) -> Array:
    """Truth values as integers, which have a maximum and a minimum."""
    return data.astype(np.uint8) if data.dtype == bool else data
