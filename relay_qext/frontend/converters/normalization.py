"""Operators that normalize along the last axis."""

import numpy as np

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Reduce, normalize_axis
from relay_qext.op.arguments import QUANTIZED, check_dtype, read_quantization, require
from relay_qext.op.log_softmax import LogSoftmax
from relay_qext.op.normalization import L2Normalize, RowNormalization, Softmax, probability_quantization
from relay_qext.quant.parameters import Quantization

_FIXED_OUTPUT = "the output's declared quantization does not enter the result"


@converts("SOFTMAX", types="float32 int8 uint8 int16", note=_FIXED_OUTPUT)
def softmax(layer: Layer) -> Array:
    data = layer.inputs[0]
    dtype = layer.output.dtype
    beta = layer.options["beta"]
    if data.dtype == "float32":
        powers = softmax_powers(layer)
        return powers / np.sum(powers, -1, keepdims=True)
    check_dtype(dtype, QUANTIZED, "the output")
    if layer.rounding == "FLOAT32":  # which reads the output's scale, and its zero point unless it is uint8
        scale, zero_point = layer.quantized_output()
        output = Quantization.of(scale, 0 if dtype == "uint8" else zero_point)
        return Softmax(Quantization.of(*layer.quantized(0)), output, -1, float(beta), dtype, layer.rounding)(data)
    natural = probability_quantization(data.dtype.name, dtype)
    return Softmax(read_quantization(*layer.quantized(0)), natural, -1, float(beta), dtype, layer.rounding)(data)


@converts("LOG_SOFTMAX", types="float32 int8 uint8", note=_FIXED_OUTPUT)
def log_softmax(layer: Layer) -> Array:
    if layer.inputs[0].dtype != "float32":
        return _quantized(LogSoftmax, layer, rounding=layer.rounding)
    shifted = _minus_row_maximum(layer.inputs[0])
    return shifted - np.log(np.sum(np.exp(shifted), -1, keepdims=True))


@converts("L2_NORMALIZATION", types="float32 int8 uint8", note=_FIXED_OUTPUT)
def l2_normalization(layer: Layer) -> Array:
    data, activation = layer.inputs[0], layer.options["fused_activation_function"]
    require(activation == "NONE", f"it takes no fused activation, got {activation}")
    normalize_axis(-1, data.ndim)  # refuses a scalar
    if data.dtype != "float32":
        return _quantized(L2Normalize, layer)
    return data / np.maximum(1e-6, np.sqrt(np.sum(data * data, -1, keepdims=True)))


@converts("LOCAL_RESPONSE_NORMALIZATION", types="float32")
def local_response_normalization(layer: Layer) -> Array:
    data, options = layer.inputs[0], layer.options
    require(data.ndim == 4, f"the input must have rank 4, got {list(data.shape)}")
    require(options["radius"] >= 0, f"the radius must not be negative, got {options['radius']}")
    depth = data.shape[3]
    radius = min(options["radius"], depth)
    if radius < depth:
        layer.note_runtime_fault("the runtime leaves channel c + radius out of the window of channel c")
    squares = np.pad(data * data, [(0, 0)] * 3 + [(radius, radius)])
    windows = (squares[..., start : start + depth] for start in range(2 * radius + 1))
    energy: Array = sum(windows, np.float32(0))
    return data * np.power(options["bias"] + options["alpha"] * energy, -options["beta"])


def softmax_powers(layer: Layer) -> Array:
    """Of a float32 layer, before they are divided by their sum."""
    return np.exp(_minus_row_maximum(layer.inputs[0]) * layer.options["beta"])


def _minus_row_maximum(data: Array) -> Array:
    return data - Reduce("maximum", (normalize_axis(-1, data.ndim),))(data)


def _quantized(operator: type[RowNormalization], layer: Layer, **parameters: str | None) -> Array:
    data = layer.inputs[0]
    source, output = Quantization.of(*layer.quantized(0)), operator.natural_output(data.dtype.name)
    return operator(source, output, -1, **parameters)(data)
