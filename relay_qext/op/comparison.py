"""Comparing two quantized tensors."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType, broadcast_shape
from relay_qext.op.arguments import EIGHT_BIT, QUANTIZED, centred, check_dtype, check_quantization, require
from relay_qext.op.layout import Pointwise
from relay_qext.quant.fixed_point import every_value, look_up, multiply_high, shift_ties_away
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier


@dataclass(frozen=True)
class Compare(Pointwise, name="compare"):
    """Each real is rounded to a multiple of 1/256 first, so that near values can compare equal."""

    lhs: Quantization
    rhs: Quantization
    relation: str  # the name of a NumPy function, such as "less_equal"

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, QUANTIZED, "lhs")
        require(lhs.dtype == rhs.dtype, f"lhs {lhs} and rhs {rhs} differ in type")
        check_quantization(self.lhs, lhs, "lhs")
        check_quantization(self.rhs, rhs, "rhs")
        largest = max(self.lhs.scale, self.rhs.scale)
        require(largest <= 1, f"the scales must be at most 1, got {largest:g}")
        return TensorType(broadcast_shape(lhs.shape, rhs.shape), "bool")

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        return getattr(np, self.relation)(_in_256ths(lhs, self.lhs), _in_256ths(rhs, self.rhs))


def in_common_units(lhs: Array, left: Quantization, rhs: Array, right: Quantization) -> tuple[Array, Array]:
    """Two int64 tensors that compare exactly as the reals do.

    A float32 scale is a 24-bit integer times a power of two. Once the exponents are 18 apart, one step of the coarser
    operand outweighs every value of the finer, so their difference is capped there.
    """
    broadcast_shape(lhs.shape, rhs.shape)
    check_quantization(left, TensorType.of(lhs), "lhs", per_channel=True)
    check_quantization(right, TensorType.of(rhs), "rhs", per_channel=True)
    left_fraction, left_exponent = np.frexp(left.scale_array(lhs.ndim))
    right_fraction, right_exponent = np.frexp(right.scale_array(rhs.ndim))
    left_unit = np.ldexp(left_fraction, 24 + np.clip(left_exponent - right_exponent, 0, 18)).astype(np.int64)
    right_unit = np.ldexp(right_fraction, 24 + np.clip(right_exponent - left_exponent, 0, 18)).astype(np.int64)
    common = np.maximum(np.gcd(left_unit, right_unit), 1)
    return centred(lhs, left, "int64") * (left_unit // common), centred(rhs, right, "int64") * (right_unit // common)


def _in_256ths(data: Array, quantization: Quantization) -> Array:
    if quantization.scale == 1:  # the reference aborts
        return centred(data, quantization) << 8
    multiplier = Multiplier.of(quantization.scale)

    def convert(values: Array) -> Array:
        product = multiply_high(centred(values, quantization, "int64") << 8, multiplier.mantissa, 31)
        return shift_ties_away(product, multiplier.right_shift).astype(np.int32)

    return look_up(convert(every_value(data.dtype)), data) if data.dtype in EIGHT_BIT else convert(data)
