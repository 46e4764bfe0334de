"""What the converters of recurrent layers share: their weights, their state, and running in both directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.weights import note_lowest_weight
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.validation import quoted
from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_rank, require
from relay_qext.op.recurrent.floats import product
from relay_qext.op.recurrent.sequence import check_operand


@dataclass(frozen=True)
class Direction:
    """What one pass over a sequence reads, in the order in which it reads it."""

    data: Array
    auxiliary: Array = None  # a second input, with weights of its own
    is_backward: bool = False


def describe_input(layer: Layer, index: int, role: str) -> str:
    """How an error refers to an input: by its role and its name in the file."""
    return f"{role} {quoted(layer.tensor(index).name)}"


def checked_input(layer: Layer, index: int, dtypes: Sequence[str], shape: Sequence[int], role: str) -> Array:
    """An input, checked to have this shape and one of these types."""
    what = describe_input(layer, index, role)
    check_operand(TensorType.of(layer.inputs[index]), dtypes, shape, what)
    return layer.inputs[index]


def weight_scale(layer: Layer, index: int) -> float:
    """An input's single scale. The interpreter's recurrent kernels ignore a weight's zero point."""
    scale, _ = layer.quantized(index)
    require(
        not np.ndim(scale), f"{describe_input(layer, index, 'the tensor')} must have one scale, got {np.size(scale)}"
    )
    return float(scale)


def float_weights(layer: Layer, indices: Sequence[int]) -> tuple[Array, tuple[float, ...]]:
    """Inputs joined along their first axis, and their scales if they are 8-bit. Old files declare int8 as uint8."""
    joined = np.concatenate([layer.inputs[index] for index in indices])
    if joined.dtype == np.float32:
        return joined, ()
    joined = joined.astype(np.int8)
    note_lowest_weight(layer, joined)
    return joined, tuple(weight_scale(layer, index) for index in indices)


def float_weight_type(layer: Layer, index: int) -> str:
    if (dtype := layer.tensor(index).dtype) not in ("float32", "int8", "uint8"):
        raise UnsupportedError(f"{dtype} weights")
    return dtype


def input_product(layer: Layer, data: Array, indices: Sequence[int]) -> Array:
    return product(data, *float_weights(layer, indices), bool(layer.options["asymmetric_quantize_inputs"]))


def sequence_input(layer: Layer) -> Array:
    """One step has rank 2, and a sequence rank 3."""
    data, what = layer.inputs[0], describe_input(layer, 0, "the input")
    check_rank(TensorType.of(data), 3 if "SEQUENCE" in layer.name else 2, what)
    require(data.size, f"{what} must not be empty")
    return data


def both_directions(
    layer: Layer, auxiliary_index: int, has_auxiliary_weights: bool, run: Callable[[Direction], Array]
) -> list[Array]:
    """Call `run` on the sequence forwards and then backwards, and return the layer's outputs.

    An auxiliary input that has weights is read by both passes. One without weights is the backward output of an
    earlier layer, and the backward pass reads it in place of the data.
    """
    data = sequence_input(layer)
    auxiliary = layer.optional(auxiliary_index)
    if auxiliary is not None or has_auxiliary_weights:
        layer.tensor(auxiliary_index)  # refuses auxiliary weights without their input
        depth = auxiliary.shape[-1] if auxiliary.ndim else 1
        checked_input(layer, auxiliary_index, ["float32"], (*data.shape[:2], depth), "the auxiliary input")
    reverse = np.s_[::-1] if layer.options["time_major"] else np.s_[:, ::-1]
    if has_auxiliary_weights:
        forward = Direction(data, auxiliary)
        backward = Direction(data[reverse], auxiliary[reverse], is_backward=True)
    else:
        backward_data = data if auxiliary is None else auxiliary
        forward = Direction(data)
        backward = Direction(backward_data[reverse], is_backward=True)
    outputs = [run(forward), run(backward)[reverse]]
    return [np.concatenate(outputs, 2)] if layer.options["merge_outputs"] else outputs
