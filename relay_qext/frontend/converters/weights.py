"""What the layers with weights share: their arguments when quantized, and their bias and activation in float."""

from typing import Any

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.declared import LOWEST_WEIGHT
from relay_qext.frontend.layer import Layer, ScaleAndZeroPoint
from relay_qext.graph import Array, is_constant
from relay_qext.graph.deferred import computed
from relay_qext.op.arguments import check_dtype, require
from relay_qext.quant.dynamic import ROW_QUANTIZERS
from relay_qext.quant.output_stage import activate

# How each reference kernel rescales, by kernel and accumulator.
ROUNDINGS = {
    ("FULLY_CONNECTED", "int32"): "FLOAT",
    ("FULLY_CONNECTED", "int64"): "FLOAT",
    ("FULLY_CONNECTED with int16 weights", "int64"): "WIDE",
    ("FULLY_CONNECTED with shuffled weights", "int32"): "DOUBLE",
    ("FULLY_CONNECTED with sparse weights", "int32"): "DOUBLE",
    ("CONV_2D", "int32"): "DOUBLE",
    ("CONV_2D", "int64"): "WIDE",
    ("DEPTHWISE_CONV_2D", "int32"): "DOUBLE",
    ("DEPTHWISE_CONV_2D", "int64"): "WIDE",
    ("TRANSPOSE_CONV", "int32"): "DOUBLE",
    ("TRANSPOSE_CONV", "int64"): "WIDE",
    ("BATCH_MATMUL", "int32"): "DOUBLE",
    ("BATCH_MATMUL", "int64"): "WIDE",
}


def weight_quantization(layer: Layer, channel_axis: int) -> ScaleAndZeroPoint:
    """The scale and zero point of the weight, which is the second input of all these operators."""
    scale, zero_point = layer.quantized(1)
    quantization = layer.tensor(1).quantization
    if quantization and np.ndim(scale) and quantization.axis != channel_axis:
        # The reference reads the scales by output channel whatever axis they name, and some files rely on that.
        require(
            len(scale) == layer.inputs[1].shape[channel_axis],
            f"the weight's scales must lie along axis {channel_axis}, got axis {quantization.axis}",
        )
    return scale, zero_point


def operand_quantization(data: ScaleAndZeroPoint, weight: ScaleAndZeroPoint) -> tuple[Any, Any, Any, Any]:
    """In the order of `qext.op`: both zero points, then both scales."""
    return data[1], weight[1], data[0], weight[0]


def check_integer_types(layer: Layer, data: Array, bias: Array) -> None:
    """Refuse mixtures of types that have no kernel. The interpreter accepts some, and then misreads their bytes."""
    source = data.dtype.name
    weights = ["uint8"] if source == "uint8" else ["int8"]
    outputs = [source]
    if layer.name == "FULLY_CONNECTED" and source == "int16":
        weights.append("int16")
    if layer.name == "FULLY_CONNECTED" and source == "uint8":
        outputs.append("int16")
    if layer.inputs[1].dtype.name not in weights:
        raise UnsupportedError(f"{layer.tensor(1).dtype} weights for {source} input")
    if layer.output.dtype not in outputs:
        raise UnsupportedError(f"{layer.output.dtype} output from {source} input")
    if bias is not None and bias.dtype == "int64" and source != "int16":
        raise UnsupportedError(f"an int64 bias for {source} input")


def accumulator_of(layer: Layer, data: Array, bias: Array) -> str:
    """The type of the sums. For int16 data it is the bias's type, which an option gives if there is no bias."""
    bias_dtype = layer.options["quantized_bias_type"] if bias is None else bias.dtype
    return "int64" if data.dtype == "int16" and bias_dtype != "int32" else "int32"


def requantization(layer: Layer, accumulator: str, kernel: str = "") -> dict[str, Any]:
    """The keywords of `qext.op` for the output. `kernel` is a key of ROUNDINGS; by default, the operator's name."""
    scale, zero_point = layer.quantized_output()
    return {
        "output_scale": scale,
        "output_zero_point": zero_point,
        "out_dtype": layer.output.dtype,
        "accumulator": accumulator,
        "rounding": layer.rounding or ROUNDINGS[kernel or layer.name, accumulator],
    }


def bias_of(layer: Layer, index: int) -> Array:
    bias = layer.optional(index)
    return None if bias is None else bias.reshape(bias.size)


def dynamic_range_weight(layer: Layer, channel_axis: int) -> tuple[Array, tuple[float, ...]]:
    """The weight and its scales. Old files declare the signed bytes as uint8, with a zero point that means nothing."""
    weight = layer.inputs[1]
    if weight.dtype not in ("int8", "uint8"):
        raise UnsupportedError(f"float32 input with {weight.dtype} weights")
    signed = weight if weight.dtype == "int8" else computed(weight).astype(np.int8)
    return signed, tuple(np.ravel(weight_quantization(layer, channel_axis)[0]).tolist())


def row_quantizer(layer: Layer, asymmetric: bool) -> str:
    """How a dynamic-range layer quantizes its input: as the arithmetic says, or else as the reference kernel does."""
    if layer.rounding in ROW_QUANTIZERS:
        return str(layer.rounding)
    return "ASYMMETRIC" if asymmetric else "SYMMETRIC"


def note_lowest_weight(layer: Layer, weight: Array) -> None:
    """Dynamic-range weights that are computed may hold -128. `convert_as_declared` looks at constant ones."""
    if not is_constant(weight):
        layer.note_runtime_fault(LOWEST_WEIGHT)


def applied_zero_point(layer: Layer, zero_point: Any) -> Any:
    """The zero point of weights whose kernel takes it for 0."""
    if not np.any(zero_point):
        return 0
    layer.note_runtime_fault("the runtime ignores the zero point of these weights")
    return zero_point


def finish_float(layer: Layer, sums: Array, bias: Array = None) -> Array:
    """Add the bias, and apply the fused activation."""
    return activate(with_bias(sums, bias), layer.activation)


def with_bias(sums: Array, bias: Array) -> Array:
    """Add the bias, if there is one, along the last axis."""
    check_bias(bias, sums.shape[-1])
    return sums if bias is None else sums + bias


def check_bias(bias: Array, channels: int) -> None:
    """For a layer with float results."""
    if bias is not None:
        check_dtype(bias.dtype.name, ("float32",), "bias")
        require(bias.size == channels, f"bias must have shape [{channels}], got {list(bias.shape)}")
