"""Reductions over sliding windows of any rank, and the padding that comes before them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.movement.moving import checked_shape, moves, slice_along
from relay_qext.frontend.converters.movement.padding import dilated, fill_value, padded
from relay_qext.frontend.converters.stablehlo.combining import body_function, check_stored_values, combine
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.arguments import require

_TYPES = "bool int8 uint8 int16 int32 int64 float32 float64"
_MOST_TAPS_IN_ORDER = 32
_NOTE = f"a window of more than {_MOST_TAPS_IN_ORDER} elements is combined pairwise, so NaN may win or lose elsewhere"
_FUNCTIONS = {
    "ADD": "add",
    "MUL": "multiply",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "ALL": "logical_and",
    "ANY": "logical_or",
}


@moves("STABLEHLO_PAD", inputs=2)
def pad(layer: Layer) -> Array:
    options, fill = layer.options, fill_value(layer, 1)
    data = dilated(layer.inputs[0], [amount + 1 for amount in options["interior_padding"]], fill)
    return _pad_or_crop(data, options["edge_padding_low"], options["edge_padding_high"], fill)


@converts("STABLEHLO_REDUCE_WINDOW", types=_TYPES, inputs=2, note=_NOTE)
def stablehlo_reduce_window(layer: Layer) -> Array:
    """The initial value also fills the padding and the holes of the base dilation."""
    data, options, initial = layer.inputs[0], layer.options, fill_value(layer, 1)
    ones = (1,) * data.ndim
    padding = options["padding"] or (0, 0) * data.ndim
    data = dilated(data, options["base_dilations"] or ones, initial)
    data = _pad_or_crop(data, padding[::2], padding[1::2], initial)
    function = body_function(layer, "body_subgraph_index")
    if function in ("keep", "replace"):
        raise UnsupportedError("a body without an operator")
    geometry = options["window_dimensions"], options["window_strides"] or ones, options["window_dilations"] or ones
    return _reduce(layer, function, data, geometry)


@converts("REDUCE_WINDOW", types=_TYPES, inputs=5, note=_NOTE)
def reduce_window(layer: Layer) -> Array:
    name = layer.options["reduce_function"]
    require(name in _FUNCTIONS, f"its function is {name}")
    geometry = [layer.integers(index, what) for index, what in enumerate(("window", "strides", "dilations"), 2)]
    return _reduce(layer, _FUNCTIONS[name], layer.inputs[0], geometry)


@dataclass(frozen=True)
class _Axis:
    extent: int
    taps: int
    stride: int
    dilation: int

    @property
    def outputs(self) -> int:
        return max(0, (self.extent - (self.taps - 1) * self.dilation - 1) // self.stride + 1)

    def under(self, tap: int) -> slice:
        """The element that each window has under one tap."""
        first = tap * self.dilation
        return slice(first, first + (self.outputs - 1) * self.stride + 1, self.stride)


def _reduce(layer: Layer, function: str, data: Array, geometry: Sequence[Sequence[int]]) -> Array:
    """`geometry` is the window's size, strides and dilations. A small window is combined in the interpreter's order."""
    check_stored_values(layer, function, 0, 1)
    require(
        all(len(sizes) == data.ndim and min(sizes, default=1) > 0 for sizes in geometry),
        f"its window, strides and dilations must each be {data.ndim} positive sizes, got {list(map(list, geometry))}",
    )
    axes = [_Axis(*sizes) for sizes in zip(data.shape, *geometry, strict=True)]
    shape = tuple(axis.outputs for axis in axes)
    if not math.prod(shape):
        return np.zeros(shape, data.dtype)
    result = fill_value(layer, 1)
    if math.prod(axis.taps for axis in axes) <= _MOST_TAPS_IN_ORDER:
        for slices in product(*([axis.under(tap) for tap in range(axis.taps)] for axis in axes)):
            result = combine(function, result, data[slices])
        return result
    for number, axis in enumerate(axes):
        data = _reduce_by_doubling(function, data, number, axis)
    return combine(function, result, data)


def _reduce_by_doubling(function: str, data: Array, number: int, axis: _Axis) -> Array:
    """Reduce along one axis in log(taps) steps, which keeps a cumulative sum from taking quadratic time.

    After step k, `data` holds the result for the 2^k taps from each position on. A window is one such run for each set
    bit of its size.
    """
    result, covered = None, 0
    for bit in range(axis.taps.bit_length()):
        if bit:
            distance = axis.dilation << (bit - 1)
            earlier, later = (slice_along(data, number, part) for part in (np.s_[:-distance], np.s_[distance:]))
            data = combine(function, earlier, later)
        if axis.taps >> bit & 1:
            run = slice_along(data, number, axis.under(covered))
            result = run if result is None else combine(function, result, run)
            covered += 1 << bit
    return result


def _pad_or_crop(data: Array, before: Sequence[int], after: Sequence[int], fill: Array) -> Array:
    """A negative amount removes elements."""
    require(len(before) == len(after) == data.ndim, f"{list(data.shape)} needs padding before and after each axis")
    amounts = list(zip(data.shape, before, after, strict=True))
    shape = checked_shape([max(0, sum(sizes)) for sizes in amounts], data.dtype)
    kept = data[tuple(slice(max(0, -low), max(0, extent + min(0, high))) for extent, low, high in amounts)]
    if not kept.size:
        return np.broadcast_to(fill, shape)
    return padded(kept, [(max(0, low), max(0, high)) for _, low, high in amounts], fill)
