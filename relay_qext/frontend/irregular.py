"""Irregular quantization: negative, infinite and NaN scales, output scales of 0, and zero points outside their type.

Files hold these, in dead channels for one, and most reference kernels compute with them as with any other value. So do
we. An operator is refused where its kernel stops, or converts a NaN or an infinity to an integer, which is undefined.
"""

import math
from collections.abc import Iterator
from enum import Enum

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.frontend.reader.validation import quoted
from relay_qext.op.arguments import QUANTIZED
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import ACTIVATIONS


class Irregularity(Enum):
    NEGATIVE = "a negative scale"
    ZERO = "a scale of 0"  # of an output
    INFINITE = "an infinite scale"
    NAN = "a scale that is NaN"
    OUTSIDE = "a zero point outside its type"
    WIDE = "a zero point outside int16"


_NO_NUMBER = {Irregularity.ZERO, Irregularity.INFINITE, Irregularity.NAN}
_ANY_SCALE = {Irregularity.NEGATIVE, *_NO_NUMBER}
_ANY = set(Irregularity)
_NO_BOUNDS = _ANY_SCALE - {Irregularity.INFINITE}  # outputs in which an activation's bounds have no place or order

# What each operator refuses, in any of its tensors.
_REFUSED_BY_NAMES = {
    "ADD SUB SQUARED_DIFFERENCE": _ANY_SCALE | {Irregularity.WIDE},
    "MUL": {Irregularity.WIDE},
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL SOFTMAX LOG_SOFTMAX": _ANY_SCALE,
    "SQRT RSQRT": _ANY_SCALE,
    "CONCATENATION ELU EXP GELU LOG LOGISTIC TANH": _NO_NUMBER,
    "HARD_SWISH": _NO_NUMBER | {Irregularity.OUTSIDE},  # its steps have 16 bits, and would overflow
    "BATCH_MATMUL": {Irregularity.NAN},
    "PAD PADV2": {Irregularity.OUTSIDE},
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN": _NO_NUMBER,
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM TFLite_Detection_PostProcess": _ANY,
}
_REFUSED = {name: kinds for names, kinds in _REFUSED_BY_NAMES.items() for name in names.split()}
# What it refuses in its output, besides.
_REFUSED_OUTPUTS = {
    **dict.fromkeys(filter(None, ACTIVATIONS), _NO_BOUNDS),
    "REDUCE_PROD": {Irregularity.NEGATIVE},
}
_WITH_WEIGHTS = "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"


def check_irregular_quantization(layer: Layer) -> None:
    """Refuse what the operator has no defined result for."""
    record = layer.record
    of_inputs = of_outputs = _REFUSED.get(layer.name, set())
    if _needs_finite_multiplier(layer):
        of_inputs, of_outputs = _NO_NUMBER, _NO_NUMBER - {Irregularity.INFINITE}
    fused = "" if record.is_custom else layer.options.get("fused_activation_function", "")
    of_outputs = of_outputs.union(*(_REFUSED_OUTPUTS.get(name, ()) for name in (layer.name, fused)))
    for tensors, kinds in (record.inputs, of_inputs - {Irregularity.ZERO}), (record.outputs, of_outputs):
        for tensor in filter(None, tensors):
            for kind, value in _irregularities(tensor):
                if kind in kinds:
                    raise ModelError(f"it has no defined result, since {quoted(tensor.name)} has {kind.value}: {value}")


def _needs_finite_multiplier(layer: Layer) -> bool:
    """The kernels for uint8 weights check their multiplier, and so does a dense layer with one scale for all."""
    if layer.name not in _WITH_WEIGHTS:
        return False
    if layer.output.dtype not in QUANTIZED:
        return layer.name == "TRANSPOSE_CONV"  # whose zero padding would make NaN of an infinite scale
    weight = layer.tensor(1)
    per_channel = weight.quantization is not None and weight.quantization.per_channel
    return weight.dtype == "uint8" or (layer.name == "FULLY_CONNECTED" and not per_channel)


def _irregularities(tensor: TensorRecord) -> Iterator[tuple[Irregularity, float]]:
    if tensor.quantization is None or tensor.dtype.startswith("float"):
        return
    for scale in set(tensor.quantization.scales):
        if not math.isfinite(scale):
            yield Irregularity.NAN if math.isnan(scale) else Irregularity.INFINITE, scale
        if scale <= 0:
            yield Irregularity.NEGATIVE if scale else Irregularity.ZERO, scale
    for zero_point in set(tensor.quantization.zero_points):
        for kind, dtype in (Irregularity.OUTSIDE, tensor.dtype), (Irregularity.WIDE, "int16"):
            if tensor.dtype in QUANTIZED and not limits(dtype)[0] <= zero_point <= limits(dtype)[1]:
                yield kind, zero_point
