"""Mathematical functions of one tensor."""

from collections.abc import Callable

import numpy as np

from relay_qext.frontend.converters.checks import checked
from relay_qext.frontend.converters.operands import is_quantized, quantizations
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


@converts("CEIL", "FLOOR", "ROUND", "COS", "SIN", "SQUARE", types="float32")
@converts("EXP", "LOG", "SQRT", "RSQRT", types=_SIGNED)
def function(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype == "float32":
        return _FLOAT[layer.name](data)
    source, output = quantizations(layer)
    if layer.name in ("SQRT", "RSQRT"):
        # SQRT tests the real value, and RSQRT the stored one.
        sign = int(np.sign(np.nan_to_num(source.scales[0]))) if layer.name == "SQRT" else 1
        steps = data.astype(np.int32) - source.zero_points[0]
        data = checked(layer, data, steps * sign >= 0, "the square root of a negative value")
    return _QUANTIZED[layer.name](source, output)(data)


@converts("ABS", types=f"{_SIGNED} int32")
def absolute(layer: Layer) -> Array:
    data = layer.inputs[0]
    if is_quantized(layer):
        return unary.Abs(*quantizations(layer))(data)
    return np.abs(data) if data.dtype == "float32" else np.maximum(data, -data)


@converts("NEG", types=f"{_SIGNED} int32 int64")
def negative(layer: Layer) -> Array:
    return -layer.inputs[0]


@converts("SIGN", types="float32 float64 int32")
def sign(layer: Layer) -> Array:
    data = layer.inputs[0]
    return np.where(data > 0, 1, np.where(data < 0, -1, np.where(data == 0, 0, data)))
