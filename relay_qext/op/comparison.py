"""Comparing two quantized tensors."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType, broadcast_shape
from relay_qext.op.arguments import EIGHT_BIT, QUANTIZED, centred, check_dtype, check_quantization, require
from relay_qext.op.layout import Pointwise
from relay_qext.quant.fixed_point import every_value, look_up, multiply_high, shift_unchecked
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier


@dataclass(frozen=True)
class Compare(Pointwise, name="compare"):
    """Each real is rounded to a multiple of 1/256 first, so that near values can compare equal.

    For a scale above 1 the reference shifts by a negative count, which leaves little but the sign; we match that.
    """

    lhs: Quantization
    rhs: Quantization
    relation: str  # the name of a NumPy function, such as "less_equal"

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, QUANTIZED, "lhs")
        require(lhs.dtype == rhs.dtype, f"lhs {lhs} and rhs {rhs} differ in type")
        check_quantization(self.lhs, lhs, "lhs")
        check_quantization(self.rhs, rhs, "rhs")
        return TensorType(broadcast_shape(lhs.shape, rhs.shape), "bool")

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        return getattr(np, self.relation)(_in_256ths(lhs, self.lhs), _in_256ths(rhs, self.rhs))


def _in_256ths(data: Array, quantization: Quantization) -> Array:
    if quantization.scale == 1:  # the reference aborts
        return centred(data, quantization) << 8
    multiplier = Multiplier.of(quantization.scale)

    def convert(values: Array) -> Array:
        product = multiply_high(centred(values, quantization, "int64") << 8, multiplier.mantissa, 31)
        return shift_unchecked(product, -multiplier.exponent).astype(np.int32)

    return look_up(convert(every_value(data.dtype)), data) if data.dtype in EIGHT_BIT else convert(data)
