"""Which operators, types and options TFLite Micro has a kernel for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from relay_qext.frontend.reader.records import ModelFile, OperatorRecord
from relay_qext.op.recurrent.interpolating_lstm import SLOTS, TYPES

if TYPE_CHECKING:
    from relay_qext.frontend.layer import Layer

_ANY = ""
# The types of the data, and the operators that take them.
_OPERATORS = {
    _ANY: "ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE SQUEEZE VAR_HANDLE "
    "WHILE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER "
    "GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RSQRT "
    "SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF",
    "float32 int8 int16": "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "
    "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR SELECT_V2 SOFTMAX SUM TANH "
    "TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 int8 int32": "DIV",
    "float32 int8 int16 int32": "ADD DYNAMIC_UPDATE_SLICE FILL MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB "
    "UNPACK",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 uint8 int16 int32 int64 bool": "REVERSE_V2",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 uint8 int16 int32": "QUANTIZE",
    "int8 uint8 int16": "DEQUANTIZE",
}
_DATA_TYPES = {name: types.split() for types, names in _OPERATORS.items() for name in names.split()}
_DATA_INPUTS = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}  # otherwise 0
_QUANTIZE_OUTPUTS = {
    "float32": ("int8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_MOST_JOINED = 10

_SIGNAL_OPERATORS = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer "
    "Irfft OverlapAdd PCAN Rfft Stacker Window"
)
_OWN_OPERATORS = {"CIRCULAR_BUFFER", "TFLM_DECODE", *(f"Signal{name}" for name in _SIGNAL_OPERATORS.split())}
# Builtin operators that LiteRT cannot run if these inputs have these types.
_OWN_TYPES = {
    "ADD_N": {0: "int8"},
    "CUMSUM": {0: "int8"},
    "SQUARED_DIFFERENCE": {0: "int16"},
    "SVDF": {0: "int8", 2: "int8"},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {0: "int16"},
}


def runs_only_in_micro(model: ModelFile) -> bool:
    """Whether the file has an operator that no other runtime has, or compressed constants."""
    return any(
        any(map(_is_own, subgraph.operators)) or any(tensor.is_compressed for tensor in subgraph.tensors)
        for subgraph in model.subgraphs
    )


def _is_own(operator: OperatorRecord) -> bool:
    if operator.is_custom:
        return operator.name in _OWN_OPERATORS
    types = {index: tensor.dtype for index, tensor in enumerate(operator.inputs) if tensor}
    return operator.name in _OWN_TYPES and _OWN_TYPES[operator.name].items() <= types.items()


def has_kernel(layer: "Layer") -> bool:
    if layer.record.is_custom:
        detects = layer.name == "TFLite_Detection_PostProcess" and dtype_of(layer, 0) == "float32"
        return detects or layer.name in _OWN_OPERATORS
    types = _DATA_TYPES.get(layer.name)
    if types is None or (types and dtype_of(layer, _DATA_INPUTS.get(layer.name, 0)) not in types):
        return False
    if any(tensor and (tensor.is_sparse or tensor.blocks) for tensor in layer.record.inputs):
        return False
    condition = _CONDITIONS.get(layer.name)
    return condition is None or (bool(layer.record.outputs) and condition(layer))


def dtype_of(layer: "Layer", index: int) -> str | None:
    """The type that the file declares for an input. None if it is omitted."""
    return None if layer.optional(index) is None else layer.tensor(index).dtype


def _takes_the_weights(layer: "Layer") -> bool:
    """There are no dynamic-range layers, and int4 is for int8 data."""
    dtype, weight = dtype_of(layer, _DATA_INPUTS.get(layer.name, 0)), layer.tensor(1)
    if layer.output.dtype != dtype:
        return False
    if weight.dtype != "int4":
        return weight.dtype == ("float32" if dtype == "float32" else "int8")
    per_channel = weight.quantization is not None and weight.quantization.per_channel
    return dtype == "int8" and layer.name != "TRANSPOSE_CONV" and not (layer.name == "FULLY_CONNECTED" and per_channel)


def _is_plain_lstm(layer: "Layer") -> bool:
    given = tuple(index for index, tensor in enumerate(layer.record.inputs) if tensor)
    if given != SLOTS or len(layer.inputs) != 24 or layer.options["fused_activation_function"] != "TANH":
        return False
    types = TYPES.get(layer.output.dtype)
    return _takes_the_weights(layer) and (types is None or dtype_of(layer, 12) == types.bias)


def _keeps_its_type(layer: "Layer") -> bool:
    return all(tensor and tensor.dtype == layer.output.dtype for tensor in layer.record.inputs)


def _is_scaled_if_int16(layer: "Layer") -> bool:
    return _keeps_its_type(layer) and (layer.output.dtype != "int16" or layer.output.quantization is not None)


def _keeps_its_int8_quantization(layer: "Layer") -> bool:
    tensors = [tensor for tensor in layer.record.inputs if tensor and tensor.dtype == "int8"]
    return all(tensor.quantization == layer.output.quantization for tensor in tensors)


def _has_int32_input(index: int) -> Callable[["Layer"], bool]:
    return lambda layer: dtype_of(layer, index) == "int32"


# What else a kernel needs, beyond the type of its data.
_CONDITIONS: dict[str, Callable[["Layer"], bool]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "SVDF"), _takes_the_weights),
    **dict.fromkeys(("ADD", "SUB", "MUL"), _is_scaled_if_int16),
    **dict.fromkeys(("GATHER", "GATHER_ND", "PAD", "PADV2", "MEAN", "SUM"), _has_int32_input(1)),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), lambda layer: dtype_of(layer, 1) == layer.output.dtype == "int32"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), _keeps_its_int8_quantization),
    "BATCH_MATMUL": _keeps_its_type,
    "CAST": lambda layer: layer.output.dtype in _DATA_TYPES["CAST"],
    "CONCATENATION": lambda layer: len(layer.inputs) <= _MOST_JOINED and _keeps_its_int8_quantization(layer),
    "QUANTIZE": lambda layer: layer.output.dtype in _QUANTIZE_OUTPUTS[layer.tensor(0).dtype],
    "SHAPE": lambda layer: layer.output.dtype == "int32",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _is_plain_lstm,
}
