"""Dynamic-range quantization: floats become int8 as the model runs, with a scale and zero point for each row.

    x = scale * (q - zero_point)
    x . w = scale * s_w * (q . w - zero_point * sum(w))

So the product of integers needs no zero point, and an ordinary dense layer or convolution can compute it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array
from relay_qext.quant.fixed_point import round_ties_away
from relay_qext.quant.float_functions import round_ties_even


@dataclass(frozen=True, eq=False)
class QuantizedRows:
    """`scales` and `zero_points` broadcast against `values`. Symmetric rows have the constant zero point 0."""

    values: Array  # int8
    scales: Array  # float32
    zero_points: Array  # int32

    def centre(self, sums: Array, weight_sums: Array) -> Array:
        """From int32 sums of `values * weight` to those of `(values - zero_point) * weight`."""
        return sums - self.zero_points * weight_sums

    def to_real(self, sums: Array, weight_sums: Array, weight_scales: Array) -> Array:
        """The float32 product that those sums stand for. The two scales are multiplied first."""
        return self.centre(sums, weight_sums).astype(np.float32) * (self.scales * weight_scales)


def quantize_rows(data: Array, asymmetric: bool, axes: tuple[int, ...] = (-1,)) -> QuantizedRows:
    """A row is the elements along `axes`. One that holds only zeros gets scale 1."""
    return _asymmetric(data, axes) if asymmetric else _symmetric(data, axes)


def quantize_rows_with_offset(data: Array) -> QuantizedRows:
    """Asymmetric, as the kernel for a block shape does it: the zero point is added before the rounding."""
    low = np.minimum(np.min(data, -1, keepdims=True), 0).astype(np.float64)
    high = np.maximum(np.max(data, -1, keepdims=True), 0).astype(np.float64)
    scales = np.where(low == high, np.float64(1), (high - low) / 255)
    zero_points = round_ties_away(np.clip(-128 - low / scales, -128, 127), "int32")
    scales = scales.astype(np.float32)
    values = _round_within(data * (1 / scales) + zero_points.astype(np.float32), -128, 127)
    return QuantizedRows(values.astype(np.int8), scales, zero_points)


def _symmetric(data: Array, axes: tuple[int, ...]) -> QuantizedRows:
    magnitude = _reduce_axes(np.max, np.abs(data), axes)
    magnitude = np.where(magnitude == 0, np.float32(127), magnitude)
    values = _round_within(data * (127 / magnitude), -127, 127)
    return QuantizedRows(values.astype(np.int8), magnitude / 127, np.zeros((), np.int32))


def _asymmetric(data: Array, axes: tuple[int, ...]) -> QuantizedRows:
    """Map each row's range, extended to include 0, onto int8.

    The zero point is computed in float64, from whichever end of the range is nearer to 0.
    """
    low = np.minimum(_reduce_axes(np.min, data, axes), 0)
    high = np.maximum(_reduce_axes(np.max, data, axes), 0)
    scales = np.where(low == high, np.float64(1), (high - low).astype(np.float64) / 255)
    below, above = low / scales, high / scales
    offsets = np.where(128 - below < 127 + above, -128 - below, 127 - above)
    zero_points = round_ties_away(np.clip(offsets, -128, 127), "int32")
    scales = scales.astype(np.float32)
    shifts = zero_points.astype(np.float32)
    values = _round_within(data * (1 / scales), -128 - shifts, 127 - shifts) + zero_points
    return QuantizedRows(values.astype(np.int8), scales, zero_points)


def _asymmetric_in_float32(data: Array, axes: tuple[int, ...]) -> QuantizedRows:
    """As `_asymmetric`, but from the inverse of the scale, in float32 and with ties to even."""
    low = np.minimum(_reduce_axes(np.min, data, axes), 0)
    high = np.maximum(_reduce_axes(np.max, data, axes), 0)
    inverses = np.where(low == high, np.float32(1), 255 / (high - low))
    below, above = low * inverses, high * inverses
    offsets = np.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    zero_points = round_ties_even(np.clip(offsets, -128, 127)).astype(np.int32)
    steps = round_ties_even(np.clip(data * inverses, -256, 256)).astype(np.int32)
    return QuantizedRows(np.clip(steps + zero_points, -128, 127).astype(np.int8), 1 / inverses, zero_points)


ROW_QUANTIZERS: dict[str, Callable[[Array, tuple[int, ...]], QuantizedRows]] = {
    "SYMMETRIC": _symmetric,
    "ASYMMETRIC": _asymmetric,
    "FLOAT32_EVEN": _asymmetric_in_float32,
    "FLOAT32_EVEN_BY_PIXEL": lambda data, axes: _asymmetric_in_float32(data, axes[-1:]),  # for a window of one pixel
}


def _round_within(steps: Array, low: Array, high: Array) -> Array:
    """The nearest int32 between two whole numbers."""
    return round_ties_away(np.clip(steps, low, high), "int32")


def _reduce_axes(reduce: Callable[..., Array], data: Array, axes: tuple[int, ...]) -> Array:
    """Reduce one axis at a time, outermost first, so that every reduction but the last can be vectorized."""
    for axis in axes:
        data = reduce(data, axis, keepdims=True)
    return data
