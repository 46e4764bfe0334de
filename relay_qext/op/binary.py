"""Elementwise arithmetic on two quantized tensors, with broadcasting."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from relay_qext.graph import Array, TensorType, broadcast_shape
from relay_qext.op.arguments import (
    EIGHT_BIT,
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    read_activation,
    read_choice,
    read_quantization,
    require,
)
from relay_qext.op.binding.attributes import Attributes
from relay_qext.op.layout import Order, Pointwise, moved_quantization
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import bit_length, multiply_high, saturate, shift_ties_away, shift_ties_up
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization, power_of_two
from relay_qext.quant.rescale import Multiplier, multiply_then_shift, rescale, shared_shift, shift_then_multiply
from relay_qext.quant.transcendental import twice_reciprocal

_EVEN_BOUNDS = ("SHARED_SHIFT", "FLOAT32_EVEN")  # roundings of 8 bits, which give an activation's bounds ties to even


@dataclass(frozen=True)
class Binary(Pointwise):
    lhs: Quantization
    rhs: Quantization
    output: Quantization
    activation: str | None

    axis_attributes: ClassVar = {"lhs": "lhs_axis", "rhs": "rhs_axis"}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        return super().from_attributes(attributes | {"activation": read_activation(attributes.get("activation"))})

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, QUANTIZED, "lhs")
        require(lhs.dtype == rhs.dtype, f"lhs {lhs} and rhs {rhs} differ in type")
        check_quantization(self.lhs, lhs, "lhs", per_channel=True)
        check_quantization(self.rhs, rhs, "rhs", per_channel=True)
        return check_output(self.output, TensorType(broadcast_shape(lhs.shape, rhs.shape), lhs.dtype))

    def transposed(self, order: Order, *operands: TensorType) -> Self:
        lhs, rhs = operands
        left = moved_quantization(self.lhs, order, lhs.rank)
        right = moved_quantization(self.rhs, order, rhs.rank)
        return replace(self, lhs=left, rhs=right)

    def stage_for(self, dtype: str) -> OutputStage:
        return OutputStage.of(dtype, self.output, self.activation)


@dataclass(frozen=True)
class RoundedBinary(Binary):
    """Has a choice of roundings."""

    rounding: str = "DOUBLE"

    roundings: ClassVar[tuple[str, ...]]

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        read_choice(self.rounding, self.roundings, "rounding")
        if self.rounding in _EVEN_BOUNDS:
            check_dtype(lhs.dtype, EIGHT_BIT, "lhs")
        return super().result_type(lhs, rhs)

    def stage_for(self, dtype: str) -> OutputStage:
        return OutputStage.of(dtype, self.output, self.activation, ties_to_even=self.rounding in _EVEN_BOUNDS)


@dataclass(frozen=True)
class Additive(RoundedBinary):
    """Rescales both operands to the scale 2 * max(s_lhs, s_rhs) / 2^headroom, and adds or subtracts them there.

    With the roundings SHIFT_FIRST and SHIFT_LAST, an operand's shift rounds down, before or after its product.
    With SHARED_SHIFT, 8-bit operands go straight to the output's scale, and only their sum is rounded.
    """

    sign: ClassVar[int]
    roundings = ("DOUBLE", "SHIFT_FIRST", "SHIFT_LAST", "SHARED_SHIFT")

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        if self.rounding == "SHARED_SHIFT":
            (left_factor, right_factor), shift = self.integer_factors()
            total = centred(lhs, self.lhs) * left_factor + centred(rhs, self.rhs) * right_factor
            return self.stage_for(lhs.dtype.name)(shift_ties_up(total, shift))
        left, right, multiplier = self.terms(lhs, rhs)
        total = left + right if self.sign > 0 else left - right
        return self.stage_for(lhs.dtype.name)(rescale(total, multiplier))

    def integer_factors(self) -> tuple[list[int], int]:
        """For SHARED_SHIFT: what each operand is multiplied by, and the shift of their sum."""
        return shared_shift(self.lhs.scale / self.output.scale, self.sign * self.rhs.scale / self.output.scale)

    def terms(self, lhs: Array, rhs: Array) -> tuple[Array, Array, Array]:
        """Each operand in the common scale, and the multiplier from there to the output's."""
        headroom = 15 if lhs.dtype == "int16" else 20
        left_scale, right_scale = self.lhs.scale_array(lhs.ndim), self.rhs.scale_array(rhs.ndim)
        common = 2 * np.maximum(left_scale, right_scale)
        scaled = {"SHIFT_FIRST": shift_then_multiply, "SHIFT_LAST": multiply_then_shift}.get(self.rounding, rescale)
        left = scaled(centred(lhs, self.lhs) << headroom, left_scale / common)
        right = scaled(centred(rhs, self.rhs) << headroom, right_scale / common)
        return left, right, common / (2**headroom * self.output.scale)


@dataclass(frozen=True)
class Add(Additive, name="add"):
    sign = 1


@dataclass(frozen=True)
class Subtract(Additive, name="subtract"):
    sign = -1


@dataclass(frozen=True)
class Mul(RoundedBinary, name="mul"):
    roundings = ("DOUBLE", "FLOAT32_EVEN")

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        product = centred(lhs, self.lhs) * centred(rhs, self.rhs)
        return self.stage_for(lhs.dtype.name)(rescale(product, self.multiplier(lhs.ndim, rhs.ndim), self.rounding))

    def multiplier(self, lhs_rank: int = 0, rhs_rank: int = 0) -> Array:
        """s_lhs * s_rhs / s_y. FLOAT32_EVEN works it out in float32."""
        dtype: Any = np.float32 if self.rounding == "FLOAT32_EVEN" else np.float64
        scales = self.lhs.scale_array(lhs_rank), self.rhs.scale_array(rhs_rank), self.output.scale
        left, right, output = (np.asarray(scale, dtype) for scale in scales)
        return (left * right / output).astype(np.float64)


