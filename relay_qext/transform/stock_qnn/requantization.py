"""Relay's integer requantization, and the conditions under which ours gives the same bytes.

Relay computes, with m = input_scale / output_scale,

    clip(round(m * (x - input_zero_point)) + output_zero_point)

The product is in int64, and rounds as our UPWARD or TONEAREST does; equal scales skip it, which changes nothing. The
two sums are in int32, where ours have 64 bits. A scalar m = 2^-n that rounds UPWARD is (x + 2^(n-1)) >> n, also in
int32. So the two agree until an int32 sum overflows, and where one might, that sum is made to wrap first.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext import op
from relay_qext.graph import Array
from relay_qext.op.arguments import read_quantization, require
from relay_qext.quant.fixed_point import limits, widen
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier
from relay_qext.transform.stock_qnn.site import Site

_INT32_MIN, _INT32_MAX = limits("int32")


@dataclass(frozen=True)
class Requantization:
    input: Quantization
    output: Quantization
    rounding: str
    half: int  # 2^(n-1) where Relay shifts in place of multiplying, and otherwise 0

    @classmethod
    def of(
        cls, site: Site, scale: Array, zero_point: Array, output_scale: Array, output_zero_point: Array
    ) -> "Requantization":
        """The requantization inside a call. Only `qnn.requantize` has attributes for it; others use the defaults."""
        default_rounding, default_compute_dtype = site.rewriter.requantize_defaults()
        rounding = _attribute(site, "rounding", default_rounding)
        compute_dtype = _attribute(site, "compute_dtype", default_compute_dtype)
        require(compute_dtype == "int64", "Relay's float forms round after adding the zero point")
        require(rounding in ("UPWARD", "TONEAREST"), "Relay has no such rounding")
        source = read_quantization(scale, zero_point, int(getattr(site.attributes, "axis", -1)))
        output = read_quantization(output_scale, output_zero_point)
        require(output.scale > 0, "the output's scale is a divisor")
        ratios = np.array(source.scales) / output.scale
        in_range = (ratios >= 2.0**-33) & (ratios < 2.0**31)
        require(((ratios == 0) | in_range).all(), "Relay shifts past its type's width")
        multiplier = Multiplier.of(ratios[0])
        is_shift = rounding == "UPWARD" and np.ndim(scale) == 0 and multiplier.mantissa == 1 << 30
        shift = 1 - int(multiplier.exponent) if is_shift else 0
        require(shift < 32, "Relay shifts past its type's width")
        return cls(source, output, rounding, 1 << (shift - 1) if shift > 0 else 0)

    def overflows_before(self, low: int, high: int) -> bool:
        """Whether a sum ahead of the product can leave int32, for an input in this range."""
        return (
            low - max(self.input.zero_points) < _INT32_MIN
            or high - min(self.input.zero_points) + self.half > _INT32_MAX
        )

    def overflows_after(self, low: int, high: int) -> bool:
        """Whether adding the output's zero point can leave int32, for an input in this range."""
        magnitude = max(abs(end - zero_point) for end in (low, high) for zero_point in self.input.zero_points)
        largest = magnitude * max(self.input.scales) / self.output.scale
        return self.output.zero_point != 0 and largest + abs(self.output.zero_point) + 1 > _INT32_MAX

    def apply(self, value: Array, dtype: str, bounds: tuple[int, int] | None = None) -> Array:
        """Requantize as Relay does. Give `bounds` if the value's range is known to be narrower than its type's."""
        value = value.astype("int32") if value.dtype == "int64" else value
        low, high = bounds or limits(value.dtype)
        zero_points, axis = self.input.zero_points, self.input.axis
        if self.overflows_before(low, high):
            value = _wrapping_sum(value, self.half - self.input.zero_point_array(value.ndim))
            zero_points = (self.half,)

        def requantized(output_zero_point: int, out_dtype: str) -> Array:
            quantizations = self.input.scales, zero_points, self.output.scale, output_zero_point
            return op.requantize(value, *quantizations, axis, self.rounding, out_dtype=out_dtype)

        if not self.overflows_after(low, high):
            return requantized(self.output.zero_point, dtype)
        return saturated(_wrapping_sum(requantized(0, "int32"), self.output.zero_point), dtype)


def _attribute(site: Site, name: str, default: str) -> str:
    """Relay spells an attribute that is not set as the string "None"."""
    value = str(getattr(site.attributes, name, "None"))
    return default if value == "None" else value


def _wrapping_sum(value: Array, offset: Array) -> Array:
    """An int32 sum that wraps. It is computed in int64, since LLVM may assume that an int32 sum does not overflow."""
    return (widen(value) + offset).astype(np.int32)


def saturated(value: Array, dtype: str) -> Array:
    return value if value.dtype == dtype else np.clip(value, *limits(dtype)).astype(dtype)
