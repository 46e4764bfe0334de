"""What the converters of recurrent layers share: their weights, their state, and running in both directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.errors import UnsupportedError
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


def named(layer: Layer, index: int, role: str) -> str:
    return f"{role} {quoted(layer.tensor(index).name)}"


def checked(layer: Layer, index: int, dtypes: Sequence[str], shape: Sequence[int], role: str) -> Array:
    what = named(layer, index, role)
    check_operand(TensorType.of(layer.inputs[index]), dtypes, shape, what)
    return layer.inputs[index]


def weight_scale(layer: Layer, index: int) -> float:
    """The kernels ignore a weight's zero point."""
    scale, _ = layer.quantized(index)
    require(not np.ndim(scale), f"{named(layer, index, 'the tensor')} must have one scale, got {np.size(scale)}")
    return float(scale)


def float_weights(layer: Layer, indices: Sequence[int]) -> tuple[Array, tuple[float, ...]]:
    """Inputs joined along their first axis, and their scales if they are 8-bit. Old files declare int8 as uint8."""
    joined = np.concatenate([layer.inputs[index] for index in indices])
    if joined.dtype == np.float32:
        return joined, ()
    return joined.astype(np.int8), tuple(weight_scale(layer, index) for index in indices)


def float_weight_type(layer: Layer, index: int) -> str:
    if (dtype := layer.tensor(index).dtype) not in ("float32", "int8", "uint8"):
        raise UnsupportedError(f"{dtype} weights")
    return dtype


def input_product(layer: Layer, data: Array, indices: Sequence[int]) -> Array:
    return product(data, *float_weights(layer, indices), bool(layer.options["asymmetric_quantize_inputs"]))


def sequence_input(layer: Layer) -> Array:
    """One step has rank 2, and a sequence rank 3."""
    data, what = layer.inputs[0], named(layer, 0, "the input")
    check_rank(TensorType.of(data), 3 if "SEQUENCE" in layer.name else 2, what)
    require(data.size, f"{what} must not be empty")
    return data


def both_directions(
    layer: Layer, auxiliary_index: int, has_auxiliary_weights: bool, run: Callable[[Direction], Array]
) -> list[Array]:
    """An auxiliary input without weights is an earlier layer's backward output, and the backward pass's only input."""
    data, auxiliary = sequence_input(layer), layer.optional(auxiliary_index)
    if auxiliary is not None or has_auxiliary_weights:
        depth = layer.tensor(auxiliary_index) and auxiliary.shape[-1:]
        checked(layer, auxiliary_index, ["float32"], (*data.shape[:2], *(depth or [1])), "the auxiliary input")
    reverse = np.s_[::-1] if layer.options["time_major"] else np.s_[:, ::-1]
    if has_auxiliary_weights:
        forward, backward = Direction(data, auxiliary), Direction(data[reverse], auxiliary[reverse], is_backward=True)
    else:
        forward, backward = (
            Direction(data),
            Direction((data if auxiliary is None else auxiliary)[reverse], is_backward=True),
        )
    outputs = [run(forward), run(backward)[reverse]]
    return [np.concatenate(outputs, 2)] if layer.options["merge_outputs"] else outputs
