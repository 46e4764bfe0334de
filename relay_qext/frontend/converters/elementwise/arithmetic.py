"""Elementwise arithmetic on two tensors or more."""

import functools
import math
from collections.abc import Callable

import numpy as np

from relay_qext.frontend.converters.checks import checked, checked_divisor
from relay_qext.frontend.converters.operands import (
    in_blocks,
    is_quantized,
    quantizations,
    requantized_total,
    same_typed,
)
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, broadcast_shape, is_constant
from relay_qext.op import binary
from relay_qext.op.arguments import EIGHT_BIT, centred, require
from relay_qext.op.floats import FloorRemainder
from relay_qext.op.unary import Square
from relay_qext.quant.fixed_point import divide_truncating, every_value, limits, widen
from relay_qext.quant.float_functions import arctangent
from relay_qext.quant.output_stage import OutputStage, activate
from relay_qext.quant.parameters import power_of_two

_NUMBERS = "float32 int8 uint8 int16 int32 int64"
_SUM_NOTE = "int16 with power-of-two scales may broadcast too; 8-bit operands need scales, or the interpreter aborts"


@converts("ADD", "SUB", types=_NUMBERS, inputs=2, note=_SUM_NOTE)
def add_or_subtract(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    adds = layer.name == "ADD"
    if not is_quantized(layer):
        return _activated(lhs + rhs if adds else lhs - rhs, layer)
    left, right, output = quantizations(layer, 2)
    may_shift = lhs.dtype == "int16" and layer.options["pot_scale_int16"] and layer.rounding is None
    if may_shift and all(power_of_two(side.scale) is not None for side in (left, right, output)):
        return binary.ShiftedSum(left, right, output, layer.activation, 1 if adds else -1)(lhs, rhs)
    operator = binary.Add if adds else binary.Subtract
    rounded = functools.partial(operator, left, right, output, layer.activation)
    if layer.rounding == "SHIFT_DOWN_IN_BLOCKS":
        return _in_runs(rounded, lhs, rhs)
    return rounded(layer.rounding or "DOUBLE")(lhs, rhs)


def _in_runs(rounded: Callable[[str], binary.Additive], lhs: Array, rhs: Array) -> Array:
    """The kernel's inner loop covers the trailing axes that broadcast alike. Its whole blocks shift downwards."""
    shape = broadcast_shape(lhs.shape, rhs.shape)
    lhs, rhs = (operand.reshape((1,) * (len(shape) - operand.ndim) + operand.shape) for operand in (lhs, rhs))
    patterns = {axis: (lhs.shape[axis] == 1, rhs.shape[axis] == 1) for axis, size in enumerate(shape) if size != 1}
    last = patterns[max(patterns)] if patterns else (False, False)
    start = max((axis + 1 for axis, pattern in patterns.items() if pattern != last), default=0)
    block, rounding = (8, "SHIFT_LAST") if lhs.dtype == "uint8" or any(last) else (16, "SHIFT_FIRST")
    body, tail = rounded(rounding), rounded("DOUBLE")
    if lhs.dtype in EIGHT_BIT:
        pairs = np.meshgrid(every_value(lhs.dtype), every_value(lhs.dtype))
        if np.array_equal(body(*pairs), tail(*pairs)):
            return tail(lhs, rhs)
    if math.prod(shape[start:]) % block == 0:
        return body(lhs, rhs)
    runs = (operand.reshape(*operand.shape[:start], math.prod(operand.shape[start:])) for operand in (lhs, rhs))
    return in_blocks(block, body, tail, *runs).reshape(shape)


@converts(
    "MUL",
    types=f"{_NUMBERS} uint32",
    inputs=2,
    note="8-bit operands without scales are refused, where the interpreter gives zeros",
)
def multiply(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    if not is_quantized(layer):
        return _activated(lhs * rhs, layer)
    left, right, output = quantizations(layer, 2)
    if lhs.dtype == "int16" and layer.output.dtype in EIGHT_BIT:
        return binary.NarrowingMul(left, right, output, layer.activation, layer.output.dtype)(lhs, rhs)
    if layer.rounding == "SAMPLED_SQUARE":
        squares = Square(left, output, rounding="FLOAT32_EVEN")(lhs)
        return OutputStage.of(lhs.dtype.name, output, layer.activation, ties_to_even=True).clamp(squares)
    return binary.Mul(left, right, output, layer.activation, layer.rounding or "DOUBLE")(lhs, rhs)


@converts(
    "DIV",
    types="float32 int8 uint8 int16 int32",
    inputs=2,
    note="8 and 16-bit operands without scales are refused, where the interpreter gives zeros",
)
def divide(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    if lhs.dtype == "float32":
        return _activated(lhs / rhs, layer)
    if lhs.dtype == "int32":
        quotient = divide_truncating(*_with_positive_divisor(lhs, checked_divisor(layer, rhs)))
        return _activated(np.minimum(quotient, 2**31 - 1).astype(np.int32), layer)  # -2^31 / -1 saturates
    left, right, output = quantizations(layer, 2)
    operator = binary.Divide(left, right, output, layer.activation)
    quotient = operator(lhs, checked_divisor(layer, rhs, right.zero_points[0]))
    if operator.may_shift_out_of_range(lhs.dtype.name):
        layer.note_runtime_fault("the runtime's last shift overruns for quotients far below a step or far out of range")
    return quotient


@converts("SQUARED_DIFFERENCE", types="float32 int8 int16 int32", inputs=2, note="only TFLite Micro runs int16")
def squared_difference(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    if is_quantized(layer):
        left, right, output = quantizations(layer, 2)
        return binary.SquaredDifference(left, right, output, None)(lhs, rhs)
    difference = lhs - rhs
    return difference * difference


@converts("MAXIMUM", "MINIMUM", types=_NUMBERS, inputs=2, note="raw integers are compared, whatever their scales")
def extreme(layer: Layer) -> Array:
    return (np.maximum if layer.name == "MAXIMUM" else np.minimum)(*same_typed(layer, 0, 1))


@converts(
    "FLOOR_DIV",
    "FLOOR_MOD",
    types="float32 int8 int16 int32 int64",
    inputs=2,
)
def floor_division(layer: Layer) -> Array:
    lhs, rhs = same_typed(layer, 0, 1)
    if layer.name == "FLOOR_DIV" or rhs.dtype != "float32":
        rhs = checked_divisor(layer, rhs)
        if layer.name == "FLOOR_MOD" and is_constant(rhs) and (rhs > 0).all():
            return np.remainder(lhs, rhs)  # its range is plain to see, which spares later layers their checks
    if lhs.dtype != "float32":
        quotient = _floor_quotient(lhs, rhs)
        return quotient if layer.name == "FLOOR_DIV" else lhs - quotient * rhs
    if layer.name == "FLOOR_MOD":
        return FloorRemainder()(lhs, rhs)
    # A float32 quotient could round up to a whole number.
    return np.floor(lhs.astype(np.float64) / rhs.astype(np.float64)).astype(np.float32)


@converts("POW", types="float32 int32", inputs=2, note="int32 overflow is undefined")
def power(layer: Layer) -> Array:
    """Integer exponents, and float ones that are small whole constants, are applied by repeated squaring."""
    base, exponent = same_typed(layer, 0, 1)
    if base.dtype == "float32" and not (is_constant(exponent) and np.isin(exponent, range(16)).all()):
        return np.power(base, exponent)
    if base.dtype == "int32":
        exponent = checked(layer, exponent, exponent >= 0, "an integer's exponent is negative")
    exponent = np.maximum(exponent.astype(np.int32), 0)
    # Only 0, 1 and -1 have higher powers that fit int32, and for them only the exponent's parity matters.
    exponent = np.minimum(exponent, 30 + (exponent & 1))
    result = np.ones(broadcast_shape(base.shape, exponent.shape), base.dtype)
    exponent_bits = int(np.max(exponent, initial=0)).bit_length() if is_constant(exponent) else 5
    for bit in range(exponent_bits):
        result = np.where((exponent & (1 << bit)) != 0, result * base, result)
        base = base * base
    return result


@converts("ATAN2", types="float32", inputs=2)
def atan2(layer: Layer) -> Array:
    return arctangent(*same_typed(layer, 0, 1))


@converts("ADD_N", types="float32 int8 int32", note="int8, which only TFLite Micro runs, needs inputs quantized alike")
def add_all(layer: Layer) -> Array:
    terms = same_typed(layer, *range(len(layer.inputs)))
    shapes = dict.fromkeys(str(list(term.shape)) for term in terms)
    require(len(shapes) == 1, f"its inputs must have one shape, got {' and '.join(shapes)}")
    if not is_quantized(layer):
        return functools.reduce(np.add, terms)
    source, *others, _ = quantizations(layer, len(terms))
    require(all(other == source for other in others), "its inputs must have one scale and zero point")
    return requantized_total(layer, functools.reduce(np.add, [centred(term, source) for term in terms]))


def _floor_quotient(lhs: Array, rhs: Array) -> Array:
    """floor(lhs / rhs) of integers. The least int64 has no negative, so as either operand it needs care."""
    if lhs.dtype != "int64":
        return np.floor_divide(*_with_positive_divisor(lhs, rhs)).astype(lhs.dtype)
    magnitude = np.maximum(np.maximum(rhs, -rhs), 1)
    below = lhs // magnitude
    above = below + widen(below * magnitude != lhs)
    by_least = widen(lhs == rhs) - widen(lhs > 0)
    return np.where(rhs == limits("int64")[0], by_least, np.where(rhs < 0, -above, below))


def _with_positive_divisor(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """An int64 dividend and a positive divisor with the same quotient. A divisor of 0 becomes 1, so nothing traps."""
    dividend, divisor = widen(lhs), widen(rhs)
    return np.where(divisor < 0, -dividend, dividend), np.maximum(np.maximum(divisor, -divisor), 1)


def _activated(result: Array, layer: Layer) -> Array:
    return activate(result, layer.activation)
