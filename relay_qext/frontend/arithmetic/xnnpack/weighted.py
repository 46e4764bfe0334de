"""Layers with weights. XNNPACK takes most of those with 8 bits and constant weights, and rounds them all alike.

Of the rest, the optimized kernels multiply matrices with ruy, which rounds DOUBLE_UP. Those that rescale by themselves
round so only in their vector loops, and DOUBLE in the remainder. BATCH_MATMUL, grouped convolutions and int16 with
64-bit sums have only the reference kernel.
"""

import math

import numpy as np

from relay_qext.frontend.arithmetic.table import Rule
from relay_qext.frontend.arithmetic.xnnpack.delegation import is_stored, takes_bytes
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord

_DELEGATED = "FLOAT32_EVEN"


def _convolution(layer: Layer) -> str | None:
    data, weight = layer.tensor(0), layer.tensor(1)
    is_grouped = data.shape[-1:] != weight.shape[-1:]
    if _takes_operands(layer, data, channel_axis=0) and _takes_bias(layer, 2, is_optional=False):
        # XNNPACK runs a 1x1 convolution as a dense layer, whose rows each have their own dynamic range.
        window = *weight.shape[1:3], layer.options["stride_h"], layer.options["stride_w"]
        is_dense = window == (1, 1, 1, 1) and not is_grouped and math.prod(weight.shape) > 1
        return "FLOAT32_EVEN_BY_PIXEL" if is_dense and data.dtype == "float32" else _DELEGATED
    return "DOUBLE_UP" if _has_optimized_kernel(layer, data, bias_index=2) and not is_grouped else None


def _depthwise_convolution(layer: Layer) -> str | None:
    data, weight, multiplier = layer.tensor(0), layer.tensor(1), layer.options["depth_multiplier"]
    takes_shape = data.dtype != "float32" and multiplier > 0 and math.prod(weight.shape[3:]) % multiplier == 0
    if takes_shape and _takes_operands(layer, data, channel_axis=3) and _takes_bias(layer, 2, is_optional=False):
        return _DELEGATED
    return "DOUBLE_UP_IN_CHANNEL_BLOCKS" if data.dtype == "int8" else None


def _transposed_convolution(layer: Layer) -> str | None:
    data = layer.tensor(2)
    if _takes_operands(layer, data, channel_axis=0) and _takes_bias(layer, 3) and _takes_transposed_window(layer):
        return _DELEGATED
    if not _has_optimized_kernel(layer, data, bias_index=3):
        return None
    return "DOUBLE_UP_IN_FLAT_BLOCKS" if data.dtype == "uint8" else "DOUBLE_UP_IN_CHANNEL_BLOCKS"


def _fully_connected(layer: Layer) -> str | None:
    data, weight = layer.tensor(0), layer.tensor(1)
    if weight.blocks:
        takes_blocks = not weight.blocks.has_block_shape and math.prod(weight.blocks.block_shape) % 32 == 0
        takes_types = (data.dtype, weight.dtype) == ("float32", "int4")
        return _DELEGATED if takes_blocks and takes_types and is_stored(weight) and _takes_bias(layer, 2) else None
    if weight.is_sparse or layer.options["weights_format"] != "DEFAULT":
        return None
    # Packed weights must fill whole bytes in each row, and those of two bits need a scale for each row.
    fills_bytes = math.prod(weight.shape[1:]) % {"int4": 2, "int2": 4}.get(weight.dtype, 1) == 0
    has_scales = weight.dtype != "int2" or (np.size(layer.quantized(1)[0]),) == weight.shape[:1]
    has_offset = data.dtype == weight.dtype == "int8" and np.any(layer.quantized(1)[1])
    takes_weight = fills_bytes and has_scales and not has_offset
    if takes_weight and _takes_operands(layer, data, 0, ("int8", "int4", "int2")) and _takes_bias(layer, 2):
        return _DELEGATED
    return "DOUBLE_UP" if _has_optimized_kernel(layer, data, bias_index=2) else None


def _batch_matmul(layer: Layer) -> str | None:
    """Its second matrix need not be constant."""
    left, right = layer.tensor(0), layer.tensor(1)
    if right.dtype != "int8" or right.quantization is None or any(right.quantization.zero_points):
        return None
    if left.dtype == "float32":
        column_axis = len(right.shape) - (2 if layer.options["adj_y"] else 1)
        return _DELEGATED if _has_scales_along(right, column_axis) else None
    return _DELEGATED if takes_bytes(left, layer.output) and not right.quantization.per_channel else None


