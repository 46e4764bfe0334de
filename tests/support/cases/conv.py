"""CONV_2D, DEPTHWISE_CONV_2D and TRANSPOSE_CONV. Keywords that a builder does not name go to `linear_layer`."""

import math

from tests.support.model_builder import Op, constant
from tests.support.random_tensors import linear_layer, operand, random_shape, random_tensor, sliding_window


def conv(
    rng,
    source,
    input_channels,
    output_channels,
    kernel=(3, 3),
    stride=(1, 1),
    padding="SAME",
    dilation=(1, 1),
    *,
    groups=1,
    depthwise=False,
    batch=None,
    size=None,
    **layer,
):
    """`size` is the input's height and width. Where `source` is a Tensor, its shape overrides the sizes given."""
    shape = (batch or int(rng.integers(1, 3)), *(size or random_shape(rng, 2, 11, 18)), input_channels)
    x = operand(rng, source, None, shape)
    batch, *size, input_channels = x.shape
    output_size, geometry = sliding_window(size, kernel, stride, padding, dilation)
    geometry.update(dilation_h_factor=dilation[0], dilation_w_factor=dilation[1])
    if depthwise:
        code, weight_shape, channel_axis = "DEPTHWISE_CONV_2D", (1, *kernel, output_channels), 3
        geometry["depth_multiplier"] = output_channels // input_channels
    else:
        code, weight_shape, channel_axis = "CONV_2D", (output_channels, *kernel, input_channels // groups), 0
    taps, output_shape = math.prod(weight_shape) // output_channels, (batch, *output_size, output_channels)
    layer.setdefault("per_channel", x.dtype != "uint8")
    weights, bias, y, options = linear_layer(rng, x, weight_shape, channel_axis, taps, output_shape, **layer)
    return Op(code, [x, weights, bias], y, {**options, **geometry})


def depthwise_conv(rng, *arguments, **keywords):
    return conv(rng, *arguments, depthwise=True, **keywords)


def transpose_conv(
    rng,
    dtype,
    input_channels,
    output_channels,
    kernel=(3, 3),
    stride=(2, 2),
    padding="SAME",
    *,
    batch=None,
    output_size=None,
    **layer,
):
    batch, output_size = batch or int(rng.integers(1, 3)), output_size or random_shape(rng, 2, 11, 18)
    size, geometry = sliding_window(output_size, kernel, stride, padding)
    x = random_tensor(rng, dtype, (batch, *size, input_channels))
    weight_shape, output_shape = (output_channels, *kernel, input_channels), (batch, *output_size, output_channels)
    taps = input_channels * max(1, math.prod(kernel) / math.prod(stride))
    layer.setdefault("per_channel", dtype != "uint8")
    weights, bias, y, options = linear_layer(rng, x, weight_shape, 0, taps, output_shape, **layer)
    inputs = [constant(output_shape), weights, x, *([bias] if bias else [])]
    return Op("TRANSPOSE_CONV", inputs, y, {**options, **geometry})


CASES = {
    "int8_3_to_17_stride2": lambda rng: conv(rng, "int8", 3, 17, stride=(2, 2), activation="RELU6"),
    "int8_17_to_1_valid_per_tensor": lambda rng: conv(rng, "int8", 17, 1, padding="VALID", per_channel=False),
    "int8_1_to_3_kernel2x5_stride1x3": lambda rng: conv(rng, "int8", 1, 3, (2, 5), (1, 3)),
    "int8_dilation2x3": lambda rng: conv(rng, "int8", 5, 8, dilation=(2, 3), activation="RELU"),
    "int8_groups3": lambda rng: conv(rng, "int8", 6, 9, groups=3),
    "int8_int4_weights": lambda rng: conv(rng, "int8", 3, 5, weight_dtype="int4"),
    "int8_pointwise_ties": lambda rng: conv(rng, "int8", 3, 17, (1, 1), ties=True),
    "uint8_3_to_17_stride2": lambda rng: conv(rng, "uint8", 3, 17, stride=(2, 2)),
    "uint8_groups2_dilation2_valid": lambda rng: conv(
        rng, "uint8", 4, 6, padding="VALID", dilation=(2, 2), groups=2, activation="RELU6"
    ),
    "int16_17_to_3": lambda rng: conv(rng, "int16", 17, 3),
    "int16_int32_bias_stride2_valid": lambda rng: conv(rng, "int16", 3, 8, (3, 3), (2, 2), "VALID", bias="int32"),
    "depthwise_int8_17_stride2": lambda rng: depthwise_conv(rng, "int8", 17, 17, stride=(2, 2), activation="RELU6"),
    "depthwise_int8_multiplier3_dilation2": lambda rng: depthwise_conv(rng, "int8", 3, 9, dilation=(2, 2)),
    "depthwise_int8_1_to_8_per_tensor": lambda rng: depthwise_conv(
        rng, "int8", 1, 8, (5, 2), padding="VALID", per_channel=False
    ),
    "depthwise_uint8_multiplier2": lambda rng: depthwise_conv(rng, "uint8", 3, 6, stride=(2, 1)),
    "depthwise_int16_multiplier2": lambda rng: depthwise_conv(rng, "int16", 5, 10, activation="RELU_N1_TO_1"),
    "transpose_int8_3_to_17": lambda rng: transpose_conv(rng, "int8", 3, 17),
    "transpose_int8_valid_no_bias": lambda rng: transpose_conv(rng, "int8", 17, 3, (4, 3), (3, 1), "VALID", bias=None),
    "transpose_int8_relu6": lambda rng: transpose_conv(rng, "int8", 4, 1, (4, 4), activation="RELU6"),
    "transpose_uint8": lambda rng: transpose_conv(rng, "uint8", 5, 3),
    "transpose_int16_valid": lambda rng: transpose_conv(rng, "int16", 3, 5, padding="VALID"),
}

REFUSED = {
    "uint8_per_channel": lambda rng: conv(rng, "uint8", 3, 4, per_channel=True),
    "no_bias": lambda rng: conv(rng, "int8", 3, 4, bias=None),
}
