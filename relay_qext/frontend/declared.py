"""Layers whose kernel in the runtime ignores part of what the file declares, and so destroys the result.

Such a layer has no rounding to match. Its inputs are dequantized, its converter sees a float32 layer, and the result
is quantized. Faults with a cheaper cure are dealt with in the converters themselves.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from relay_qext import op
from relay_qext.frontend.layer import Layer, scale_and_zero_point
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.frontend.table import Converter
from relay_qext.graph import Array
from relay_qext.op.arguments import EIGHT_BIT, QUANTIZED
from relay_qext.op.recurrent.floats import FUNCTIONS
from relay_qext.quant.dynamic import ROW_QUANTIZERS

ONE_SCALE = "the runtime reads one scale for a tensor that has one for each channel, and takes it as 0"
LOWEST_WEIGHT = "the runtime takes a dynamic-range weight of -128 for 128 beside a negative input"

_FIRST_BIAS_INDEX = 2
_NOT_CLAMPS = ("TANH", "SIGN_BIT")
_ARITHMETIC = "ADD SUB MUL DIV"
_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV"
_RECURRENT = (
    "SVDF RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN "
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM"
)
_ACTIVATIONS = "LOGISTIC TANH RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU HARD_SWISH ELU GELU"
_FUNCTIONS = "ABS EXP LOG SQRT RSQRT SQUARED_DIFFERENCE MEAN SUM REDUCE_PROD SOFTMAX LOG_SOFTMAX L2_NORMALIZATION"


def convert_as_declared(layer: Layer, convert: Converter) -> Array:
    """Call the converter: on the layer itself, or on its reals if the runtime's kernel has one of `_FAULTS`."""
    for names, applies, fault in _FAULTS:
        if layer.name in names.split() and _has_real_output(layer) and applies(layer):
            layer.note_runtime_fault(fault)
            return _through_reals(layer, convert)
    return convert(layer)


def _has_real_output(layer: Layer) -> bool:
    if layer.record.is_custom or not layer.record.outputs:
        return False
    return layer.output.dtype == "float32" or (layer.output.dtype in QUANTIZED and _is_quantized(layer.output))


def _is_quantized(tensor: TensorRecord | None) -> bool:
    return tensor is not None and tensor.quantization is not None and "int" in tensor.dtype


def _is_per_channel(tensor: TensorRecord | None) -> bool:
    return bool(tensor and tensor.dtype in QUANTIZED and tensor.quantization and tensor.quantization.per_channel)


def _has_channel_scales(layer: Layer) -> bool:
    return layer.output.dtype != "float32" and any(map(_is_per_channel, (*layer.record.inputs, layer.output)))


def _has_scales_off_the_columns(layer: Layer) -> bool:
    """Scales along the columns of the second matrix factor out of the sums, and are left to the converter."""
    left, right = layer.tensor(0), layer.tensor(1)
    column_axis = len(right.shape) - (2 if layer.options["adj_y"] else 1)
    along_columns = right.quantization is not None and right.quantization.axis == column_axis
    return any(map(_is_per_channel, (left, layer.output))) or (_is_per_channel(right) and not along_columns)


def _has_two_batch_axes(layer: Layer) -> bool:
    """Of a dynamic-range product. The runtime finds a matrix's scales and weight sums at the sum of its indices."""
    data, weight = layer.inputs[:2]
    if data.dtype != "float32" or weight.dtype != "int8" or layer.rounding in ROW_QUANTIZERS:
        return False
    joins_the_rows = not layer.options["adj_x"] and weight.shape[-3:-2] == (1,)  # the last batch axis does
    batches = [data.shape[: -3 if joins_the_rows else -2]]
    if layer.options["asymmetric_quantize_inputs"]:
        batches.append(weight.shape[:-2])
    return any(sum(size > 1 for size in batch) > 1 for batch in batches)


def _has_offset_dynamic_range_weights(layer: Layer) -> bool:
    """uint8 does not count: old files give that type, and a zero point, to symmetric signed bytes."""
    weight = layer.tensor(1)
    has_offset = weight.quantization is not None and any(weight.quantization.zero_points)
    return layer.output.dtype == "float32" and weight.dtype in ("int8", "int4") and has_offset