def weighted_fault(layer: Layer) -> str | None:
    """Both faults concern dynamic-range weights that the file does not store."""
    if layer.record.builtin not in ("BATCH_MATMUL", "CONV_2D"):
        return None
    data, weight = layer.tensor(0), layer.tensor(1)
    if (data.dtype, weight.dtype) != ("float32", "int8") or is_stored(weight):
        return None
    if layer.name == "BATCH_MATMUL":
        return "the runtime packs dynamic-range weights before it has their values" if _batch_matmul(layer) else None
    has_channel_scales = weight.quantization is not None and weight.quantization.per_channel
    return "the runtime keeps the sums of the first weights that it sees" if has_channel_scales else None


def _takes_operands(
    layer: Layer, data: TensorRecord, channel_axis: int, signed_weights: tuple[str, ...] = ("int8",)
) -> bool:
    """Whether the delegate takes the data, the weight, the output and the fused activation."""
    weight = layer.tensor(1)
    if not _is_static(layer, weight) or layer.options["fused_activation_function"] not in ("NONE", layer.activation):
        return False
    if data.dtype == "uint8":
        return takes_bytes(data, weight, layer.output)
    takes_data = data.dtype == "float32" or takes_bytes(data, layer.output)
    return takes_data and weight.dtype in signed_weights and _has_scales_along(weight, channel_axis)


def _takes_bias(layer: Layer, index: int, is_optional: bool = True) -> bool:
    if layer.optional(index) is None:
        return is_optional
    bias = layer.tensor(index)
    takes_shape = len(bias.shape) == 1 or layer.name == "FULLY_CONNECTED"
    takes_integers = bias.dtype == "int32" and _has_scales_along(bias, 0) and not _declared_axis(bias)
    return _is_static(layer, bias) and takes_shape and (bias.dtype == "float32" or takes_integers)


def _takes_transposed_window(layer: Layer) -> bool:
    """With SAME padding the kernel must cover the stride, and without padding the output must cover the kernel."""
    if not is_stored(layer.tensor(0)):
        return False
    kernel, size = layer.tensor(1).shape[1:3], layer.integers(0, "output shape")[1:3]
    strides = layer.options["stride_h"], layer.options["stride_w"]
    pairs = (
        zip(kernel, strides, strict=False) if layer.options["padding"] == "SAME" else zip(size, kernel, strict=False)
    )
    return all(outer >= inner for outer, inner in pairs)


def _has_optimized_kernel(layer: Layer, data: TensorRecord, bias_index: int) -> bool:
    """int16 has one only for 32-bit sums of 8-bit weights, without zero points."""
    if data.dtype != "int16":
        return data.dtype in ("int8", "uint8")
    weight, bias = layer.tensor(1), layer.optional(bias_index)
    bias_dtype = layer.options["quantized_bias_type"] if bias is None else bias.dtype
    # Where the file names no type, a dense layer sums in 32 bits, and a convolution in 64.
    has_short_sums = bias_dtype != "int64" if layer.name == "FULLY_CONNECTED" else bias_dtype == "int32"
    quantizations = [tensor.quantization for tensor in (data, weight, layer.output)]
    has_offset = any(quantization and any(quantization.zero_points) for quantization in quantizations)
    return has_short_sums and weight.dtype != "int16" and not has_offset


def _has_scales_along(tensor: TensorRecord, axis: int) -> bool:
    """Whether there is one scale, or one for each index of the axis. All must be positive, normal floats."""
    quantization = tensor.quantization
    if quantization is None or (quantization.per_channel and quantization.axis != axis):
        return False
    return all(np.finfo(np.float32).tiny <= scale < math.inf for scale in quantization.scales)


def _declared_axis(tensor: TensorRecord) -> int:
    return tensor.quantization.axis if tensor.quantization else 0


def _is_static(layer: Layer, tensor: TensorRecord) -> bool:
    """Whether the file holds the values. The delegate expands sparse ones by itself, but folds nothing else."""
    operators = (operator for subgraph in layer.context.model.subgraphs for operator in subgraph.operators)
    return is_stored(tensor) or any(tensor in each.outputs for each in operators if each.builtin == "DENSIFY")


WEIGHTED: dict[str, Rule] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise_convolution,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}
