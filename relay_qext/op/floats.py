"""Float32 operators that stock operators cannot give exactly, or not without the safeguards of a canonical form."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, Reinterpret, TensorType, broadcast_shape
from relay_qext.op.arguments import check_dtype
from relay_qext.op.layout import Pointwise
from relay_qext.quant.float_functions import floor_remainder


@dataclass(frozen=True)
class FloorRemainder(Pointwise, name="floor_remainder"):
    """lhs - floor(lhs / rhs) * rhs, rounded once however large the quotient is."""

    def result_type(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        check_dtype(lhs.dtype, ("float32",), "lhs")
        check_dtype(rhs.dtype, ("float32",), "rhs")
        return TensorType(broadcast_shape(lhs.shape, rhs.shape), "float32")

    def canonicalize(self, lhs: Array, rhs: Array) -> Array:
        with np.errstate(all="ignore"):
            return floor_remainder(lhs, rhs)


@dataclass(frozen=True)
class FloatBits(Pointwise, name="float_bits"):
    """The encoding of a float32 as an int32, or the reverse."""

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, ("float32", "int32"), "data")
        return TensorType(data.shape, "int32" if data.dtype == "float32" else "float32")

    def canonicalize(self, data: Array) -> Array:
        return Reinterpret(self.result_type(TensorType.of(data)).dtype)(data)
