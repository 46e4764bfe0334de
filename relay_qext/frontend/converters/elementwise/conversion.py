"""Changes of type and quantization."""

from collections.abc import Callable
from functools import partial

import numpy as np

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.blockwise import dequantize_blocks
from relay_qext.frontend.converters.operands import in_blocks
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.frontend.table import converts
from relay_qext.graph import DTYPES, Array, Tensor, TensorType, is_constant
from relay_qext.graph.deferred import Deferred, computed
from relay_qext.graph.large import is_large
from relay_qext.op.arguments import require
from relay_qext.op.conversion import Quantize
from relay_qext.op.floats import FloatBits
from relay_qext.quant.bits import regroup_bytes
from relay_qext.quant.fixed_point import every_value, limits, round_ties_away
from relay_qext.quant.parameters import Quantization

# For each 4-bit type: the type that holds it, and its least and greatest values.
_NIBBLES = {"int4": ("int8", -8, 7), "uint4": ("uint8", 0, 15)}
_BITCAST_TYPES = "float32 int8 uint8 int16 uint16 int32 uint32 int64"


@converts(
    "QUANTIZE",
    types="float32 float16 int8 uint8 int16 int32",
    note="infinities and floats beyond 2^31 steps saturate, where the interpreter's conversion is undefined",
)
def quantize(layer: Layer) -> Array:
    data, output = layer.inputs[0], layer.output
    if data.dtype.kind != "f":
        return _requantize(layer)
    data = data.astype(np.float32)
    if layer.rounding in ("FLOAT16_RECIPROCAL", "ZERO_POINT_FIRST"):
        return _in_float_steps(layer, data)
    if layer.rounding:
        rounded = partial(Quantize, Quantization.of(*layer.quantized_output()), output.dtype)
        if layer.rounding != "FLOAT32_EVEN_IN_FLAT_BLOCKS":
            return rounded(layer.rounding)(data)
        return _in_flat_blocks(data, 8, rounded("FLOAT32_EVEN"), rounded("FLOAT"))
    if output.dtype in _NIBBLES:
        stored, low, high = _NIBBLES[output.dtype]
        return np.clip(op.quantize(data, *layer.quantized_output(), _channel_axis(output), stored), low, high)
    return op.quantize(data, *layer.quantized_output(), _channel_axis(output), output.dtype)


def _in_float_steps(layer: Layer, data: Array) -> Array:
    """Works out the count of steps in float32, so that only its rounding is left to the operator."""
    scale, zero_point = layer.quantized_output()
    reciprocal = 1 / np.float32(scale)
    if layer.rounding == "ZERO_POINT_FIRST":
        steps, zero_point = data * reciprocal + np.float32(zero_point), 0
    else:
        steps = data * np.float32(np.float16(reciprocal))
    return Quantize(Quantization.of(1.0, zero_point), layer.output.dtype, "FLOAT32_EVEN")(steps)


def _requantize(layer: Layer) -> Array:
    data, quantizations = layer.inputs[0], (*layer.quantized(0), *layer.quantized_output())

    def rounded(rounding: str | None) -> Callable[[Array], Array]:
        return lambda values: op.requantize(values, *quantizations, rounding=rounding, out_dtype=layer.output.dtype)

    if layer.rounding != "DOUBLE_UP_IN_FLAT_BLOCKS":
        return rounded(layer.rounding)(data)
    body, tail, values = rounded("DOUBLE_UP"), rounded("DOUBLE"), every_value(data.dtype)
    return tail(data) if np.array_equal(body(values), tail(values)) else _in_flat_blocks(data, 16, body, tail)


def _in_flat_blocks(data: Array, block: int, body: Callable[[Array], Array], tail: Callable[[Array], Array]) -> Array:
    """Without a remainder the data keeps its shape, so that the layer before can still absorb this one."""
    if data.size % block == 0:
        return body(data)
    return in_blocks(block, body, tail, data.reshape(data.size)).reshape(data.shape)


@converts(
    "DEQUANTIZE",
    types="int2 int4 uint4 int8 uint8 int16 float16",
    formats={0: "blockwise"},
    note="also blockwise",
    deferred_input=0,
)
def dequantize(layer: Layer) -> Array:
    """A large matrix of integers is deferred, since dense layers and lookups read the integers in its place."""
    data = layer.inputs[0]
    if is_constant(data) and data.ndim == 2 and data.dtype.kind != "f" and is_large(TensorType(data.shape, "float32")):
        type = _dequantize(layer, Tensor(TensorType.of(data))).type  # which checks the layer
        return Deferred(type, np.errstate(all="ignore")(lambda: _dequantize(layer, computed(data))))
    return _dequantize(layer, computed(data))


def _dequantize(layer: Layer, data: Array) -> Array:
    if blocks := layer.tensor(0).blocks:
        return dequantize_blocks(data, blocks)
    if data.dtype == "float16":
        return data.astype("float32")
    return op.dequantize(data, *layer.quantized(0), _channel_axis(layer.tensor(0)))


@converts("FAKE_QUANT", types="float32")
def fake_quantize(layer: Layer) -> Array:
    """Rounds to 2^bits levels. Their range is moved so that 0 is one of them."""
    low, high = np.float32(layer.options["min"]), np.float32(layer.options["max"])
    bits = layer.options["num_bits"]
    require(not layer.options["narrow_range"], "narrow_range is for weights, which are quantized before they are saved")
    require(1 <= bits <= 16, f"num_bits must be 1 to 16, got {bits}")
    last = np.float32(2**bits - 1)
    step = (high - low) / last
    require(0 < step < np.inf, f"min and max must be finite and in order, got {low} and {high}")
    zero_point = np.float32(round_ties_away(np.clip(-low / step, 0, last)))
    low, high = -zero_point * step, (last - zero_point) * step
    levels = round_ties_away((np.clip(layer.inputs[0], low, high) - low) * (1 / step), "int32")
    return levels.astype(np.float32) * step + low


@converts("CAST", types=f"{_BITCAST_TYPES} bool int2 int4 uint4 float16 float64", note="scales are ignored")
def cast(layer: Layer) -> Array:
    """Integers wrap. Floats truncate and saturate, and NaN becomes the greatest integer."""
    data, dtype = layer.inputs[0], layer.output.dtype
    if dtype not in DTYPES or dtype == "uint64":  # which the interpreter lacks too
        raise UnsupportedError(f"{dtype} output")
    if data.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return data.astype(dtype)
    data = data.astype(np.result_type(data.dtype, np.float32))
    low, high = limits(dtype)
    fits = data < float(high + 1)
    return np.where(fits, np.where(fits, np.maximum(data, float(low)), 0).astype(dtype), high)


@converts("BITCAST", types=_BITCAST_TYPES)
def bitcast(layer: Layer) -> Array:
    data, dtype = layer.inputs[0], layer.output.dtype
    if dtype not in _BITCAST_TYPES.split():
        raise UnsupportedError(f"{dtype} output")
    if (parts := np.dtype(dtype).itemsize // data.dtype.itemsize) > 1:
        require(data.shape[-1:] == (parts,), f"{dtype} needs a last axis of {parts}, got {list(data.shape)}")
    integers = FloatBits()(data) if data.dtype == "float32" else data
    return FloatBits()(regroup_bytes(integers, "int32")) if dtype == "float32" else regroup_bytes(integers, dtype)


def _channel_axis(tensor: TensorRecord) -> int:
    return tensor.quantization.axis if tensor.quantization else 0
