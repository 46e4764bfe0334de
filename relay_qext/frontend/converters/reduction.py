"""Reductions over whole axes."""

from relay_qext import op
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array


@converts("MEAN", types="int8 uint8 int16", inputs=2)
def mean(layer: Layer) -> Array:
    axes, keep = layer.integers(1, "axis"), layer.options["keep_dims"]
    return op.mean(layer.inputs[0], *layer.quantized(0), *layer.quantized_output(), axes, keep)
