"""Elementwise arithmetic on two tensors."""

from relay_qext import op
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array

_QUANTIZED = {"ADD": op.add, "SUB": op.subtract, "MUL": op.mul}


@converts("ADD", "SUB", "MUL", types="int8 uint8", inputs=2)
def arithmetic(layer: Layer) -> Array:
    quantization = *layer.quantized(0), *layer.quantized(1), *layer.quantized_output()
    return _QUANTIZED[layer.name](*layer.inputs[:2], *quantization, activation=layer.activation)
