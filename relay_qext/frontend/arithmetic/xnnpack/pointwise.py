"""Layers without weights. XNNPACK takes those of 8 bits whose ratios of scales fit its multipliers.

The optimized kernels run the rest. Those that have no rule here round as the reference does.
"""

import math

import numpy as np

from relay_qext.frontend.arithmetic.table import Rule
from relay_qext.frontend.arithmetic.xnnpack.delegation import has_stored_integers, is_stored, scale_of, takes_bytes
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.graph import broadcast_shape
from relay_qext.quant.parameters import power_of_two

_BYTES = ("int8", "uint8")
_MOST_REDUCED_AXES = 6
_CHAINED = ("ADD", "SUB", "MUL", "QUANTIZE", "LEAKY_RELU", "LOGISTIC", "TANH", "ELU")
_SIDES = ("height", "width")


def pointwise_fault(layer: Layer) -> str | None:
    is_pool = layer.record.builtin in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
    if is_pool and any(0 in output.shape[1:3] for output in layer.record.outputs):
        return "the runtime gives a pool one window where the filter is larger than the input"
    return None


def _sum_of_two(layer: Layer) -> str | None:
    if _takes_data(layer, inputs=2) and all(2**-10 <= _ratio(layer, index) < 2**8 for index in range(2)):
        return "SHARED_SHIFT"
    tensors = layer.tensor(0), layer.tensor(1), layer.output
    if layer.name != "ADD" or not all(map(_has_one_scale, tensors)):
        return None
    lhs, rhs = layer.inputs[:2]
    may_shift = lhs.dtype == "int16" and layer.options["pot_scale_int16"]
    if may_shift and all(power_of_two(float(scale_of(tensor))) is not None for tensor in tensors):
        return None
    has_vector_loop = lhs.dtype in _BYTES or lhs.size == rhs.size == math.prod(broadcast_shape(lhs.shape, rhs.shape))
    return "SHIFT_DOWN_IN_BLOCKS" if has_vector_loop else None


def _product(layer: Layer) -> str | None:
    if not _takes_data(layer, inputs=2):
        return None
    ratio = scale_of(layer.tensor(0)) * scale_of(layer.tensor(1)) / scale_of(layer.output)
    if not 2**-16 <= ratio < 2**8:
        return None
    is_square = layer.tensor(0) is layer.tensor(1)
    return "SAMPLED_SQUARE" if is_square and not _joins_a_table(layer) else "FLOAT32_EVEN"


def _joins_a_table(layer: Layer) -> bool:
    """Whether the layer alone reads a function of one 8-bit tensor.

    XNNPACK makes one table of such a chain, and does so before it would rewrite x * x as a square.
    """
    operand = layer.tensor(0)
    graph = next(graph for graph in layer.context.model.subgraphs if operand in graph.tensors)
    if operand in graph.outputs or sum(operand in operator.inputs for operator in graph.operators) > 1:
        return False
    source = next((operator for operator in graph.operators if operand in operator.outputs), None)
    if source is None or source.builtin not in _CHAINED:
        return False
    varying = [
        tensor for tensor in source.inputs if tensor and not (is_stored(tensor) and math.prod(tensor.shape) == 1)
    ]
    return len(varying) == 1 and takes_bytes(*varying, operand)


def _quantize(layer: Layer) -> str | None:
    source, output = layer.tensor(0), layer.output
    if not _has_one_scale(output):
        return None
    if source.dtype == "float32" and takes_bytes(output):
        return "FLOAT32_EVEN"
    if source.dtype == "float16" and takes_bytes(output):
        if output.dtype == "uint8":
            return "ZERO_POINT_FIRST"
        return "FLOAT16_RECIPROCAL" if scale_of(output) * np.finfo(np.float16).max >= 1 else None
    if source.dtype in ("float32", "float16"):
        return "FLOAT32_EVEN_IN_FLAT_BLOCKS" if output.dtype in (*_BYTES, "int16") else None
    if _takes_data(layer) and 2**-8 <= _ratio(layer) <= 2**7:
        return "COARSE"
    has_vector_loop = source.dtype in _BYTES and output.dtype in _BYTES and _has_one_scale(source)
    return "DOUBLE_UP_IN_FLAT_BLOCKS" if has_vector_loop else None


