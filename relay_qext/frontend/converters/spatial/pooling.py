"""Pooling."""

from functools import partial

import numpy as np

from relay_qext import op
from relay_qext.frontend.converters.spatial.windows import padding_of, pool_size_of, sides_of, strides_of
from relay_qext.frontend.converters.weights import finish_float
from relay_qext.frontend.layer import Layer, ScaleAndZeroPoint
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Convolution, Pair, TensorType, WindowMaximum
from relay_qext.op.arguments import check_rank, read_pair, require
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization

_OVERSIZED = "a VALID filter larger than the input is refused, unless the file declares the output empty"


@converts("MAX_POOL_2D", types="float32 int8 uint8 int16", note=f"never rescales; {_OVERSIZED}")
def max_pool(layer: Layer) -> Array:
    data = layer.inputs[0]
    size, strides, padding = _window(layer)
    if data.dtype == "float32":
        padded = np.pad(data, [(0, 0), *padding, (0, 0)], constant_values=np.finfo(np.float32).min)
        return finish_float(layer, WindowMaximum(size, strides, (1, 1))(padded))
    quantization = _quantization(layer)  # of both input and output, since the interpreter never rescales
    pool = partial(op.max_pool2d, data, *quantization, *quantization, size, strides, sides_of(padding))
    if layer.rounding == "FLOAT32_EVEN":  # of the activation's bounds, since nothing else is rounded
        stage = partial(OutputStage.of, data.dtype.name, Quantization.of(*quantization), layer.activation)
        if stage(ties_to_even=True) != stage():
            return stage(ties_to_even=True).clamp(pool())
    return pool(activation=layer.activation)


@converts("AVERAGE_POOL_2D", types="float32 int8 uint8 int16", note=f"never rescales; {_OVERSIZED}")
def average_pool(layer: Layer) -> Array:
    data = layer.inputs[0]
    size, strides, padding = _window(layer)
    if data.dtype == "float32":
        return finish_float(layer, _window_means(data, size, strides, padding))
    quantization = _quantization(layer)  # of both input and output, since the interpreter never rescales
    return op.avg_pool2d(
        data,
        *quantization,
        *quantization,
        size,
        strides,
        sides_of(padding),
        count_include_pad=False,
        activation=layer.activation,
    )


@converts("L2_POOL_2D", types="float32", note=_OVERSIZED)
def l2_pool(layer: Layer) -> Array:
    data = layer.inputs[0]
    return finish_float(layer, np.sqrt(_window_means(data * data, *_window(layer))))


def _quantization(layer: Layer) -> ScaleAndZeroPoint:
    """The output's quantization. Only a fused activation needs it, so integers without one can be pooled too."""
    has_scale = layer.output.quantization and not np.isnan(layer.output.quantization.scales).any()
    return layer.quantized_output() if has_scale or layer.activation else (1.0, 0)


def _window(layer: Layer) -> tuple[Pair, Pair, tuple[Pair, ...]]:
    """The window's size, strides and padding."""
    data = TensorType.of(layer.inputs[0])
    size = read_pair(pool_size_of(layer), "the filter size")
    check_rank(data, 4, "the input")
    padding = padding_of(layer, data.shape, size)
    fits = all(taps <= extent + sum(sides) for taps, extent, sides in zip(size, data.shape[1:3], padding, strict=True))
    require(fits or 0 in layer.output.shape, f"the filter {list(size)} is larger than the input {list(data.shape)}")
    return size, read_pair(strides_of(layer), "the stride"), padding


def _window_means(data: Array, size: Pair, strides: Pair, padding: tuple[Pair, ...]) -> Array:
    """The mean of each window, not counting the padding."""

    def sums(image: Array) -> Array:
        padded = np.pad(image, [(0, 0), *padding, (0, 0)])
        return Convolution(strides, (1, 1))(padded, np.ones((image.shape[3], *size, 1), np.float32))

    return sums(data) / sums(np.ones((1, *data.shape[1:3], 1), np.float32))
