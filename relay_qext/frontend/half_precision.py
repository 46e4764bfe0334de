"""Layers of float16. Their inputs are widened, their converter sees a float32 layer, and its result is rounded.

For one arithmetic step that is the float16 result itself, and it is how the runtime computes most functions. Those
that it rounds otherwise have a rule of their own here. Operators that only move elements need nothing.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from relay_qext.frontend.converters.normalization import softmax_powers
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.graph import Array
from relay_qext.quant.float_functions import normal_distribution
from relay_qext.quant.output_stage import activate

# The reference kernels run the first group. The default interpreter also runs the second, through XNNPACK.
_IN_REFERENCE = (
    "ADD MUL MAXIMUM MINIMUM ATAN2 EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL "
    "NEG FLOOR ROUND SIN COS LOGISTIC TANH GELU SOFTMAX"
)
_IN_XNNPACK = (
    "SUB DIV SQUARED_DIFFERENCE ABS CEIL SQUARE SQRT RSQRT EXP LOG RELU RELU6 RELU_N1_TO_1 LEAKY_RELU PRELU ELU "
    "HARD_SWISH SUM MEAN REDUCE_MAX REDUCE_MIN AVERAGE_POOL_2D "
    "FULLY_CONNECTED BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D"
)
WIDENED_OPERATORS = frozenset(f"{_IN_REFERENCE} {_IN_XNNPACK}".split())


def is_half_precision(layer: Layer) -> bool:
    """Whether a layer is converted here. One with quantized weights is left to its own converter."""
    tensors = layer.record.inputs
    if layer.record.builtin not in WIDENED_OPERATORS or not tensors or not tensors[0] or not layer.record.outputs:
        return False
    is_plain = all(tensor.dtype in ("float16", "float32", "int32", "int64") for tensor in tensors if tensor)
    return tensors[0].dtype == "float16" and is_plain


def through_float32(layer: Layer, convert: Callable[[Layer], Array]) -> Array:
    """`convert` takes the float32 layer, and gives a sequence of results."""
    record = layer.record
    widened = replace(
        layer,
        record=replace(record, inputs=tuple(map(_widen, record.inputs)), outputs=tuple(map(_widen, record.outputs))),
        inputs=tuple(x.astype("float32") if x is not None and x.dtype == "float16" else x for x in layer.inputs),
    )
    (result,) = convert(widened)  # even where a rule replaces the result, since it checks the layer
    if layer.name in _OWN_ROUNDINGS:
        result = _OWN_ROUNDINGS[layer.name](widened, result)
    return result.astype("float16") if layer.output.dtype == "float16" else result


def _widen(tensor: TensorRecord | None) -> Array:
    return replace(tensor, dtype="float32") if tensor and tensor.dtype == "float16" else tensor


def _half(value: Array) -> Array:
    """The nearest float16, as a float32."""
    return (np.float32(value) if isinstance(value, float) else value).astype("float16").astype("float32")


def _softmax(layer: Layer, _: Array) -> Array:
    """The powers are stored as float16, and their sum is not."""
    powers = softmax_powers(layer)
    return _half(powers) / np.sum(powers, -1, keepdims=True)


def _gelu(layer: Layer, _: Array) -> Array:
    """Every step is rounded."""
    x = layer.inputs[0]
    if layer.options["approximate"]:
        cubic = _half(x + _half(_half(0.044715) * _half(_half(x * x) * x)))
        factor = 1 + _half(np.tanh(_half(_half(math.sqrt(2 / math.pi)) * cubic)))
    else:  # erfc(u) = 2 * normal_distribution(-u * sqrt(2))
        factor = 2 * normal_distribution(_half(x * _half(math.sqrt(0.5))) * math.sqrt(2))
    return _half(0.5 * x) * _half(factor)


def _saturated(layer: Layer, result: Array) -> Array:
    """The clamp of the fused activation keeps the result finite."""
    return activate(result, None, "float16")


# From the float32 layer and its converter's result, to the value that is rounded last.
_OWN_ROUNDINGS = {"SOFTMAX": _softmax, "GELU": _gelu, "ADD": _saturated, "MUL": _saturated}
