"""What the converters of elementwise operators and reductions share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array
from relay_qext.op.arguments import QUANTIZED
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale_with_headroom


def same_typed(layer: Layer, *indices: int) -> list[Array]:
    """These inputs, checked to have the same type. NumPy would silently promote a mixture."""
    dtypes = [layer.tensor(index).dtype for index in indices]
    if len(set(dtypes)) > 1:
        raise ModelError(f"its inputs must have one type, got {' and '.join(dtypes)}")
    return [layer.inputs[index] for index in indices]


def number_option(layer: Layer, name: str, default: int = 0) -> Any:
    """A number from a custom operator's flexbuffer map."""
    value = layer.options.get(name)
    if value is not None and not (isinstance(value, int | float) and abs(value) < 2**31):
        raise ModelError(f"its option {name} must be a number, got {value!r:.40}")
    return default if value is None else value


def in_blocks(block: int, body: Callable[..., Array], tail: Callable[..., Array], *operands: Array) -> Array:
    """Follow a kernel whose vector loop rounds otherwise than its remainder, along the last axis."""
    length = max(operand.shape[-1] for operand in operands)
    split = length // block * block
    if split in (0, length):
        return body(*operands) if split else tail(*operands)

    def cut(part: slice) -> list[Array]:
        return [operand[..., part] if operand.shape[-1] > 1 else operand for operand in operands]

    return np.concatenate([body(*cut(slice(split))), tail(*cut(slice(split, None)))], -1)


def is_quantized(layer: Layer) -> bool:
    """Whether the first input is quantized. int16 without a scale is a plain integer."""
    tensor = layer.tensor(0)
    return tensor.dtype in QUANTIZED and (tensor.dtype != "int16" or tensor.quantization is not None)


def requantized_total(layer: Layer, total: Array) -> Array:
    """The int8 output for a sum of the first input's centred values. As in ADD, they have 19 more fraction bits."""
    source, output = quantizations(layer)
    if source.zero_point:
        layer.note_runtime_fault("the runtime subtracts the input's zero point once too often")
    return OutputStage.of("int8", output)(rescale_with_headroom(total, source.scale / output.scale, 19))


def quantizations(layer: Layer, inputs: int = 1) -> tuple[Quantization, ...]:
    """The quantization of each of the first `inputs` inputs, followed by that of the output."""
    scale, zero_point = layer.quantized_output()
    # Python cannot divide by a scale of 0. NaN gives the same multiplier as the infinite quotient would, which is 0.
    pairs = [*map(layer.quantized, range(inputs)), (scale or math.nan, zero_point)]
    return tuple(Quantization.of(*pair) for pair in pairs)
