"""Operators that normalize along one axis: softmax and the L2 norm."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay_qext.graph import Array, OrderedSum, TensorType, normalize_axis, take
from relay_qext.op.arguments import (
    EIGHT_BIT,
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    read_quantization,
    require,
)
from relay_qext.op.conversion import Requantize
from relay_qext.op.layout import Order, Relayout, moved_axis
from relay_qext.op.operator import Expression, Operator, constructor
from relay_qext.quant.fixed_point import (
    bit_length,
    limits,
    multiply_high,
    round_ties_away,
    saturate,
    shift_ties_away,
    shift_ties_up,
    widen,
)
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier, rescale, round_twice
from relay_qext.quant.tables import c_function, int16_table
from relay_qext.quant.transcendental import (
    exponential,
    interpolate,
    interpolation_table,
    inverse_square_root,
    twice_reciprocal,
)


def probability_quantization(data_dtype: str, out_dtype: str) -> Quantization:
    """The quantization in which the reference writes probabilities, whatever the output declares."""
    low, high = limits(out_dtype)
    return Quantization.of(2.0**-15, 0) if data_dtype == "int16" else Quantization.of(1 / (high - low + 1), low)


def exponent_table(scale: float) -> tuple[Multiplier, Array, Array]:
    """The arguments of exp for each distance d, from 0 to 255, below a row's maximum.

    Returns the multiplier scale * 2^26, the values -scale * d with 26 fraction bits, and which of those fit int32.
    """
    multiplier = Multiplier.of(min(scale * 2**26, 2**31 - 1))
    distances = np.arange(256)
    in_range = distances <= (31 << 26) >> multiplier.left_shift
    exponents = multiply_high((-distances * in_range) << multiplier.left_shift, multiplier.mantissa, 31)
    return multiplier, exponents >> multiplier.right_shift, in_range


def float_powers(rows: Array, scale: float) -> tuple[Array, Array, Array]:
    """Each 8-bit row's maximum, exp(scale * (x - maximum)) in float32, and the sum of those, added in order."""
    largest = np.max(rows, -1, keepdims=True).astype(np.int32)
    table = c_function("exp", -np.float32(scale) * np.arange(256, dtype=np.float32))
    powers = take(table, largest - rows.astype(np.int32))
    return largest, powers, OrderedSum.of_rows(powers)


@dataclass(frozen=True)
class RowNormalization(Operator):
    """An 8-bit operator along one axis, whose arithmetic gives one fixed, "natural" output quantization.

    If the output declares another, the result is requantized to it.
    """

    input: Quantization
    output: Quantization
    axis: int

    @staticmethod
    def natural_output(dtype: str) -> Quantization:
        raise NotImplementedError

    def normalize(self, rows: Array) -> Array:
        """Along the last axis, into the natural quantization."""
        raise NotImplementedError

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, EIGHT_BIT, "data")
        check_quantization(self.input, data, "data")
        normalize_axis(self.axis, data.rank)
        return check_output(self.output, data)

    def follow(self, order: Order, data: TensorType) -> Relayout:
        return Relayout(replace(self, axis=moved_axis(self.axis, order)), (order,), (order,))

    def canonicalize(self, data: Array) -> Array:
        result = self.normalize(np.moveaxis(data, self.axis, -1))
        natural = self.natural_output(data.dtype.name)
        if natural != self.output:
            result = Requantize(natural, self.output, "DOUBLE", data.dtype.name).canonicalize(result)
        return np.moveaxis(result, -1, self.axis)


@dataclass(frozen=True)
class L2Normalize(RowNormalization, name="l2_normalize"):
    @staticmethod
    def natural_output(dtype: str) -> Quantization:
        return Quantization.of(1 / 128, limits(dtype)[0] + 128)

    def normalize(self, rows: Array) -> Array:
        """128 * x' / sqrt(sum(x'^2)). For int8 the factor 128 joins the exponent, which saves a rounding."""
        value, dtype = centred(rows, self.input), rows.dtype.name
        root = inverse_square_root(widen(np.sum(value * value, -1, np.int32, keepdims=True)))
        if dtype == "int8":
            steps = round_twice(value, Multiplier(root.mantissa, root.exponent + 7))
        else:
            steps = round_twice(value << 7, root)
        return OutputStage.of(dtype, self.natural_output(dtype))(steps)


