"""The logarithm of the softmax."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.op.arguments import read_quantization
from relay_qext.op.normalization import RowNormalization, exponent_table, float_powers
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import limits, round_small_ties_even, shift_ties_away
from relay_qext.quant.logarithm import logarithm
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier, round_twice
from relay_qext.quant.transcendental import exponential


@dataclass(frozen=True)
class LogSoftmax(RowNormalization, name="log_softmax"):
    rounding: str | None = None  # None is fixed point

    @staticmethod
    def natural_output(dtype: str) -> Quantization:
        return Quantization.of(1 / 16, limits(dtype)[1])

    def normalize(self, rows: Array) -> Array:
        """x - max(x) - log(sum(exp(x - max(x)))) with 26 fraction bits. Below -32 the result is the type's minimum."""
        if self.rounding == "FLOAT32_EVEN":
            return self._in_float32(rows)
        distance = np.max(rows, -1, keepdims=True).astype(np.int32) - rows.astype(np.int32)
        multiplier, exponents, in_range = exponent_table(self.input.scale)
        powers = shift_ties_away(exponential(exponents, 5, 31) * in_range, 12)
        log_sum = logarithm(np.minimum(np.sum(take(powers, distance), -1, keepdims=True), 2**31 - 1))
        inverse = Multiplier.of(2.0 ** (31 - int(multiplier.exponent)) / max(int(multiplier.mantissa), 1))
        cutoff = np.minimum(-round_twice(log_sum - 2**31, inverse), int(in_range.sum()))
        low, high = limits(rows.dtype)
        result = np.clip(shift_ties_away(take(exponents, distance) - log_sum, 22) + high, low, high)
        return np.where(distance < cutoff, result, low).astype(rows.dtype)

    def _in_float32(self, rows: Array) -> Array:
        """The logarithm is taken in float64, so that no target's own `logf` moves its last bit."""
        natural, scale = self.natural_output(rows.dtype.name), np.float32(self.input.scale)
        largest, _, total = float_powers(rows, self.input.scale)
        log_sum = np.log(total.astype(np.float64)).astype(np.float32)
        step = np.float32(natural.scale)
        origin = (largest.astype(np.float32) * scale + log_sum) / step
        steps = round_small_ties_even(rows.astype(np.float32) * (scale / step) - origin)
        return OutputStage.of(rows.dtype.name, natural)(steps)


@constructor
def log_softmax(
    x: Expression, scale: Any, zero_point: Any, output_scale: Any, output_zero_point: Any, axis: int = -1
) -> Expression:
    """log(softmax(x)) for 8-bit data, in steps of 1/16 down from 0. Any other output quantization is requantized."""
    source = read_quantization(scale, zero_point)
    destination = read_quantization(output_scale, output_zero_point)
    return LogSoftmax(source, destination, int(axis))(x)
