"""Joining tensors."""

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array


@converts("CONCATENATION", types="int8 uint8")
def concatenation(layer: Layer) -> Array:
    if layer.options["fused_activation_function"] != "NONE":
        raise UnsupportedError(f"fused {layer.options['fused_activation_function']}")
    scales, zero_points = zip(*map(layer.quantized, range(len(layer.inputs))), strict=True)
    return op.concatenate(layer.inputs, scales, zero_points, *layer.quantized_output(), layer.options["axis"])
