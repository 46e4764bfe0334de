"""Convolutions: plain, depthwise, transposed and 3D. Keywords that a builder does not name go to `linear_layer`."""

import math

from tests.support.cases.dense import with_lowest_weights, with_variable_weights
from tests.support.model_builder import Op, Tensor, constant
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


def conv_3d(rng, kernel, stride, dilation, padding, transposed=False):
    large = random_shape(rng, 3, 7, 10)
    small, options = sliding_window(large, kernel, stride, padding, dilation)
    for axis, step, gap in zip("dhw", stride, dilation, strict=True):
        options.update({f"stride_{axis}": step, f"dilation_{axis}_factor": gap})
    options["fused_activation_function"] = "RELU"
    wide, narrow = Tensor("float32", (2, *large, 3)), Tensor("float32", (2, *small, 4))
    weights = constant(rng.normal(size=(*kernel, 3, 4)), "float32")
    bias = constant(rng.normal(size=3 if transposed else 4), "float32")
    if transposed:
        return Op("CONV_3D_TRANSPOSE", [constant(wide.shape), weights, narrow, bias], wide, options)
    return Op("CONV_3D", [wide, weights, bias], narrow, options)


def with_a_constant_channel(layer):
    """Its bias is beyond the reach of any sum."""
    layer.inputs[2].data[1] = 2**27
    return layer


def _labelled_uint8(layer):
    layer.inputs[1].dtype = "uint8"
    return layer


def _with_output_rows(layer, extra):
    layer.inputs[0].data[1] += extra
    return layer


_TRANSPOSED_GEOMETRIES = [((1, 2), (3, 2), "SAME"), ((5, 7), (1, 2), "SAME"), ((2, 5), (4, 3), "VALID")]
_VOLUME_GEOMETRIES = [((3, 2, 3), (2, 1, 3), (1, 1, 1), "SAME"), ((2, 3, 1), (1, 2, 2), (3, 2, 1), "VALID")]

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
    "uint8_40_to_33_constant_channel": lambda rng: with_a_constant_channel(conv(rng, "uint8", 40, 33, (2, 3))),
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
    "transpose_int8_geometries": lambda rng: [
        transpose_conv(rng, "int8", 3, 4, kernel, stride, padding) for kernel, stride, padding in _TRANSPOSED_GEOMETRIES
    ],
    "transpose_int16_int32_bias": lambda rng: transpose_conv(rng, "int16", 3, 5, bias="int32", ties=True),
    "transpose_float32": lambda rng: [
        transpose_conv(rng, "float32", 3, 4, *geometry, activation="RELU") for geometry in _TRANSPOSED_GEOMETRIES
    ],
    "transpose_dynamic_range": lambda rng: [
        transpose_conv(rng, "float32", 5, 4, (4, 3), batch=2, weight_dtype="int8"),
        transpose_conv(rng, "float32", 5, 4, padding="VALID", weight_dtype="int8", per_channel=False, bias=None),
    ],
    "weights_are_inputs": lambda rng: [
        with_variable_weights(layer)
        for layer in (conv(rng, "int8", 3, 4), transpose_conv(rng, "uint8", 3, 4), depthwise_conv(rng, "float32", 3, 6))
    ],
    "float32": lambda rng: [
        conv(rng, "float32", 3, 17, stride=(2, 1), activation="RELU6"),
        conv(rng, "float32", 6, 4, padding="VALID", dilation=(2, 3), groups=2),
        depthwise_conv(rng, "float32", 5, 10, (2, 5), activation="RELU_N1_TO_1"),
    ],
    "dynamic_range_symmetric": lambda rng: [
        _labelled_uint8(conv(rng, "float32", 5, 9, batch=2, weight_dtype="int8", per_channel=False)),
        conv(rng, "float32", 5, 8, weight_dtype="int4", per_channel=False, activation="RELU"),
    ],
    "dynamic_range_asymmetric": lambda rng: [
        conv(rng, "float32", 5, 9, stride=(2, 1), dilation=(1, 2), batch=2, weight_dtype="int8"),
        conv(rng, "float32", 6, 4, padding="VALID", groups=2, weight_dtype="int4"),
        depthwise_conv(rng, "float32", 5, 10, batch=2, weight_dtype="int8", activation="RELU6"),
    ],
    "dynamic_range_lowest_weights": lambda rng: [
        with_lowest_weights(conv(rng, "float32", 5, filters, weight_dtype="int8", per_channel=per_channel))
        for filters, per_channel in [(4, False), (5, True)]
    ],
    "empty_batch": lambda rng: [
        conv(rng, random_tensor(rng, dtype, (0, 5, 6, 4)), 4, 4, depthwise=depthwise)
        for dtype, depthwise in [("int8", False), ("uint8", True), ("float32", False)]
    ],
    "3d": lambda rng: [conv_3d(rng, *geometry) for geometry in _VOLUME_GEOMETRIES],
    "3d_transpose": lambda rng: [conv_3d(rng, *geometry, transposed=True) for geometry in _VOLUME_GEOMETRIES],
    "transpose_int16_valid": lambda rng: transpose_conv(rng, "int16", 3, 5, padding="VALID"),
}

REFUSED = {
    "transpose_wrong_output_shape": lambda rng: _with_output_rows(transpose_conv(rng, "int8", 3, 4), 4),
    "uint8_per_channel": lambda rng: conv(rng, "uint8", 3, 4, per_channel=True),
    "no_bias": lambda rng: conv(rng, "int8", 3, 4, bias=None),
}
