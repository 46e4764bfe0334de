"""Fully connected layers and convolutions."""

from typing import Any

import numpy as np

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.windows import padding_of, strides_of
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array, TensorType
from relay_qext.op.arguments import check_rank, read_pair, require

# How each reference kernel rescales, by operator and accumulator.
ROUNDINGS = {
    ("FULLY_CONNECTED", "int32"): "FLOAT",
    ("FULLY_CONNECTED", "int64"): "FLOAT",
    ("CONV_2D", "int32"): "DOUBLE",
    ("CONV_2D", "int64"): "WIDE",
    ("DEPTHWISE_CONV_2D", "int32"): "DOUBLE",
    ("DEPTHWISE_CONV_2D", "int64"): "WIDE",
}


@converts("FULLY_CONNECTED", types="int8 uint8 int16", inputs=2)
def fully_connected(layer: Layer) -> Array:
    data, weight = layer.inputs[:2]
    if layer.options["weights_format"] != "DEFAULT":
        raise UnsupportedError("shuffled weights")
    if layer.options["fused_activation_function"] not in ("NONE", layer.activation):
        raise UnsupportedError(f"fused {layer.options['fused_activation_function']}")
    check_rank(TensorType.of(weight), 2, "the weight")
    units, depth = weight.shape
    require(depth and data.size % depth == 0, f"input {list(data.shape)} does not divide into rows of {depth}")
    rows = data if layer.options["keep_num_dims"] else data.reshape(data.size // depth, depth)
    scale, zero_point = layer.quantized(1)
    keywords = _requantization(layer) | ({"rounding": "WIDE"} if weight.dtype == "int16" else {})
    return op.dense(
        rows, weight, *_operand_quantization(layer, scale, 0 if np.ndim(scale) else zero_point), units, **keywords
    )


@converts("CONV_2D", "DEPTHWISE_CONV_2D", types="int8 uint8 int16", inputs=2)
def convolution(layer: Layer) -> Array:
    data, weight = layer.inputs[:2]
    check_rank(TensorType.of(data), 4, "the input")
    check_rank(TensorType.of(weight), 4, "the weight")
    is_depthwise = layer.name == "DEPTHWISE_CONV_2D"
    dilation = read_pair((layer.options["dilation_h_factor"], layer.options["dilation_w_factor"]), "the dilation")
    scale, zero_point = layer.quantized(1)
    return op.conv2d(
        data,
        weight,
        *_operand_quantization(layer, scale, zero_point if weight.dtype == "uint8" else 0),
        strides=strides_of(layer),
        padding=padding_of(layer, data.shape[1:3], weight.shape[1:3], dilation),
        dilation=dilation,
        groups=max(1, data.shape[3] if is_depthwise else data.shape[3] // max(weight.shape[3], 1)),
        data_layout="NHWC",
        kernel_layout="IHWO" if is_depthwise else "OHWI",
        **_requantization(layer),
    )


def _operand_quantization(layer: Layer, weight_scale: Any, weight_zero_point: Any) -> tuple[Any, Any, Any, Any]:
    scale, zero_point = layer.quantized(0)
    return zero_point, weight_zero_point, scale, weight_scale


def _requantization(layer: Layer) -> dict[str, Any]:
    bias = layer.optional(2)
    is_wide = layer.inputs[0].dtype == "int16" and (bias is None or bias.dtype == "int64")
    accumulator = "int64" if is_wide else "int32"
    scale, zero_point = layer.quantized_output()
    return {
        "bias": None if bias is None else bias.reshape(-1),
        "output_scale": scale,
        "output_zero_point": zero_point,
        "out_dtype": layer.output.dtype,
        "activation": layer.activation,
        "accumulator": accumulator,
        "rounding": ROUNDINGS[layer.name, accumulator],
    }
