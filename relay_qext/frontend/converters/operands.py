"""What the converters of elementwise operators and reductions share."""

import functools
from dataclasses import replace

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import Converter
from relay_qext.graph import Array
from relay_qext.op.arguments import QUANTIZED
from relay_qext.quant.parameters import Quantization


def alike(layer: Layer, *indices: int) -> list[Array]:
    """Inputs that must share a type, which NumPy would otherwise promote."""
    dtypes = [layer.tensor(index).dtype for index in indices]
    if len(set(dtypes)) > 1:
        raise ModelError(f"its inputs must have one type, got {' and '.join(dtypes)}")
    return [layer.inputs[index] for index in indices]


def through_float32(convert: Converter) -> Converter:
    """Let a converter take float16 as well. For one arithmetic step, rounding by way of float32 changes nothing."""

    @functools.wraps(convert)
    def widened(layer: Layer) -> Array:
        if layer.tensor(0).dtype != "float16":
            return convert(layer)
        inputs = tuple(x.astype("float32") if x is not None and x.dtype == "float16" else x for x in layer.inputs)
        result = convert(replace(layer, inputs=inputs))
        return result.astype("float16") if result.dtype == "float32" else result

    return widened


def is_quantized(layer: Layer) -> bool:
    """Whether the first input stands for reals. int16 without a scale is a plain integer."""
    tensor = layer.tensor(0)
    return tensor.dtype in QUANTIZED and (tensor.dtype != "int16" or tensor.quantization is not None)


def quantizations(layer: Layer, inputs: int = 1) -> tuple[Quantization, ...]:
    """Those of the leading inputs, and then the output's."""
    pairs = [*map(layer.quantized, range(inputs)), layer.quantized_output()]
    return tuple(Quantization.of(*pair) for pair in pairs)
