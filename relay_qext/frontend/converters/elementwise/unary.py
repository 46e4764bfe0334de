"""Mathematical functions of one tensor."""

from collections.abc import Callable

import numpy as np

from relay_qext.frontend.converters.operands import is_quantized, quantizations, through_float32
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op import unary
from relay_qext.quant.float_functions import round_ties_even

_SIGNED = "float32 int8 int16"
_QUANTIZED = {"EXP": unary.Exp, "LOG": unary.Log, "SQRT": unary.Sqrt, "RSQRT": unary.Rsqrt}
_FLOAT: dict[str, Callable[[Array], Array]] = {
    "CEIL": np.ceil,
    "COS": np.cos,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "ROUND": round_ties_even,
    "RSQRT": lambda data: 1 / np.sqrt(data),
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": lambda data: data * data,
}


@converts("CEIL", "COS", "SIN", "SQUARE", types="float32")
@converts("FLOOR", "ROUND", types="float32 float16")
@converts("EXP", "LOG", types=_SIGNED)
@converts("SQRT", "RSQRT", types=_SIGNED, note="a negative quantized value counts as 0")
@through_float32
def function(layer: Layer) -> Array:
    data = layer.inputs[0]
    return _FLOAT[layer.name](data) if data.dtype == "float32" else _QUANTIZED[layer.name](*quantizations(layer))(data)


@converts("ABS", types=f"{_SIGNED} int32")
def absolute(layer: Layer) -> Array:
    data = layer.inputs[0]
    if is_quantized(layer):
        return unary.Abs(*quantizations(layer))(data)
    return np.abs(data) if data.dtype == "float32" else np.maximum(data, -data)


@converts("NEG", types=f"{_SIGNED} int32 int64 float16")
@through_float32
def negative(layer: Layer) -> Array:
    return -layer.inputs[0]


@converts("SIGN", types="float32 float64 int32")
def sign(layer: Layer) -> Array:
    data = layer.inputs[0]
    return np.where(data > 0, 1, np.where(data < 0, -1, np.where(data == 0, 0, data)))
