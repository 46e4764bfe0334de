"""Comparisons, truth values, bits and selection."""

import numpy as np

from relay_qext.frontend.converters.operands import same_typed
from relay_qext.frontend.declared import ONE_SCALE
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.arguments import EIGHT_BIT, QUANTIZED, check_dtype, require
from relay_qext.op.comparison import Compare, in_common_units
from relay_qext.quant.parameters import Quantization

_NUMBERS = "float32 int8 uint8 int16 int32 int64"
_INTEGERS = "int8 uint8 int16 uint16 int32 uint32"
_ROUNDED = "reals are rounded to 256ths if the larger scale is from 1/256 to 1"


@converts("EQUAL", types=f"{_NUMBERS} bool", inputs=2, note=_ROUNDED)
@converts(
    "NOT_EQUAL",
    types=f"{_NUMBERS} bool",
    inputs=2,
    note=f"{_ROUNDED}; int16 without a scale is compared raw, where the interpreter leaves the output unwritten",
)
@converts("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", types=_NUMBERS, inputs=2, note=f"8-bit {_ROUNDED}")
def compare(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    relation = layer.name.lower()  # also the name of NumPy's function
    left, right = layer.tensor(0).quantization, layer.tensor(1).quantization
    if lhs.dtype in QUANTIZED and left and right:
        rescales = lhs.dtype in EIGHT_BIT or layer.name in ("EQUAL", "NOT_EQUAL")
        if fault := _comparison_fault(left, right, rescales):
            layer.note_runtime_fault(fault)
            lhs, rhs = in_common_units(lhs, left, rhs, right)
        elif rescales:
            return Compare(left, right, relation)(lhs, rhs)
    elif lhs.dtype == "int16" and layer.name == "NOT_EQUAL":
        layer.note_runtime_fault("for int16 without a scale, the runtime leaves the output unwritten")
    if lhs.dtype == bool:  # TVM's code generator would compare them as floats
        lhs, rhs = lhs.astype(np.uint8), rhs.astype(np.uint8)
    return getattr(np, relation)(lhs, rhs)


def _comparison_fault(left: Quantization, right: Quantization, rescales: bool) -> str | None:
    """What the runtime gets wrong. Its kernel either `rescales` both sides to 256ths, or compares raw integers."""
    if not rescales:
        alike = not left.per_channel and left.along(0) == right.along(0)
        return None if alike else "the runtime compares raw int16, whatever the two quantizations"
    if left.per_channel or right.per_channel:
        return ONE_SCALE
    if max(left.scale, right.scale) > 1:
        return "with a scale above 1, the runtime's comparison keeps little more than the signs"
    if max(left.scale, right.scale) < 1 / 256:
        return "the runtime rounds both sides to 256ths, which merges values that are whole steps apart"
    return None


@converts("LOGICAL_AND", "LOGICAL_OR", types="bool", inputs=2)
@converts("BITWISE_XOR", types=_INTEGERS, inputs=2)
def combine_bits(layer: Layer) -> Array:
    return getattr(np, layer.name.lower())(*same_typed(layer, 0, 1))


@converts("LOGICAL_NOT", types="bool")
def logical_not(layer: Layer) -> Array:
    return np.logical_not(layer.inputs[0])


@converts("RIGHT_SHIFT", types=_INTEGERS, inputs=2)
def right_shift(layer: Layer) -> Array:
    value, shift = same_typed(layer, 0, 1)
    return value >> np.clip(shift, 0, 8 * value.dtype.itemsize - 1)


@converts("SELECT", "SELECT_V2", inputs=3, data_input=1, note="raw integers are copied, whatever their scales")
def select(layer: Layer) -> Array:
    condition = layer.inputs[0]
    chosen, otherwise = same_typed(layer, 1, 2)
    check_dtype(condition.dtype.name, ("bool",), "the condition")
    if condition.size == chosen.size == otherwise.size == 1 and set(layer.output.shape) <= {1}:
        return np.reshape(np.where(condition, chosen, otherwise), layer.output.shape)  # keeps the declared rank
    if layer.name == "SELECT":
        require(
            chosen.shape == otherwise.shape and condition.shape in ((), chosen.shape[:1], chosen.shape),
            f"a condition {list(condition.shape)} cannot choose from {list(chosen.shape)} and {list(otherwise.shape)}",
        )
        condition = condition.reshape(condition.shape + (1,) * (chosen.ndim - condition.ndim))
    return np.where(condition, chosen, otherwise)
