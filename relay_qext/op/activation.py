"""Activation functions that are operators of their own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_qext.graph import Array, TensorType, broadcast_shape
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
from relay_qext.op.layout import Pointwise
from relay_qext.op.operator import Expression, constructor
from relay_qext.op.unary import Sampled, Unary, unary_constructor
from relay_qext.quant import gates
from relay_qext.quant.fixed_point import (
    divide_truncating,
    every_value,
    limits,
    multiply_high,
    saturate,
    shift_int16,
    shift_ties_up,
)
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization, power_of_two
from relay_qext.quant.rescale import Multiplier, rescale
from relay_qext.quant.squashing import fixed_point_sigmoid, fixed_point_tanh, interpolated_sigmoid, interpolated_tanh
from relay_qext.quant.tables import c_function

_INT16_FRACTION = Quantization.of(2.0**-15, 0)


@dataclass(frozen=True)
class Squashing(Sampled):
    """Sigmoid and tanh. int16 is interpolated, and 8 bits are sampled in float32.

    With FIXED_POINT, 8 bits are computed in integers, and fill their type whatever the output's quantization.
    With GATE, int16 of the scale 2^-12 (for tanh, also 2^-11) takes the functions of the integer LSTM's gates.
    """

    def table(self, dtype: str) -> Array:
        if self.rounding != "FIXED_POINT":
            return super().table(dtype)
        above_least = self.in_fixed_point(centred(every_value(dtype), self.input, "int64"))
        return (np.minimum(above_least, 255) + limits(dtype)[0]).astype(dtype)

    def in_fixed_point(self, steps: Array) -> Array:
        """The result, in 256ths of the function's range from its lower end."""
        raise NotImplementedError

    def argument(self, data: Array, exact_exponents: tuple[int, ...]) -> Array:
        """x in steps of 1/12288. That is exact if the scale is 2^n with n in `exact_exponents`.

        Any other scale is applied as a multiplier of 15 bits and a shift.
        """
        value = centred(data, self.input)
        exponent = power_of_two(self.input.scale)
        if exponent is not None and exponent in exact_exponents:
            return value * (3 << (exponent + 12))
        multiplier, shift = self.input.scale * 12288, 0
        while multiplier <= 16383.5 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
        return shift_ties_up(value * min(int(multiplier), 2**31 - 1), shift)

    def gate_argument(self, data: Array) -> Array:
        """x in steps of 2^-12, saturated to 16 bits."""
        value = centred(data, self.input)
        return saturate(2 * value, 15) if power_of_two(self.input.scale) == -11 else value

    def from_fraction(self, fraction: Array) -> Array:
        result = fraction.astype(np.int16)
        if self.output == _INT16_FRACTION:
            return result
        return Requantize(_INT16_FRACTION, self.output, "DOUBLE", "int16").canonicalize(result)


@dataclass(frozen=True)
class Sigmoid(Squashing, name="sigmoid"):
    def function(self, reals: Array) -> Array:
        if self.rounding == "FLOAT32_EVEN":  # whose samples are worked out in float64
            powers = np.exp(np.clip(reals.astype(np.float64), -200, 200))
            return (powers / (1 + powers)).astype(np.float32)
        return 1 / (1 + c_function("exp", -reals))

    def compute(self, data: Array) -> Array:
        if self.rounding == "GATE":
            return self.from_fraction(gates.sigmoid(self.gate_argument(data)))
        return self.from_fraction(interpolated_sigmoid(self.argument(data, (-12,))))

    def in_fixed_point(self, steps: Array) -> Array:
        return fixed_point_sigmoid(steps, self.input.scale)


@dataclass(frozen=True)
class Tanh(Squashing, name="tanh"):
    def function(self, reals: Array) -> Array:
        return c_function("tanh", reals)

    def compute(self, data: Array) -> Array:
        if self.rounding == "GATE":
            return self.from_fraction(gates.tanh(self.gate_argument(data)))
        return self.from_fraction(interpolated_tanh(self.argument(data, (-12, -11))))

    def in_fixed_point(self, steps: Array) -> Array:
        return fixed_point_tanh(steps, self.input.scale) + 128


@dataclass(frozen=True)
class Elu(Sampled, name="elu"):
    """The rounding EXP_LESS_ONE rounds the exponential to float32 before it subtracts 1."""

    def function(self, reals: Array) -> Array:
        below = c_function("exp", reals) - 1 if self.rounding == "EXP_LESS_ONE" else c_function("expm1", reals)
        return np.where(reals < 0, below, reals)


@dataclass(frozen=True)
class Gelu(Sampled, name="gelu"):
    approximate: bool

    def function(self, reals: Array) -> Array:
        if self.approximate:
            return 0.5 * reals * (1 + c_function("tanh", gelu_tanh_argument(reals)))
        return 0.5 * reals * c_function("erfc", reals * -math.sqrt(0.5))


