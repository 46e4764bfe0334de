"""Layers whose result TFLite Micro destroys, and the reference kernels do not. They take the reference arithmetic."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from relay_qext.frontend.arithmetic.micro.coverage import dtype_of

if TYPE_CHECKING:
    from relay_qext.frontend.layer import Layer

_COARSEST_SQUASHED = 8  # from this scale on, the kernel's range of arguments is empty


def fault(layer: "Layer") -> str | None:
    """The sentence for `verify`, if the layer has a fault."""
    if layer.record.builtin not in _FAULTS or not layer.record.outputs:
        return None
    applies, sentence = _FAULTS[layer.name]
    return sentence if applies(layer) else None


def _misreads_the_bias(index: int, layer: "Layer") -> bool:
    return layer.output.dtype == "int16" and dtype_of(layer, index) == "int32"


def _squashes_otherwise(scale: float, zero_point: int, layer: "Layer") -> bool:
    """Whether an int8 layer is not what the kernel takes it for: this output, from an input of an ordinary scale."""
    source, output = layer.tensor(0).quantization, layer.output.quantization
    if layer.output.dtype != "int8" or source is None or output is None:
        return False
    is_natural = output.zero_points == (zero_point,) and math.isclose(output.scales[0], scale, rel_tol=1 / 250)
    return not (is_natural and 0 < source.scales[0] < _COARSEST_SQUASHED)


def _has_channel_scales(layer: "Layer") -> bool:
    quantization = layer.tensor(0).quantization
    return quantization is not None and quantization.per_channel


def _activates_int32(layer: "Layer") -> bool:
    return layer.output.dtype == "int32" and layer.options["fused_activation_function"] != "NONE"


def _narrows_int16(layer: "Layer") -> bool:
    return dtype_of(layer, 0) == "int16" and layer.output.dtype != "int16"


_BIAS = "for int16 input, the runtime reads an int32 bias as int64"
_SQUASHING = "the runtime ignores the output's quantization, and takes 0 for the least value if a step is 8 or more"

_FAULTS: dict[str, tuple[Callable[["Layer"], bool], str]] = {
    "DEPTHWISE_CONV_2D": (partial(_misreads_the_bias, 2), _BIAS),
    "TRANSPOSE_CONV": (partial(_misreads_the_bias, 3), _BIAS),
    "LOGISTIC": (partial(_squashes_otherwise, 1 / 256, -128), _SQUASHING),
    "TANH": (partial(_squashes_otherwise, 1 / 128, 0), _SQUASHING),
    "ADD": (_activates_int32, "the runtime ignores the fused activation of an int32 sum"),
    "MUL": (_narrows_int16, "the runtime writes an int16 product whatever the output's type"),
    "DEQUANTIZE": (_has_channel_scales, "the runtime applies the first channel's scale to all of them"),
    "GREATER": (lambda layer: dtype_of(layer, 0) == "int16", "the runtime never sets the multipliers for int16"),
}
