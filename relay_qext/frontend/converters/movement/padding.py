"""Operators that surround or interleave a tensor's elements with others."""

from collections.abc import Sequence

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import (
    checked_shape,
    integer_pairs,
    moves,
    positions_along,
    slice_along,
)
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, TensorType, is_constant

Widths = Sequence[tuple[int, int]]


@moves("PAD", "PADV2", inputs=2, note="without a value, quantized tensors are padded with the output's zero point")
def pad(layer: Layer) -> Array:
    data = layer.inputs[0]
    fill = real_zero(layer) if layer.optional(2) is None else fill_value(layer, 2)
    return padded(data, integer_pairs(layer, 1, data.ndim, "paddings"), fill)


@moves("MIRROR_PAD", inputs=2)
def mirror_pad(layer: Layer) -> Array:
    data = layer.inputs[0]
    skipped = 1 if layer.options["mode"] == "REFLECT" else 0  # REFLECT does not repeat the edge
    widths = integer_pairs(layer, 1, data.ndim, "paddings")
    _padded_shape(data, widths)  # refuses a result that is too large
    for axis, (before, after) in enumerate(widths):
        extent = data.shape[axis]
        if before or after:
            if max(before, after) > extent - skipped:
                raise ModelError(f"cannot mirror {max(before, after)} elements of axis {axis}, which has {extent}")
            mirrored = slice_along(data, axis, slice(None, None, -1))
            end = extent - skipped
            front = slice_along(mirrored, axis, slice(end - before, end))
            back = slice_along(mirrored, axis, slice(skipped, skipped + after))
            data = np.concatenate([front, data, back], axis)
    return data


@moves("DILATE", inputs=3)
def dilate(layer: Layer) -> Array:
    return dilated(layer.inputs[0], layer.integers(1, "dilations"), fill_value(layer, 2))


def dilated(data: Array, factors: Sequence[int], fill: Array) -> Array:
    """Put `factor - 1` fill values after each element, and drop those after the last."""
    if len(factors) != data.ndim or min(factors, default=1) < 1:
        raise ModelError(f"{list(data.shape)} needs {data.ndim} positive dilations, got {list(factors)}")
    for axis, factor in enumerate(factors):
        shape = data.shape
        if factor > 1 and shape[axis] > 1:
            widths = [(0, factor - 1 if other == axis + 1 else 0) for other in range(data.ndim + 1)]
            spread = padded(np.expand_dims(data, axis + 1), widths, fill)
            spread = spread.reshape(*shape[:axis], shape[axis] * factor, *shape[axis + 1 :])
            data = slice_along(spread, axis, slice(1 - factor))
    return data


def real_zero(layer: Layer) -> Array:
    """The stored value that stands for 0 in the output: its zero point, if it is quantized."""
    quantization = layer.output.quantization
    dtype = layer.inputs[0].dtype
    if quantization is not None and dtype.name in ("int8", "uint8", "int16"):
        return np.array(quantization.zero_points[0]).astype(dtype)
    return np.zeros((), dtype)


def padded(data: Array, widths: Widths, fill: Array) -> Array:
    shape = _padded_shape(data, widths)
    if shape == data.shape:
        return data
    if data.size == 0:
        return np.broadcast_to(fill, shape)
    if is_constant(fill):
        return np.pad(data, widths, constant_values=fill)
    inside: Array = np.True_
    for axis, (before, after) in enumerate(widths):
        if before or after:
            positions = positions_along(axis, shape)
            inside = inside & (positions >= before) & (positions < shape[axis] - after)
    return np.where(inside, np.pad(data, widths), fill)


def _padded_shape(data: Array, widths: Widths) -> tuple[int, ...]:
    return checked_shape([size + sum(pair) for size, pair in zip(data.shape, widths, strict=True)], data.dtype)


def fill_value(layer: Layer, index: int) -> Array:
    fill, dtype = layer.inputs[index], layer.inputs[0].dtype
    if fill.size != 1 or fill.dtype != dtype:
        raise ModelError(f"it pads with one {dtype} value, got {TensorType.of(fill)}")
    return fill.reshape(())