def _negates_lowest_weight(layer: Layer) -> bool:
    """In whole blocks of 16, the dynamic-range loop moves the input's sign to the weight, and -128 overflows."""
    if layer.tensor(0).dtype != "float32" or layer.rounding in ROW_QUANTIZERS:
        return False
    weights = [value for value in layer.inputs[1:] if isinstance(value, np.ndarray)]  # packed ones have no -128
    matrices = [value for value in weights if value.dtype in EIGHT_BIT and value.ndim > 1 and value.size]
    if layer.name == "SVDF":  # the time weights are used as floats
        matrices = matrices[:1]
    if layer.name == "CONV_2D" and not (matrices and _convolves_by_that_loop(layer)):
        return False
    rows = [matrix.reshape(len(matrix), -1) for matrix in matrices]
    return any(row[:, : row.shape[1] // 16 * 16].view(np.int8).min(initial=0) == -128 for row in rows)


def _convolves_by_that_loop(layer: Layer) -> bool:
    """It takes one scale, one group, and a number of filters that 4 does not divide."""
    data, weight = layer.inputs[:2]
    has_one_scale = len(set(np.ravel(layer.quantized(1)[0]))) == 1
    return has_one_scale and data.shape[-1:] == weight.shape[-1:] and weight.shape[0] % 4 != 0


def _repeats_the_sequence(layer: Layer) -> bool:
    is_dynamic_range = layer.tensor(1).dtype in EIGHT_BIT
    return is_dynamic_range and bool(layer.options["time_major"]) and layer.inputs[0].shape[:1] != (1,)


def _narrows_other_than_fractions(layer: Layer) -> bool:
    """The product of int16 in 8 bits is always shifted right by 23, which suits fractions of 15 and 7 bits."""
    left, right, output = (tensor.quantization for tensor in (layer.tensor(0), layer.tensor(1), layer.output))
    if layer.tensor(0).dtype != "int16" or layer.output.dtype not in EIGHT_BIT or not (left and right and output):
        return False
    return not math.isclose(left.scale * right.scale * 2**23, output.scale, rel_tol=1 / 256)


# The operators, whether a layer has the fault, and the sentence for `verify`.
_FAULTS: list[tuple[str, Callable[[Layer], bool], str]] = [
    (f"{_ARITHMETIC} {_ACTIVATIONS} {_FUNCTIONS}", _has_channel_scales, ONE_SCALE),
    ("BATCH_MATMUL", _has_scales_off_the_columns, "the runtime does not apply scales along this axis of a matrix"),
    ("BATCH_MATMUL", _has_two_batch_axes, "over two batch axes, the runtime gives a matrix the scales of another"),
    (
        f"{_CONVOLUTIONS} FULLY_CONNECTED BATCH_MATMUL EMBEDDING_LOOKUP",
        _has_offset_dynamic_range_weights,
        "the runtime ignores the zero point of dynamic-range weights",
    ),
    (
        f"{_ARITHMETIC} {_CONVOLUTIONS} CONV_3D CONV_3D_TRANSPOSE AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        lambda layer: layer.options["fused_activation_function"] in _NOT_CLAMPS,
        "the runtime ignores a fused activation that is not a clamp",
    ),
    (f"FULLY_CONNECTED CONV_2D {_RECURRENT}", _negates_lowest_weight, LOWEST_WEIGHT),
    ("BIDIRECTIONAL_SEQUENCE_RNN", _repeats_the_sequence, "the runtime runs the whole sequence once for each step"),
    ("MUL", _narrows_other_than_fractions, "the runtime ignores the scales of an int16 product with an 8-bit output"),
    (
        "NEG",
        lambda layer: _is_quantized(layer.tensor(0)),
        "the runtime negates the raw integers, whatever their quantization, and the least one overflows",
    ),
]


def _through_reals(layer: Layer, convert: Converter) -> Array:
    record, output = layer.record, layer.output
    tensors, values = list(record.inputs), list(layer.inputs)
    for index, tensor in enumerate(record.inputs):
        if tensor and _holds_reals(tensor, index):
            tensors[index], values[index] = _as_float(tensor), _dequantized(layer, index)
    record = replace(record, inputs=tuple(tensors), outputs=tuple(map(_as_float, record.outputs)))
    activation = record.options.get("fused_activation_function")
    follows = activation in _NOT_CLAMPS and layer.name not in _RECURRENT.split()  # a recurrent layer applies its own
    if follows:
        record = replace(record, options={**record.options, "fused_activation_function": "NONE"})
    result = convert(replace(layer, record=record, inputs=tuple(values)))
    if follows:
        result = FUNCTIONS[str(activation)](result)
    if output.dtype == "float32" or output.quantization is None:
        return result
    return op.quantize(result, *scale_and_zero_point(output), output.quantization.axis, output.dtype)


def _holds_reals(tensor: TensorRecord, index: int) -> bool:
    """Whether an input is to be dequantized. Axes, shapes and indices are not, even if the file gives them a scale."""
    return _is_quantized(tensor) and (tensor.dtype not in ("int32", "int64") or index >= _FIRST_BIAS_INDEX)


def _as_float(tensor: TensorRecord) -> TensorRecord:
    return replace(tensor, dtype="float32", quantization=None, data=None)


def _dequantized(layer: Layer, index: int) -> Array:
    value, quantization = layer.inputs[index], layer.tensor(index).quantization
    assert quantization is not None
    scale, zero_point = layer.quantized(index)
    if value.dtype == "int64":  # a bias, which `op.dequantize` does not take
        return value.astype(np.float32) * quantization.scale_array(value.ndim).astype(np.float32)
    if value.dtype == "uint8" and layer.output.dtype == "float32":  # an old file's symmetric signed bytes
        value, zero_point = value.astype(np.int8), 0
    return op.dequantize(value, scale, zero_point, quantization.axis)
