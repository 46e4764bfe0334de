"""Softmax."""

from relay_qext import op
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array
from relay_qext.op.arguments import QUANTIZED, check_dtype
from relay_qext.op.normalization import probability_quantization


@converts("SOFTMAX", types="int8 uint8 int16", note="the output's declared quantization does not enter the result")
def softmax(layer: Layer) -> Array:
    data, dtype = layer.inputs[0], layer.output.dtype
    check_dtype(dtype, QUANTIZED, "the output")
    natural = probability_quantization(data.dtype.name, dtype)
    beta = layer.options["beta"]
    return op.softmax(data, *layer.quantized(0), natural.scale, natural.zero_point, beta=beta, out_dtype=dtype)
