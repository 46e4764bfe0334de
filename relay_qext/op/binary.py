"""Elementwise arithmetic on two quantized tensors, with broadcasting."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from relay_qext.host.graph import Array, TensorType, broadcast_shape
from relay_qext.op.arguments import (
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    read_activation,
    read_quantization,
    require,
)
from relay_qext.op.layout import Order, Pointwise, moved_quantization
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale


@dataclass(frozen=True)
class Binary(Pointwise):
    lhs: Quantization
    rhs: Quantization
    output: Quantization
    activation: str | None

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, QUANTIZED, "lhs")
        require(lhs.dtype == rhs.dtype, f"lhs {lhs} and rhs {rhs} differ in type")
        check_quantization(self.lhs, lhs, "lhs", per_channel=True)
        check_quantization(self.rhs, rhs, "rhs", per_channel=True)
        return check_output(self.output, TensorType(broadcast_shape(lhs.shape, rhs.shape), lhs.dtype))

    def transposed(self, order: Order, *operands: TensorType) -> Self:
        lhs, rhs = operands
        left, right = moved_quantization(self.lhs, order, lhs.rank), moved_quantization(self.rhs, order, rhs.rank)
        return replace(self, lhs=left, rhs=right)

    def stage_for(self, dtype: str) -> OutputStage:
        return OutputStage.of(dtype, self.output, self.activation)


@dataclass(frozen=True)
class Additive(Binary):
    """Both operands are brought to the scale t / 2^headroom, with t twice the larger of theirs, and combined there."""

    sign: ClassVar[int]

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        left, right, multiplier = self.terms(lhs, rhs)
        total = left + right if self.sign > 0 else left - right
        return self.stage_for(lhs.dtype.name)(rescale(total, multiplier))

    def terms(self, lhs: Array, rhs: Array) -> tuple[Array, Array, Array]:
        """Each operand in the common scale, and the multiplier from there to the output's."""
        headroom = 15 if lhs.dtype == "int16" else 20
        left_scale, right_scale = self.lhs.scale_array(lhs.ndim), self.rhs.scale_array(rhs.ndim)
        common = 2 * np.maximum(left_scale, right_scale)
        left = rescale(centred(lhs, self.lhs) << headroom, left_scale / common)
        right = rescale(centred(rhs, self.rhs) << headroom, right_scale / common)
        return left, right, common / (2**headroom * self.output.scale)


@dataclass(frozen=True)
class Add(Additive, name="add", arity=2):
    sign = 1


@dataclass(frozen=True)
class Subtract(Additive, name="subtract", arity=2):
    sign = -1


@dataclass(frozen=True)
class Mul(Binary, name="mul", arity=2):
    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        multiplier = self.lhs.scale_array(lhs.ndim) * self.rhs.scale_array(rhs.ndim) / self.output.scale
        product = centred(lhs, self.lhs) * centred(rhs, self.rhs)
        return self.stage_for(lhs.dtype.name)(rescale(product, multiplier))


def binary_constructor(operator: type[Binary], summary: str) -> Any:
    """All binary operators take the same arguments."""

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