@dataclass(frozen=True)
class Softmax(Operator, name="softmax"):
    input: Quantization
    output: Quantization
    axis: int
    beta: float
    out_dtype: str | None
    rounding: str | None = None  # FLOAT32 for 8 bits; FLOAT32_TABLES fills those of int16 in float32, not float64

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_dtype(self.out_dtype or data.dtype, QUANTIZED, "out_dtype")
        check_quantization(self.input, data, "data")
        normalize_axis(self.axis, data.rank)
        require(0 <= self.beta < np.inf, f"beta must be finite and not negative, got {self.beta}")
        return check_output(self.output, TensorType(data.shape, self.out_dtype or data.dtype))

    def follow(self, order: Order, data: TensorType) -> Relayout:
        return Relayout(replace(self, axis=moved_axis(self.axis, order)), (order,), (order,))

    def canonicalize(self, data: Array) -> Array:
        rows = np.moveaxis(data, self.axis, -1)
        dtype = self.out_dtype or data.dtype.name
        if self.rounding == "FLOAT32":
            return np.moveaxis(self._in_float32(rows, dtype), -1, self.axis)
        distance = np.max(rows, -1, keepdims=True).astype(np.int32) - rows.astype(np.int32)
        result = self._from_int16(distance) if data.dtype == "int16" else self._from_8_bits(distance, dtype)
        natural = probability_quantization(data.dtype.name, result.dtype.name)
        if (natural, result.dtype.name) != (self.output, dtype):
            result = Requantize(natural, self.output, "DOUBLE", dtype).canonicalize(result)
        return np.moveaxis(result, -1, self.axis)

    def _in_float32(self, rows: Array, dtype: str) -> Array:
        """From 8 bits into the output's own quantization. Ties go up, and in uint8 so does the float below 1/2."""
        _, powers, total = float_powers(rows, self.input.scale * self.beta)
        steps = np.minimum(powers * (1 / (total * np.float32(self.output.scale))), 2.0**17)
        rounded = (steps + 0.5).astype(np.int32) if dtype == "uint8" else round_ties_away(steps, "int32")
        return OutputStage.of(dtype, self.output)(rounded)

    def exponentials(self) -> tuple[Array, Array]:
        """For each distance below an 8-bit row's maximum: with 31 fraction bits, and with 19, as a term of the sum."""
        _, exponents, in_range = exponent_table(self.beta * self.input.scale)
        powers = exponential(exponents, 5, 31) * in_range
        return powers, shift_ties_away(powers, 12)

    @staticmethod
    def invert(total: Array, count: int, dtype: str) -> tuple[Array, Array]:
        """The reciprocal of a sum of `count` terms that is scaled into [1, 2), and the shift that then remains."""
        # The row's maximum alone gives 2^19. Bounds such as this one let a 32-bit core skip the 64-bit steps.
        length = np.maximum(bit_length(total, 19 + count.bit_length()), 20)
        normalized = (total << np.maximum(32 - length, 0)) >> np.maximum(length - 32, 0)
        reciprocal = np.clip(2 * twice_reciprocal(np.clip(normalized - 2**31, 0, 2**31 - 1), 31), 0, 2**31 - 1)
        return reciprocal, np.minimum(length + 11 - 8 * np.dtype(dtype).itemsize, 32)

    def _from_8_bits(self, distance: Array, dtype: str) -> Array:
        powers, terms = self.exponentials()
        reciprocal, shift = self.invert(np.sum(take(terms, distance), -1, keepdims=True), distance.shape[-1], dtype)
        low, high = limits(dtype)
        halves = shift_ties_up(reciprocal * take(powers, distance), 31) >> (shift - 1)
        return np.minimum((halves.astype(np.int32) + (2 * low + 1)) >> 1, high).astype(dtype)  # ties up, from `low`

    def _from_int16(self, distance: Array) -> Array:
        """Both the exponential, over [-10, 0], and the reciprocal, over [1, 2], are interpolated."""
        exponent = saturate(rescale(-distance, self.input.scale * self.beta / (10 / 65535)) + 32767, 15)
        exponentials, reciprocals = _float32_tables() if self.rounding == "FLOAT32_TABLES" else _float64_tables()
        powers = interpolate(exponentials, exponent)
        total = np.sum(powers, -1, keepdims=True)
        length = np.maximum(bit_length(total, 31), 1)
        normalized = saturate(shift_ties_up(total << (31 - length), 14) - 98304, 15)
        reciprocal = interpolate(reciprocals, normalized)
        return np.clip(shift_ties_up(widen(powers) * reciprocal, length - 1), 0, 32767).astype(np.int16)


def _float64_tables() -> tuple[Array, Array]:
    """exp(x) over [-10, 0], and 1 / (1 + x) over [0, 1], as fractions of 15 bits."""
    return interpolation_table(lambda t: 32768 * np.exp(10 * t - 10)), interpolation_table(lambda t: 32768 / (1 + t))


def _float32_tables() -> tuple[Array, Array]:
    """The same two, sampled as any other function of int16 is."""
    fraction = Quantization.of(2 / 65535, 0)
    return (
        widen(int16_table(lambda reals: c_function("exp", reals), Quantization.of(10 / 65535, 32767), fraction)),
        widen(int16_table(lambda reals: 1 / (1 + reals), Quantization.of(1 / 65535, -32768), fraction)),
    )


@constructor
def softmax(
    x: Expression,
    scale: Any,
    zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    axis: int = -1,
    *,
    beta: float = 1.0,
    out_dtype: str | None = None,
) -> Expression:
    """exp(beta * x) / sum(exp(beta * x)), in fixed point.

    Probabilities are computed over the output type's whole range, or in steps of 2^-15 from int16. Any other output
    quantization is reached by requantizing them.
    """
    source = read_quantization(scale, zero_point)
    destination = read_quantization(output_scale, output_zero_point)
    return Softmax(source, destination, int(axis), float(beta), out_dtype)(x)
