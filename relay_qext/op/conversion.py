"""Changes of representation: quantize, dequantize and requantize."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import (
    EIGHT_BIT,
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    permutation,
    read_quantization,
    read_rounding,
    require,
)
from relay_qext.op.binding.attributes import Attributes
from relay_qext.op.layout import Pointwise, Relayout
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import every_value, limits, look_up, round_small_ties_even, round_ties_away
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale

_INTEGERS = (*QUANTIZED, "int32")


@dataclass(frozen=True)
class Quantize(Pointwise, name="quantize"):
    """By default the quotient is a float32, with ties away. FLOAT divides in float64.

    FLOAT32_EVEN, for at most 16 bits, multiplies by the scale's reciprocal, and rounds with ties to even.
    """

    output: Quantization
    out_dtype: str
    rounding: str | None = None

    axis_attributes: ClassVar = {"output": "axis"}

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, ("float32",), "data")
        check_dtype(self.out_dtype, _INTEGERS, "out_dtype")
        return check_output(self.output, TensorType(data.shape, self.out_dtype), per_channel=True)

    def convert(self, layouts: Sequence[str], data: TensorType) -> Relayout | None:
        """A model's first operator has no producer to tell it the layout, so a request implies the current one.

        A request for NHWC takes the data to be NCHW, and a request for NCHW takes it to be NHWC.
        """
        source = {"NHWC": "NCHW", "NCHW": "NHWC"}.get(layouts[0])
        return self.follow(permutation(source, layouts[0]), data) if source and data.rank == 4 else None

    def canonicalize(self, data: Array) -> Array:
        # Any bound beyond the type's range will do: it only keeps the conversion to an integer defined.
        bound, dtype = (2.0**33, "int64") if self.out_dtype == "int32" else (2.0**17, "int32")
        real: Any = np.float64 if self.rounding == "FLOAT" else np.float32
        scales = self.output.scale_array(data.ndim).astype(real)
        if self.rounding == "FLOAT32_EVEN":
            steps = round_small_ties_even(data * (1 / scales))
        else:
            steps = round_ties_away(np.clip(data.astype(real) / scales, -bound, bound), dtype)
        shifted = steps + self.output.zero_point_array(data.ndim).astype(dtype)
        return np.clip(shifted, *limits(self.out_dtype)).astype(self.out_dtype)


@constructor
def quantize(
    data: Expression, output_scale: Any, output_zero_point: Any, axis: int = -1, out_dtype: str = "int8"
) -> Expression:
    """round(data / scale) + zero_point, saturated. The division is in float32, and ties go away from zero."""
    return Quantize(read_quantization(output_scale, output_zero_point, axis), out_dtype)(data)


@dataclass(frozen=True)
class Dequantize(Pointwise, name="dequantize"):
    input: Quantization
    out_dtype: str

    axis_attributes: ClassVar = {"input": "axis"}

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, _INTEGERS, "data")
        check_dtype(self.out_dtype, ("float32", "float16"), "out_dtype")
        check_quantization(self.input, data, "data", per_channel=True)
        return TensorType(data.shape, self.out_dtype)

    def canonicalize(self, data: Array) -> Array:
        # An integer of up to 24 bits is exact in float32. The float32 product then rounds only once, and equals the
        # reference's float64 product converted to float32.
        integer, real = ("int64", "float64") if data.dtype == "int32" else ("int32", "float32")
        product = centred(data, self.input, integer).astype(real) * self.input.scale_array(data.ndim).astype(real)
        return product.astype(self.out_dtype)


@constructor
def dequantize(
    data: Expression, input_scale: Any, input_zero_point: Any, axis: int = -1, out_dtype: str = "float32"
) -> Expression:
    """scale * (data - zero_point)."""
    return Dequantize(read_quantization(input_scale, input_zero_point, axis), out_dtype)(data)


@dataclass(frozen=True)
class Requantize(Pointwise, name="requantize"):
    input: Quantization
    output: Quantization
    rounding: str
    out_dtype: str

    axis_attributes: ClassVar = {"input": "axis", "output": "axis"}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        return super().from_attributes(attributes | {"rounding": read_rounding(attributes.get("rounding")) or "DOUBLE"})

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, _INTEGERS, "data")
        check_dtype(self.out_dtype, _INTEGERS, "out_dtype")
        check_quantization(self.input, data, "data", per_channel=True)
        return check_output(self.output, TensorType(data.shape, self.out_dtype), per_channel=True)

    def canonicalize(self, data: Array) -> Array:
        if data.dtype in EIGHT_BIT and not (self.input.per_channel or self.output.per_channel):
            return look_up(self._compute(every_value(data.dtype)), data)
        return self._compute(data)

    def _compute(self, data: Array) -> Array:
        with np.errstate(all="ignore"):  # a file's scales may be 0 or infinite
            multiplier = self.input.scale_array(data.ndim) / self.output.scale_array(data.ndim)
        rescaled = rescale(centred(data, self.input, "int64"), multiplier, self.rounding)
        shifted = rescaled + self.output.zero_point_array(data.ndim)
        return np.clip(shifted, *limits(self.out_dtype)).astype(self.out_dtype)


@constructor
def requantize(
    data: Expression,
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    axis: int = -1,
    rounding: str | None = None,
    compute_dtype: str | None = None,
    out_dtype: str = "int8",
) -> Expression:
    """The same reals in another quantization, which may differ for each index of `axis`. Rounds DOUBLE by default."""
    require(
        compute_dtype in (None, "None", "int64"),
        f"compute_dtype must be int64, got {compute_dtype!r}; rounding='FLOAT' multiplies in float64",
    )
    source = read_quantization(input_scale, input_zero_point, axis)
    destination = read_quantization(output_scale, output_zero_point, axis)
    return Requantize(source, destination, read_rounding(rounding) or "DOUBLE", out_dtype)(data)