@dataclass(frozen=True)
class ShiftedSum(Binary, name="shifted_sum"):
    """lhs + sign * rhs, where each scale is the output's over a power of two: each operand is shifted and rounded."""

    sign: int

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        result = super().result_type(lhs, rhs)
        scales = f"{self.lhs.scale:g} and {self.rhs.scale:g}"
        require(
            min(self._shift(self.lhs), self._shift(self.rhs)) >= 0,
            f"the operands' scales must be powers of two up to the output's {self.output.scale:g}, got {scales}",
        )
        return result

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        left = shift_ties_away(centred(lhs, self.lhs, "int64"), self._shift(self.lhs))
        right = shift_ties_away(centred(rhs, self.rhs, "int64"), self._shift(self.rhs))
        return self.stage_for(lhs.dtype.name)(left + right if self.sign > 0 else left - right)

    def _shift(self, operand: Quantization) -> int:
        """The right shift from the operand's scale to the output's. Negative if there is none."""
        source, destination = power_of_two(operand.scale), power_of_two(self.output.scale)
        return -1 if source is None or destination is None else min(destination - source, 31)


@dataclass(frozen=True)
class NarrowingMul(Binary, name="narrowing_mul"):
    """The product of two int16 fractions as an 8-bit fraction. The scales affect only the activation's bounds."""

    out_dtype: str

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, ("int16",), "lhs")
        check_dtype(self.out_dtype, EIGHT_BIT, "out_dtype")
        require(lhs.dtype == rhs.dtype, f"lhs {lhs} and rhs {rhs} differ in type")
        return check_output(self.output, TensorType(broadcast_shape(lhs.shape, rhs.shape), self.out_dtype))

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        product = multiply_high(lhs.astype(np.int32), rhs.astype(np.int32), 15)
        return self.stage_for(self.out_dtype)(shift_ties_away(product, 8))


@dataclass(frozen=True)
class Divide(Binary, name="divide"):
    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        """The dividend, shifted up to fill 31 bits, times the reciprocal of the divisor scaled into [1, 2)."""
        dividend, divisor = centred(lhs, self.lhs, "int64"), centred(rhs, self.rhs, "int64")
        dividend = np.where(divisor < 0, -dividend, dividend)
        divisor = np.maximum(np.maximum(divisor, -divisor), 1)
        length = bit_length(divisor, 17)
        reciprocal = saturate(2 * twice_reciprocal((divisor << (32 - length)) - 2**31, 31), 31)
        headroom = 31 - bit_length(np.maximum(dividend, -1 - dividend), 17)
        quotient = multiply_high(dividend << headroom, reciprocal, 31)
        ratio = self._ratio()
        # Any shift past 32 leaves 0. One below 0 would enlarge a value that is 0 or saturates the output already.
        shift = np.clip(length + headroom - (ratio.exponent + 1), 0, 32)
        return self.stage_for(lhs.dtype.name)(shift_ties_away(multiply_high(quotient, ratio.mantissa, 31), shift))

    def may_shift_out_of_range(self, dtype: str) -> bool:
        """Whether some operands need a last shift outside 0 to 31, which the reference kernel gets wrong."""
        bits = 8 * np.dtype(dtype).itemsize
        shortest, longest = 1 + (31 - bits), bits + 31  # the divisor's length plus the dividend's headroom
        return not longest - 31 <= int(self._ratio().exponent) + 1 <= shortest

    def _ratio(self) -> Multiplier:
        return Multiplier.of(self.lhs.scale / (self.rhs.scale * self.output.scale) if self.rhs.scale else 0)


@dataclass(frozen=True)
class SquaredDifference(Binary, name="squared_difference"):
    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        left, right, multiplier = self.terms(lhs, rhs)
        difference = left - right
        return self.stage_for(lhs.dtype.name)(rescale(difference * difference, multiplier))

    def terms(self, lhs: Array, rhs: Array) -> tuple[Array, Array, float]:
        """As for a subtraction with 7 bits of headroom, or none for int16, so that the square fits int32."""
        headroom = 0 if lhs.dtype == "int16" else 7
        common = 2 * max(self.lhs.scale, self.rhs.scale) or 1.0
        left = rescale(centred(lhs, self.lhs) << headroom, self.lhs.scale / common)
        right = rescale(centred(rhs, self.rhs) << headroom, self.rhs.scale / common)
        return left, right, common * common / (4**headroom * self.output.scale)


def binary_constructor(operator: type[Binary], summary: str) -> Any:
    """The public function of a binary operator, with `summary` as its docstring."""

    def construct(
        lhs: Expression,
        rhs: Expression,
        lhs_scale: Any,
        lhs_zero_point: Any,
        rhs_scale: Any,
        rhs_zero_point: Any,
        output_scale: Any,
        output_zero_point: Any,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
        *,
        activation: str | None = None,
    ) -> Expression:
        return operator(
            read_quantization(lhs_scale, lhs_zero_point, lhs_axis),
            read_quantization(rhs_scale, rhs_zero_point, rhs_axis),
            read_quantization(output_scale, output_zero_point),
            read_activation(activation),
        )(lhs, rhs)

    construct.__name__ = construct.__qualname__ = operator.name.partition(".")[2]
    construct.__doc__ = summary
    return constructor(construct)


add = binary_constructor(Add, "lhs + rhs, each rescaled with 20 bits of headroom, or 15 for int16.")
subtract = binary_constructor(Subtract, "lhs - rhs, each rescaled with 20 bits of headroom, or 15 for int16.")
mul = binary_constructor(Mul, "lhs * rhs: the exact product, rescaled once.")
