"""Adds or subtracts two tensors in 32-bit integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Value
from relay_qext.kernel.elementwise.addition import IntegerSum
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.op.binary import Additive
from relay_qext.quant.fixed_point import every_value
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.rescale import Multiplier

_MOVES = 0, 1, -1  # tried on each factor


@dataclass(frozen=True)
class RescaledSum:
    """The definition, step by step: each operand is rescaled with headroom, and then their sum. All round DOUBLE."""

    core: Core
    layer: Additive
    stage: OutputStage
    headroom: int
    multipliers: tuple[float, float, float]  # of the left operand, the right one, and their sum

    name = "add"

    @classmethod
    def of(cls, core: Core, layer: Additive, dtype: str) -> "RescaledSum | None":
        """None unless each value stays below 2^30 and each multiplier below 1, as `multiply_high` needs."""
        headroom, common = 15 if dtype == "int16" else 20, 2 * max(layer.lhs.scale, layer.rhs.scale)
        if (
            layer.rounding != "DOUBLE"
            or not common
            or (dtype == "int16" and (layer.lhs.zero_point or layer.rhs.zero_point))
        ):
            return None
        multipliers = layer.lhs.scale / common, layer.rhs.scale / common, common / (2**headroom * layer.output.scale)
        exponents = Multiplier.of(np.array(multipliers)).exponent
        is_in_range = exponents[2] < 0 and exponents.min() >= -30
        return cls(core, layer, layer.stage_for(dtype), headroom, multipliers) if is_in_range else None

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        layer, stage = self.layer, self.stage
        left = self._term(builder, lefts[0], layer.lhs.zero_point, self.multipliers[0])
        right = self._term(builder, rights[0], layer.rhs.zero_point, self.multipliers[1])
        total = self._rescale(builder, left + right if layer.sign > 0 else left - right, self.multipliers[2])
        return self.core.saturate(builder, total + stage.zero_point, stage.low, stage.high, stage.dtype)

    def _term(self, builder: Builder, operand: Value, zero_point: int, real: float) -> Value:
        value = (operand.astype("int32") - zero_point) * 2**self.headroom
        return value >> 1 if real == 0.5 else self._rescale(builder, value, real)

    def _rescale(self, builder: Builder, value: Value, real: float) -> Value:
        multiplier, value = Multiplier.of(real), builder.bind(value)
        product = self.core.multiply_high(builder, value, value.like(int(multiplier.mantissa)))
        if not multiplier.right_shift:
            return product
        parameters, _ = self.core.shift_parameters(multiplier.right_shift, 0)
        return self.core.shift_right(builder, product + (value >> 31), [value.like(int(row)) for row in parameters])


def integer_formula(core: Core, layer: Additive, dtype: str) -> Formula | None:
    if layer.rounding == "SHARED_SHIFT":
        return IntegerSum.of(core, layer, dtype)
    return (_proved_sum(core, layer, dtype) if dtype != "int16" else None) or RescaledSum.of(core, layer, dtype)


def _proved_sum(core: Core, layer: Additive, dtype: str) -> IntegerSum | None:
    """Two products and one shift, if some factors and an offset give the definition's result for all 65,536 pairs."""
    left, right = (values.ravel() for values in np.meshgrid(every_value(dtype), every_value(dtype)))
    expected, stage = layer.canonicalize(left, right).astype(np.int64), layer.stage_for(dtype)
    reals = np.array([layer.lhs.scale, layer.sign * layer.rhs.scale]) / layer.output.scale
    shift = 31 - int(256 * (np.abs(reals).sum() + 1)).bit_length()  # the longest for which no sum overflows
    if shift < 1:
        return None
    left_factor, right_factor = np.rint(reals * 2**shift).astype(np.int64)
    for left_move in _MOVES:
        for right_move in _MOVES:
            factors = int(left_factor + left_move), int(right_factor + right_move)
            # Each pair needs an offset from this to 2^shift more. At either end of the range, the clamp lifts a bound.
            needed = (expected << shift) - left.astype(np.int64) * factors[0] - right.astype(np.int64) * factors[1]
            lower, upper = needed[expected > stage.low], needed[expected < stage.high] + 2**shift
            if lower.size and upper.size and lower.max() < upper.min():
                counted = OutputStage(dtype, 0, stage.low, stage.high)
                return IntegerSum(core, counted, *factors, int(lower.max()), shift)
    return None
