"""Activation functions."""

import numpy as np

from relay_qext.frontend.converters.operands import quantizations, same_typed
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, broadcast_shape
from relay_qext.op import activation
from relay_qext.op.arguments import require
from relay_qext.quant.float_functions import exponential_less_one, normal_distribution
from relay_qext.quant.output_stage import clamp_real
from relay_qext.quant.parameters import Quantization, power_of_two

_TYPES = "float32 int8 uint8 int16"


@converts("LOGISTIC", "TANH", types=_TYPES)
def sigmoid_or_tanh(layer: Layer) -> Array:
    data, is_tanh = layer.inputs[0], layer.name == "TANH"
    if data.dtype == "float32":
        return np.tanh(data) if is_tanh else 1 / (1 + np.exp(-data))
    source, output = quantizations(layer)
    if data.dtype == "int16" and power_of_two(output.scale) == -15:
        output = Quantization.of(2.0**-15, output.zero_point)  # the interpreter ignores so small a difference
    return (activation.Tanh if is_tanh else activation.Sigmoid)(source, output, rounding=layer.rounding)(data)


@converts("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", types=_TYPES)
def relu(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype == "float32":
        return np.maximum(0, data) if layer.name == "RELU" else clamp_real(data, layer.name)
    source, output = quantizations(layer)
    return activation.Relu(source, source if layer.rounding == "UNSCALED" else output, layer.name)(data)


@converts("LEAKY_RELU", types=_TYPES)
def leaky_relu(layer: Layer) -> Array:
    data, alpha = layer.inputs[0], float(layer.options["alpha"])
    if data.dtype == "float32":
        return np.where(data > 0, data, data * alpha)
    source, output = quantizations(layer)
    return activation.LeakyRelu(source, output, alpha, layer.rounding or "DOUBLE")(data)


@converts(
    "PRELU",
    types=_TYPES,
    inputs=2,
    note="an int16 alpha is refused, where the interpreter takes each byte for a value",
)
def prelu(layer: Layer) -> Array:
    data, alpha = layer.inputs[:2]
    require(
        broadcast_shape(data.shape, alpha.shape) == data.shape,
        f"alpha {list(alpha.shape)} must broadcast to the input's shape {list(data.shape)}",
    )
    if data.dtype == "float32":
        return np.where(data >= 0, data, np.multiply(*same_typed(layer, 0, 1)))
    return activation.Prelu(*quantizations(layer, 2))(data, alpha)


@converts("HARD_SWISH", types="float32 int8 uint8")
def hard_swish(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype == "float32":
        return data * np.clip(data + 3, 0, 6) / 6
    source, output = quantizations(layer)
    return activation.HardSwish(source, output, layer.rounding)(data)


@converts("ELU", types="float32 int8")
def elu(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype == "float32":
        return np.where(data < 0, exponential_less_one(data), data)
    source, output = quantizations(layer)
    return activation.Elu(source, output, rounding=layer.rounding)(data)


@converts("GELU", types=_TYPES)
def gelu(layer: Layer) -> Array:
    data, approximate = layer.inputs[0], bool(layer.options["approximate"])
    if data.dtype != "float32":
        source, output = quantizations(layer)
        return activation.Gelu(source, output, approximate)(data)
    if approximate:
        return data / (1 + np.exp(-2 * activation.gelu_tanh_argument(data)))  # (1 + tanh(u)) / 2 = sigmoid(2u)
    return data * normal_distribution(data)
