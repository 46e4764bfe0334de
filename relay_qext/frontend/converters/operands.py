"""What the converters of elementwise operators and reductions share."""

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.host.graph import Array
from relay_qext.op.arguments import QUANTIZED
from relay_qext.quant.parameters import Quantization


def alike(layer: Layer, *indices: int) -> list[Array]:
    """Inputs that must share a type, which NumPy would otherwise promote."""
    dtypes = [layer.tensor(index).dtype for index in indices]
    if len(set(dtypes)) > 1:
        raise ModelError(f"its inputs must have one type, got {' and '.join(dtypes)}")
    return [layer.inputs[index] for index in indices]


def is_quantized(layer: Layer) -> bool:
    """Whether the first input stands for reals. int16 without a scale is a plain integer."""
    tensor = layer.tensor(0)
    return tensor.dtype in QUANTIZED and (tensor.dtype != "int16" or tensor.quantization is not None)


def quantizations(layer: Layer, inputs: int = 1) -> tuple[Quantization, ...]:
    """Those of the leading inputs, and then the output's."""
    pairs = [*map(layer.quantized, range(inputs)), layer.quantized_output()]
    return tuple(Quantization.of(*pair) for pair in pairs)
