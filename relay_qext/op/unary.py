"""Functions of one quantized tensor: what they share, and those of ordinary mathematics."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import (
    EIGHT_BIT,
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    read_quantization,
)
from relay_qext.op.layout import Pointwise
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import every_value, limits, look_up
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier, rescale, round_twice
from relay_qext.quant.tables import byte_table, c_function, even_byte_table, int16_table, interpolate_int16, real_values
from relay_qext.quant.transcendental import inverse_square_root


@dataclass(frozen=True)
class Unary(Pointwise):
    """For 8 bits, `compute` runs once on all 256 values, and the result is a table."""

    input: Quantization
    output: Quantization
    dtypes: ClassVar[tuple[str, ...]] = QUANTIZED

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, self.dtypes, "data")
        check_quantization(self.input, data, "data")
        return check_output(self.output, data)

    def canonicalize(self, data: Array) -> Array:
        with np.errstate(all="ignore"):
            return look_up(self.table(data.dtype.name), data) if data.dtype in EIGHT_BIT else self.compute(data)

    def table(self, dtype: str) -> Array:
        return self.compute(every_value(dtype))

    def compute(self, data: Array) -> Array:
        raise NotImplementedError

    def finish(self, steps: Array, data: Array) -> Array:
        return OutputStage.of(data.dtype.name, self.output)(steps)


@dataclass(frozen=True)
class Sampled(Unary):
    """A float32 function, sampled at each 8-bit value, or interpolated between 513 samples for int16."""

    rounding: str | None = field(default=None, kw_only=True)  # 8-bit samples have ties away, unless it is FLOAT32_EVEN

    def function(self, reals: Array) -> Array:
        raise NotImplementedError

    def table(self, dtype: str) -> Array:
        sample = even_byte_table if self.rounding == "FLOAT32_EVEN" else byte_table
        return sample(self.function, self.input, self.output, dtype)

    def compute(self, data: Array) -> Array:
        return interpolate_int16(int16_table(self.function, self.input, self.output), data)


@dataclass(frozen=True)
class Abs(Unary, name="abs"):
    def compute(self, data: Array) -> Array:
        value = centred(data, self.input)
        return self.finish(rescale(np.maximum(value, -value), self.input.scale / self.output.scale), data)


@dataclass(frozen=True)
class Exp(Sampled, name="exp"):
    def function(self, reals: Array) -> Array:
        return c_function("exp", reals)


@dataclass(frozen=True)
class Square(Sampled, name="square"):
    def function(self, reals: Array) -> Array:
        return reals * reals


@dataclass(frozen=True)
class Log(Unary, name="log"):
    def table(self, dtype: str) -> Array:
        return byte_table(lambda reals: self._logarithm(reals, dtype), self.input, self.output, dtype)

    def compute(self, data: Array) -> Array:
        table = int16_table(lambda reals: self._logarithm(reals, "int16"), self.input, self.output)
        return interpolate_int16(table, data)

    def _logarithm(self, reals: Array, dtype: str) -> Array:
        return np.where(reals > 0, c_function("log", reals), real_values(np.array(limits(dtype)[0]), self.output))


@dataclass(frozen=True)
class Sqrt(Unary, name="sqrt"):
    def compute(self, data: Array) -> Array:
        roots = np.sqrt(np.maximum(real_values(data, self.input), 0))
        return self.finish(np.minimum(roots / np.float32(self.output.scale), 2.0**17).astype(np.int32), data)


@dataclass(frozen=True)
class Rsqrt(Sampled, name="rsqrt"):
    def function(self, reals: Array) -> Array:
        return np.where(reals > 0, 1 / np.sqrt(reals), 32767 * np.float32(self.output.scale))

    def table(self, dtype: str) -> Array:
        """1 / sqrt(x') as an integer with 20 fraction bits, and then times 1 / (sqrt(s_x) * s_y)."""
        data = every_value(dtype)
        value = centred(data, self.input, "int64")
        root = inverse_square_root(np.maximum(value, 1))
        fractions = round_twice(np.ones_like(value), Multiplier(root.mantissa, root.exponent + 20))
        gain = Multiplier.of(1 / (math.sqrt(self.input.scale) * self.output.scale) if self.input.scale else 0)
        result = self.finish(round_twice(fractions, Multiplier(gain.mantissa, gain.exponent - 20)), data)
        return np.where(value > 0, result, limits(dtype)[1])


def unary_constructor(operator: type[Unary], summary: str) -> Any:
    """The public function of a unary operator with no further parameters, with `summary` as its docstring."""

    def construct(x: Expression, scale: Any, zero_point: Any, output_scale: Any, output_zero_point: Any) -> Expression:
        return operator(read_quantization(scale, zero_point), read_quantization(output_scale, output_zero_point))(x)

    construct.__name__ = construct.__qualname__ = operator.name.partition(".")[2]
    construct.__doc__ = summary
    return constructor(construct)


abs = unary_constructor(Abs, "|x|, rescaled.")
exp = unary_constructor(Exp, "exp(x), from a table.")
log = unary_constructor(Log, "log(x), from a table. It is the type's least value where x <= 0.")
sqrt = unary_constructor(Sqrt, "sqrt(max(x, 0)) in float32, truncated to a whole step.")
rsqrt = unary_constructor(Rsqrt, "1 / sqrt(x), from a table. It is the type's greatest value where x <= 0.")