def gelu_tanh_argument(reals: Array) -> Array:
    return math.sqrt(2 / math.pi) * (reals + 0.044715 * reals * reals * reals)


@dataclass(frozen=True)
class HardSwish(Unary, name="hardswish"):
    rounding: str | None = None  # FLOAT64_RATIOS works the multipliers out in float64, and otherwise it is float32
    dtypes = EIGHT_BIT

    def result_type(self, data: TensorType) -> TensorType:
        result = super().result_type(data)
        ratio = self.input.scale / self.output.scale
        require(ratio < 128, f"the input's scale must be less than 128 times the output's, got {ratio:g} times")
        return result

    def compute(self, data: Array) -> Array:
        """x * (g + 1) / 2, where g is x / 3 saturated to a fraction. All three are held in 16 bits."""
        value = centred(data, self.input, "int64") << 7
        real = np.float64 if self.rounding == "FLOAT64_RATIOS" else np.float32
        fine_scale = real(self.input.scale) / 128
        to_output = Multiplier.of(fine_scale / self.output.scale)
        to_gate = Multiplier.of(fine_scale / (3 / 32768))
        if to_gate.exponent > 0:  # one bit of the left shift is applied after the product
            shifted = saturate(value << min(to_gate.exponent - 1, 16), 15)
            gate = saturate(2 * multiply_high(shifted, to_gate.short_mantissa, 15), 15)
        else:
            gate = shift_int16(multiply_high(value, to_gate.short_mantissa, 15), to_gate.right_shift)
        product = ((gate + 32768) >> 1) * multiply_high(value, to_output.short_mantissa, 15)
        return self.finish(shift_int16(divide_truncating(product, 32768), to_output.right_shift), data)


@dataclass(frozen=True)
class Relu(Unary, name="relu"):
    activation: str

    def compute(self, data: Array) -> Array:
        steps = rescale(centred(data, self.input), self.input.scale / self.output.scale)
        return OutputStage.of(data.dtype.name, self.output, self.activation)(steps)


@dataclass(frozen=True)
class LeakyRelu(Unary, name="leaky_relu"):
    alpha: float
    rounding: str = "DOUBLE"

    def result_type(self, data: TensorType) -> TensorType:
        require(math.isfinite(self.alpha), f"alpha must be finite, got {self.alpha}")
        return super().result_type(data)

    def compute(self, data: Array) -> Array:
        value = centred(data, self.input)
        ratio = self.input.scale / self.output.scale
        if self.rounding == "COARSE":
            leaked = rescale(value, np.float32(ratio) * np.float32(self.alpha), self.rounding)
        else:
            leaked = rescale(value, self.input.scale * abs(self.alpha) / self.output.scale, self.rounding)
            leaked = -leaked if self.alpha < 0 else leaked
        return self.finish(np.where(value >= 0, rescale(value, ratio, self.rounding), leaked), data)


@dataclass(frozen=True)
class Prelu(Pointwise, name="prelu"):
    input: Quantization
    alpha: Quantization
    output: Quantization

    def result_type(self, data: TensorType, alpha: TensorType) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_dtype(alpha.dtype, ("uint8" if data.dtype == "uint8" else "int8",), "alpha")
        check_quantization(self.input, data, "data")
        check_quantization(self.alpha, alpha, "alpha")
        return check_output(self.output, TensorType(broadcast_shape(data.shape, alpha.shape), data.dtype))

    def canonicalize(self, data: Array, alpha: Array) -> Array:
        value = centred(data, self.input)
        leaked = rescale(value * centred(alpha, self.alpha), self.input.scale * self.alpha.scale / self.output.scale)
        kept = rescale(value, self.input.scale / self.output.scale)
        return OutputStage.of(data.dtype.name, self.output)(np.where(value >= 0, kept, leaked))


sigmoid = unary_constructor(Sigmoid, "1 / (1 + exp(-x)). int16 is computed in steps of 2^-15, then requantized.")
tanh = unary_constructor(Tanh, "tanh(x). int16 is computed in steps of 2^-15, then requantized.")
hardswish = unary_constructor(HardSwish, "x * clip(x + 3, 0, 6) / 6, for 8-bit data.")


@constructor
def leaky_relu(
    x: Expression, alpha: float, input_scale: Any, input_zero_point: Any, output_scale: Any, output_zero_point: Any
) -> Expression:
    """x where it is not negative, and otherwise alpha * x. Each side is rescaled once."""
    source = read_quantization(input_scale, input_zero_point)
    return LeakyRelu(source, read_quantization(output_scale, output_zero_point), float(alpha))(x)
