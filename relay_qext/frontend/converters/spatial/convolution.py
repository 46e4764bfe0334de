"""Convolutions: plain, depthwise and transposed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relay_qext import op
from relay_qext.frontend.converters.spatial.windows import (
    Sizes,
    convolution_padding,
    dilation_of,
    phases_of,
    sides_of,
    strides_of,
)
from relay_qext.frontend.converters.weights import (
    accumulator_of,
    applied_zero_point,
    bias_of,
    check_bias,
    check_integer_types,
    dynamic_range_weight,
    finish_float,
    note_lowest_weight,
    operand_quantization,
    requantization,
    row_quantizer,
    weight_quantization,
)
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Convolution, Pair, TensorType, take
from relay_qext.op.arguments import check_dtype, check_rank, read_pair, require
from relay_qext.op.dynamic import DynamicConv2D
from relay_qext.op.transposed import Phases
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import VECTOR_LOOPS, Multiplier, round_twice_up

_FEWEST_SPLIT_FILTERS = 16  # with fewer, a transposed convolution needs all its phases together to fill a vector
_TYPES = "float32 int8 uint8 int16"
_VARIANTS = "also dynamic-range and int4 weights; the bias may be left out, and uint8 may have a scale for each channel"


@converts("CONV_2D", types=_TYPES, inputs=2, note=_VARIANTS)
@converts(
    "DEPTHWISE_CONV_2D",
    types=_TYPES,
    inputs=2,
    note=f"{_VARIANTS}; dynamic-range weights with one scale, and int4 weights for int16, are computed as declared, "
    "where the interpreter reads past them",
)
def convolution(layer: Layer) -> Array:
    data, weight = _operands(layer, 0, rank=4)
    is_depthwise = layer.name == "DEPTHWISE_CONV_2D"
    channel_axis = 3 if is_depthwise else 0  # the weight's axis of output channels
    group_depth = 1 if is_depthwise else weight.shape[3]
    require(not is_depthwise or weight.shape[0] == 1, f"the weight {list(weight.shape)} must start with an axis of 1")
    groups = max(1, data.shape[3] // group_depth)
    strides = read_pair(strides_of(layer), "the stride")
    dilation = read_pair(dilation_of(layer), "the dilation")
    padding = convolution_padding(layer, data.shape, weight.shape[1:3])
    bias = bias_of(layer, 2)
    if is_depthwise and data.dtype == "int16" and layer.tensor(1).dtype == "int4":
        layer.note_runtime_fault("for int16 input, the runtime reads int4 weights as int8, and past their end")
    if data.dtype != "float32":
        convolve_integers = partial(
            op.conv2d,
            kernel_size=weight.shape[1:3],
            channels=weight.shape[channel_axis],
            strides=strides,
            padding=sides_of(padding),
            dilation=dilation,
            groups=groups,
            data_layout="NHWC",
            kernel_layout="IHWO" if is_depthwise else "OHWI",
            compressed=layer.tensor(1).is_packed,
        )
        return _quantized(layer, convolve_integers, 0, channel_axis, bias)
    require(
        data.shape[3] == groups * group_depth, f"the weight {list(weight.shape)} does not fit input {list(data.shape)}"
    )
    if weight.dtype == "float32":
        sums = _convolve(data, np.swapaxes(weight, 0, channel_axis), strides, dilation, padding)
        return finish_float(layer, sums, bias)
    weight, scales = dynamic_range_weight(layer, channel_axis)
    # The reference has a symmetric kernel only for a plain convolution whose scales are all the same.
    asymmetric = is_depthwise or groups > 1 or len(set(scales)) > 1
    if not asymmetric and weight.shape[0] % 4:
        note_lowest_weight(layer, weight)
    if is_depthwise and len(scales) < weight.shape[3]:
        layer.note_runtime_fault("the runtime reads a scale for each channel, past the only one that the weights have")
    quantizer = row_quantizer(layer, asymmetric)
    convolve = DynamicConv2D(scales, quantizer, strides, dilation, padding, asymmetric and not is_depthwise)
    return finish_float(layer, convolve(data, np.swapaxes(weight, 0, channel_axis)), bias)


@converts("TRANSPOSE_CONV", types=_TYPES, inputs=3, data_input=2, note="also dynamic-range; a constant output shape")
def transposed_convolution(layer: Layer) -> Array:
    data, weight = _operands(layer, 2, rank=4)
    bias = bias_of(layer, 3)
    require(data.shape[3] == weight.shape[3], f"the weight {list(weight.shape)} does not fit input {list(data.shape)}")
    phases = phases_of(layer, data, weight.shape[1:3], weight.shape[0])
    if data.dtype != "float32":
        # How far the uncropped result reaches past the end of the output. It is negative if it falls short.
        surplus = [(axis.extent - 1) * axis.stride + axis.taps - axis.skipped - axis.length for axis in phases.axes]
        convolve_integers = partial(
            op.conv2d_transpose,
            strides=strides_of(layer),
            padding=[axis.skipped for axis in phases.axes] + [max(0, size) for size in surplus],
            channels=weight.shape[0],
            kernel_size=weight.shape[1:3],
            data_layout="NHWC",
            kernel_layout="OHWI",
            output_padding=[max(0, -size) for size in surplus],
        )
        return _quantized(layer, convolve_integers, 2, 0, bias)
    if weight.dtype == "float32":
        return _transposed_floats(layer, data, weight, bias, phases)
    weight, scales = dynamic_range_weight(layer, 0)
    scales = tuple(phases.tiled(np.broadcast_to(scales, weight.shape[0])).tolist())
    convolve = DynamicConv2D(scales, row_quantizer(layer, True), (1, 1), (1, 1), phases.padding, True)
    return finish_float(layer, phases.interleave(convolve(data, phases.filters(weight))), bias)


def _transposed_floats(layer: Layer, data: Array, weight: Array, bias: Array, phases: Phases) -> Array:
    """The bias and the activation come before the phases are interleaved, where the convolution can apply them."""

    def convolve(filters: Array, padding: tuple[Pair, ...], bias: Array = bias) -> Array:
        return finish_float(layer, _convolve(data, filters, (1, 1), (1, 1), padding), bias)

    if phases.can_be_split and weight.shape[0] >= _FEWEST_SPLIT_FILTERS:
        return phases.one_by_one(phases.filters(weight), convolve)
    check_bias(bias, weight.shape[0])
    return phases.interleave(
        convolve(phases.filters(weight), phases.padding, None if bias is None else phases.tiled(bias))
    )


@converts("CONV_3D", types="float32", inputs=2)
def convolution_3d(layer: Layer) -> Array:
    data, weight = _operands(layer, 0, rank=5)
    padding = convolution_padding(layer, data.shape, weight.shape[:3])
    sums = _convolve_3d(data, np.moveaxis(weight, 4, 0), strides_of(layer, 3), dilation_of(layer, 3), padding)
    return finish_float(layer, sums, bias_of(layer, 2))


@converts("CONV_3D_TRANSPOSE", types="float32", inputs=3, data_input=2, note="a constant output shape")
def transposed_convolution_3d(layer: Layer) -> Array:
    data, weight = _operands(layer, 2, rank=5)
    phases = phases_of(layer, data, weight.shape[:3], weight.shape[3])
    sums = _convolve_3d(data, phases.filters(np.moveaxis(weight, 3, 0)), (1, 1, 1), (1, 1, 1), phases.padding)
    return finish_float(layer, phases.interleave(sums), bias_of(layer, 3))


def _operands(layer: Layer, data_index: int, rank: int) -> tuple[Array, Array]:
    data, weight = layer.inputs[data_index], layer.inputs[1]
    for value, what in (data, "the input"), (weight, "the weight"):
        check_rank(TensorType.of(value), rank, what)
        batch_may_be_empty = value is data and layer.name.endswith("CONV_2D")
        sizes = value.shape[1:] if batch_may_be_empty else value.shape
        require(min(sizes) > 0, f"{what} {list(value.shape)} is empty")
    return data, weight


def _quantization(layer: Layer, data_index: int, channel_axis: int) -> tuple[Any, Any, Any, Any]:
    scale, zero_point = weight_quantization(layer, channel_axis)
    if layer.inputs[1].dtype != "uint8":
        zero_point = applied_zero_point(layer, zero_point)
    return operand_quantization(layer.quantized(data_index), (scale, zero_point))


def _quantized(layer: Layer, convolve: Callable[..., Array], data_index: int, channel_axis: int, bias: Array) -> Array:
    """Call a convolution of `qext.op`. A rounding that differs between elements is applied to its sums."""
    data = layer.inputs[data_index]
    convolve = partial(convolve, data, layer.inputs[1], *_quantization(layer, data_index, channel_axis), bias=bias)
    check_integer_types(layer, data, bias)
    keywords = requantization(layer, accumulator_of(layer, data, bias))
    if in_vector_loop := VECTOR_LOOPS.get(keywords["rounding"]):
        sums = convolve(accumulator="int32")
        rounds_up = in_vector_loop(sums.shape)
        if rounds_up.any() and not rounds_up.all():
            return _requantize_by_position(layer, sums, data_index, rounds_up)
        keywords["rounding"] = "DOUBLE_UP" if rounds_up.any() else "DOUBLE"
    return convolve(activation=layer.activation, **keywords)


def _requantize_by_position(layer: Layer, sums: Array, data_index: int, rounds_up: Array) -> Array:
    output = Quantization.of(*layer.quantized_output())
    require(not output.per_channel, "the output takes one scale")
    with np.errstate(all="ignore"):
        multipliers = layer.quantized(data_index)[0] * np.asarray(layer.quantized(1)[0]) / output.scale
    stage = OutputStage.of(layer.output.dtype, output, layer.activation)
    return stage(round_twice_up(sums, Multiplier.of(multipliers), rounds_up))


def _convolve(data: Array, filters: Array, strides: Pair, dilation: Pair, padding: tuple[Pair, ...]) -> Array:
    return Convolution(strides, dilation)(np.pad(data, [(0, 0), *padding, (0, 0)]), filters)


def _convolve_3d(data: Array, filters: Array, strides: Sizes, dilation: Sizes, padding: tuple[Pair, ...]) -> Array:
    """Convolve NDHWC data with ODHWI filters, in two dimensions: the planes under a window are joined as channels."""
    check_dtype(filters.dtype.name, ("float32",), "the weight")
    require(data.shape[4] == filters.shape[4], f"the weight takes {filters.shape[4]} channels, got {data.shape[4]}")
    padded = np.pad(data, [(0, 0), *padding, (0, 0)])
    taps = filters.shape[1]
    starts = np.arange(0, padded.shape[1] - (taps - 1) * dilation[0], strides[0])
    planes = np.moveaxis(take(padded, starts[:, None] + dilation[0] * np.arange(taps), 1), 2, 4)
    images = planes.reshape(data.shape[0] * len(starts), *padded.shape[2:4], taps * data.shape[4])
    flat_filters = np.moveaxis(filters, 1, 3).reshape(filters.shape[0], *filters.shape[2:4], -1)
    sums = Convolution((strides[1], strides[2]), (dilation[1], dilation[2]))(images, flat_filters)
    return sums.reshape(data.shape[0], len(starts), *sums.shape[1:])
