"""MediaPipe's custom operators. Their options are the bytes of the interpreter's own C structures."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.converters.spatial.convolution import transposed_convolution
from relay_qext.frontend.converters.spatial.windows import Sizes, padding_of, pool_size_of, strides_of
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.limits import check_limit
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType, take
from relay_qext.op.arguments import check_dtype, check_rank, require

_PADDINGS = {1: "SAME", 2: "VALID"}
_CONVOLUTION_FIELDS = ("padding", "stride_w", "stride_h")
_POOL_FIELDS = (*_CONVOLUTION_FIELDS, "filter_width", "filter_height", "activation")
_MOST_TAPS = 1024
_POOL_NOTE = (
    "the stride equals the window; a position is a float32 that counts along the window's rows, as in MediaPipe's own "
    "kernels, where XNNPACK stores the bits of an integer"
)


@converts("Convolution2DTransposeBias", custom=True, types="float32", inputs=3)
def transposed_convolution_with_bias(layer: Layer) -> Array:
    """A TRANSPOSE_CONV to the declared shape. If the input has been resized, each pixel more adds one stride."""
    data, weight, bias = layer.inputs[:3]
    layer = _as_builtin(layer, "TRANSPOSE_CONV", _CONVOLUTION_FIELDS)
    check_dtype(weight.dtype.name, ("float32",), "the weight")
    declared_input, declared_output = layer.tensor(0).shape, layer.output.shape
    ranks = [len(declared_input), weight.ndim, len(declared_output)]
    require({data.ndim, *ranks} == {4}, f"its input, weight and output must have rank 4, got {ranks}")
    height, width = (
        declared_output[axis] + stride * (data.shape[axis] - declared_input[axis])
        for axis, stride in enumerate(strides_of(layer), 1)
    )
    shape = np.array([data.shape[0], height, width, weight.shape[0]])
    shape_tensor = replace(layer.output, shape=(4,), dtype=shape.dtype.name, data=shape)
    record = replace(layer.record, inputs=(shape_tensor, *map(layer.tensor, (1, 0, 2))))
    return transposed_convolution(replace(layer, record=record, inputs=(shape, weight, data, bias)))


@converts("MaxPoolingWithArgmax2D", custom=True, types="float32", note=_POOL_NOTE)
def max_pool_with_positions(layer: Layer) -> Array:
    """Of equal elements, the first down the columns wins, as in XNNPACK. The padding repeats the edge."""
    data = layer.inputs[0]
    layer, window = _as_pool(layer)
    for axis, (before, after) in enumerate(padding_of(layer, data.shape, window), 1):
        if before or after:
            data = take(data, np.arange(-before, data.shape[axis] + after).clip(0, data.shape[axis] - 1), axis)
    height, width = (extent // size for extent, size in zip(data.shape[1:3], window, strict=True))
    numbers = _tap_numbers(window) + np.float32(0.1)  # MediaPipe's margin for the truncation that reads them
    shape = (data.shape[0], height, width, data.shape[3])
    best: Array = np.float32(-np.inf)
    position: Array = numbers[0, 0]
    for column, row in np.ndindex(*window[::-1]):
        value = data[:, row : height * window[0] : window[0], column : width * window[1] : window[1]].reshape(shape)
        wins = value > best
        best, position = np.where(wins, value, best), np.where(wins, numbers[row, column], position)
    return best, position


@converts("MaxUnpooling2D", custom=True, types="float32", inputs=2, note=_POOL_NOTE)
def max_unpool(layer: Layer) -> Array:
    """Each element becomes a window of zeros, with the element at its position."""
    data, positions = layer.inputs[:2]
    layer, window = _as_pool(layer)
    require(positions.shape == data.shape, f"positions {list(positions.shape)} do not fit {list(data.shape)}")
    batch, height, width, channels = data.shape
    shape = checked_shape((batch, height * window[0], width * window[1], channels), data.dtype)
    check_dtype(positions.dtype.name, ("float32",), "the positions")
    numbers = _tap_numbers(window)[:, None, :, None]
    spread = (batch * height, 1, width, 1, channels)
    return np.where(np.floor(positions).reshape(spread) == numbers, data.reshape(spread), 0).reshape(shape)


def _as_builtin(layer: Layer, name: str, fields: tuple[str, ...]) -> Layer:
    """The layer under a builtin operator's name, with the leading int32 fields of its structure as options."""
    content, size = layer.raw_options, 4 * len(fields)
    require(len(content) >= size, f"its options must have {size} bytes or more, got {len(content)}")
    options: dict[str, Any] = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", content), strict=True))
    require(options["padding"] in _PADDINGS, f"its padding must be 1 (SAME) or 2 (VALID), got {options['padding']}")
    options |= {"padding": _PADDINGS[options["padding"]], "fused_activation_function": "NONE"}
    return replace(layer, record=replace(layer.record, name=name, is_custom=False, options=options))


def _as_pool(layer: Layer) -> tuple[Layer, Sizes]:
    check_rank(TensorType.of(layer.inputs[0]), 4, "the input")
    layer = _as_builtin(layer, "MAX_POOL_2D", _POOL_FIELDS)
    window = pool_size_of(layer)
    check_limit("its window", window[0] * window[1], "elements", _MOST_TAPS)
    if strides_of(layer) != window:
        raise UnsupportedError(f"a stride {list(strides_of(layer))} that differs from the window {list(window)}")
    if layer.options["activation"]:
        raise UnsupportedError("a fused activation")
    return layer, window


def _tap_numbers(window: Sizes) -> Array:
    """The number by which a tensor of positions names each element of a window."""
    return np.arange(window[0] * window[1], dtype=np.float32).reshape(window)