def _leaky_relu(layer: Layer) -> str | None:
    if not _takes_data(layer):
        return None
    kept = _ratio(layer)
    leaked = kept * np.float32(layer.options["alpha"])
    fits = all(2**-8 <= abs(ratio) <= 2**7 for ratio in (kept, leaked)) and leaked >= 2**-8 - 2**7
    return "COARSE" if fits else None


def _table(layer: Layer) -> str | None:
    return "FLOAT32_EVEN" if _takes_data(layer) else None


def _sigmoid_or_tanh(layer: Layer) -> str | None:
    data = layer.tensor(0)
    if data.dtype != "int16" or not _has_one_scale(data):
        return _table(layer)
    exponents = (-12, -11) if layer.name == "TANH" else (-12,)
    return "GATE" if power_of_two(float(scale_of(data))) in exponents else None


def _softmax(layer: Layer) -> str | None:
    is_regular = _has_one_scale(layer.tensor(0)) and _has_one_scale(layer.output)
    return "FLOAT32" if layer.tensor(0).dtype in _BYTES and is_regular else None


def _log_softmax(layer: Layer) -> str | None:
    return "FLOAT32_EVEN" if _softmax(layer) else None


def _mean(layer: Layer) -> str | None:
    """The one optimized kernel is for the height and width of 8-bit images."""
    if not _reduces_integers(layer):
        return None
    if _takes_reduction(layer):
        return "FLOAT32_EVEN"
    data = layer.inputs[0]
    is_of_images = data.ndim == 4 and sorted(layer.integers(1, "axis")) == [1, 2] and layer.options["keep_dims"]
    return "DOUBLE_UP_IN_WIDE_CHANNEL_BLOCKS" if is_of_images and data.dtype in _BYTES else None


def _sum(layer: Layer) -> str | None:
    if not _reduces_integers(layer):
        return None
    return "FLOAT32_EVEN" if _takes_reduction(layer) else "FLOAT32"


def _max_pool(layer: Layer) -> str | None:
    windows_touch = all(layer.options[f"stride_{side[0]}"] <= layer.options[f"filter_{side}"] for side in _SIDES)
    return "FLOAT32_EVEN" if _takes_data(layer) and windows_touch else None


def _resize(layer: Layer) -> str | None:
    if layer.options["align_corners"] and layer.options["half_pixel_centers"]:  # which no runtime accepts
        return None
    if takes_bytes(layer.tensor(0), layer.output) and has_stored_integers(layer, 1):
        return "FINE_WEIGHTS"
    return "JOINT_WEIGHTS" if layer.tensor(0).dtype == "uint8" else None


def _takes_data(layer: Layer, inputs: int = 1) -> bool:
    tensors = [*map(layer.tensor, range(inputs)), layer.output]
    return takes_bytes(*tensors) and all(map(_has_one_scale, tensors))


def _reduces_integers(layer: Layer) -> bool:
    return layer.inputs[0].size > 0 and _has_one_scale(layer.tensor(0)) and _has_one_scale(layer.output)


def _takes_reduction(layer: Layer) -> bool:
    axes = layer.tensor(1).shape
    takes_axes = has_stored_integers(layer, 1) and len(axes) <= 1 and 0 < math.prod(axes) <= _MOST_REDUCED_AXES
    return _takes_data(layer) and takes_axes and layer.inputs[0].ndim > 0


def _has_one_scale(tensor: TensorRecord) -> bool:
    """And a regular one: a positive, normal float, with a zero point within the type."""
    quantization = tensor.quantization
    if quantization is None or quantization.per_channel or tensor.dtype not in (*_BYTES, "int16"):
        return False
    limits = np.iinfo(tensor.dtype)
    is_normal = np.finfo(np.float32).tiny <= quantization.scale < math.inf
    return bool(is_normal) and limits.min <= quantization.zero_point <= limits.max


def _ratio(layer: Layer, index: int = 0) -> np.float32:
    return scale_of(layer.tensor(index)) / scale_of(layer.output)


POINTWISE: dict[str, Rule] = {
    "ADD": _sum_of_two,
    "SUB": _sum_of_two,
    "MUL": _product,
    "QUANTIZE": _quantize,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _sigmoid_or_tanh,
    "TANH": _sigmoid_or_tanh,
    "ELU": _table,
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _log_softmax,
    "MEAN": _mean,
    "SUM": _sum,
    "MAX_POOL_2D": _max_pool,
    "RESIZE_BILINEAR": _resize,
}
