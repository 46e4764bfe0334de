"""Resizing images. Sizes are static, so each output's sources and weights are constants."""

from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import numpy as np

from relay_qext.graph import Array, Pair, TensorType, take
from relay_qext.op.arguments import (
    QUANTIZED,
    check_dtype,
    check_rank,
    permutation,
    read_layout,
    read_pair,
    require,
    shape_in,
)
from relay_qext.op.layout import Spatial
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import round_ties_away, shift_ties_away, shift_ties_up

_ONE = 1 << 10


@dataclass(frozen=True)
class Sampling:
    """Where the `length` outputs of one axis lie among its `extent` inputs."""

    extent: int
    length: int
    align_corners: bool
    half_pixel_centers: bool

    fraction_bits: ClassVar[int] = 10  # of the weights of `integer_neighbours`
    ties_away: ClassVar[bool] = True  # or else up

    def blend(self, first: Array, second: Array, weight: Array) -> Array:
        """Interpolate integers along this axis, which adds `fraction_bits` to their fraction."""
        return first * (1 << self.fraction_bits) + (second - first) * weight

    def round_blended(self, value: Array) -> Array:
        """Drop the fraction of a value that was blended along both axes."""
        return (shift_ties_away if self.ties_away else shift_ties_up)(value, 2 * self.fraction_bits)

    def nearest(self) -> Array:
        positions = self._positions()
        indices = round_ties_away(positions) if self.align_corners else positions.astype(np.int64)
        return np.minimum(indices, self.extent - 1)

    def float_neighbours(self) -> tuple[Array, Array, Array]:
        """The inputs before and after each output, and the float32 weight of the second."""
        positions = self._positions() - self._centre_offset()
        before = np.maximum(np.floor(positions), 0)
        return self._clamped(before), self._clamped(np.ceil(positions)), positions - before

    def integer_neighbours(self) -> tuple[Array, Array, Array]:
        """As `float_neighbours`, in 1024ths. The step is rounded to those too, so the last outputs may overshoot."""
        before, fractions = np.divmod(self._integer_positions(), _ONE)
        return self._clamped(before), self._clamped(before + (fractions > 0)), fractions.astype(np.int32)

    def overshoots(self) -> bool:
        """Whether the rounded step takes the last output a whole pixel past the last input."""
        return bool(self._integer_positions()[-1] >= self.extent * _ONE)

    def _integer_positions(self) -> Array:
        inputs, outputs = self._ratio()
        step = (_ONE * inputs + outputs // 2) // outputs
        start = step // 2 - _ONE // 2 if self.half_pixel_centers else 0
        return np.maximum(start + np.arange(self.length) * step, 0)

    def _centre_offset(self) -> np.float32:
        return np.float32(0.5 if self.half_pixel_centers else 0)

    def _ratio(self) -> Pair:
        if self.align_corners and self.length > 1:
            return self.extent - 1, self.length - 1
        return self.extent, self.length

    def _positions(self) -> Array:
        inputs, outputs = map(np.float32, self._ratio())
        return (np.arange(self.length, dtype=np.float32) + self._centre_offset()) * (inputs / outputs)

    def _clamped(self, indices: Array) -> Array:
        return np.clip(indices, 0, self.extent - 1).astype(np.int32)


class FineSampling(Sampling):
    """Finds each position in float32, so that no error adds up, and rounds it to 2048ths. The result's ties go up."""

    fraction_bits = 11
    ties_away = False

    def integer_neighbours(self) -> tuple[Array, Array, Array]:
        inputs, outputs = map(np.float32, self._ratio())
        step, centre = inputs / outputs, self._centre_offset()
        positions = np.arange(self.length, dtype=np.float32) * step + (centre * step - centre)
        fractions, before = np.modf(np.clip(positions, 0, self.extent - 1))
        weights = np.rint(fractions * (1 << self.fraction_bits)).astype(np.int32)
        return self._clamped(before), self._clamped(before + (weights > 0)), weights


class ShortSampling(Sampling):
    """The float weights in 128ths. If they are that short along both axes, no float step of 8-bit data rounds.

    Every term and sum is then below 2^10 and has 14 fraction bits. Enlarging by a power of two gives such weights.
    """

    fraction_bits = 7
    ties_away = False

    @property
    def is_exact(self) -> bool:
        return not np.any(self.float_neighbours()[2] * (1 << self.fraction_bits) % 1)

    def integer_neighbours(self) -> tuple[Array, Array, Array]:
        before, after, weights = self.float_neighbours()
        return before, after, (weights * (1 << self.fraction_bits)).astype(np.int32)


@dataclass(frozen=True)
class ResizeBilinear(Spatial, name="resize_bilinear"):
    """Columns are gathered first, once for each input row. What remains combines whole rows, and so vectorizes.

    By default signed integers are blended as integers, and uint8 as floats. The rounding FINE_WEIGHTS blends either
    8-bit type by `FineSampling`. JOINT_WEIGHTS multiplies a corner's two float weights before it applies them.
    """

    size: Pair
    align_corners: bool
    half_pixel_centers: bool
    layout: str
    rounding: str | None = None

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, (*QUANTIZED, "float32"), "data")
        check_rank(data, 4, "data")
        batch, height, width, channels = shape_in("NHWC", data.shape, self.layout)
        require(height and width, f"data {data} has no pixels")
        return TensorType(shape_in(self.layout, (batch, *self.size, channels), "NHWC"), data.dtype)

    def samplings(self, image_shape: tuple[int, ...]) -> tuple[Sampling, Sampling]:
        """Of the rows and the columns of an NHWC image."""
        modes = self.align_corners, self.half_pixel_centers
        sampling = FineSampling if self.rounding == "FINE_WEIGHTS" else Sampling
        return sampling(image_shape[1], self.size[0], *modes), sampling(image_shape[2], self.size[1], *modes)

    def integer_samplings(self, image_shape: tuple[int, ...], dtype: str) -> tuple[Sampling, Sampling] | None:
        """Those by which integer steps give the result. None if it takes floats."""
        samplings = self.samplings(image_shape)
        if np.dtype(dtype).kind == "i" or self.rounding == "FINE_WEIGHTS":
            return samplings
        rows, columns = (ShortSampling(*astuple(sampling)) for sampling in samplings)
        return (rows, columns) if dtype == "uint8" and rows.is_exact and columns.is_exact else None

    def canonicalize(self, data: Array) -> Array:
        image = data.transpose(permutation(self.layout, "NHWC"))
        if samplings := self.integer_samplings(image.shape, data.dtype.name):
            result = _interpolate_integers(image, *samplings)
        else:
            result = _interpolate_floats(image, *self.samplings(image.shape), self.rounding == "JOINT_WEIGHTS")
        result = result.astype(data.dtype).reshape(image.shape[0], *self.size, image.shape[3])
        return result.transpose(permutation("NHWC", self.layout))


def _interpolate_integers(image: Array, rows: Sampling, columns: Sampling) -> Array:
    """Nothing is rounded before the end, so one axis can follow the other. Only int16 data needs int64."""

    def along(values: Array, axis: int, sampling: Sampling, dtype: str) -> Array:
        *neighbours, weights = sampling.integer_neighbours()
        first, second = (take(values, indices, axis).astype(dtype) for indices in neighbours)
        return sampling.blend(first, second, weights[:, None])

    resized_columns = along(image, 2, columns, "int32").reshape(*image.shape[:2], -1)
    return rows.round_blended(along(resized_columns, 1, rows, "int64" if image.dtype == "int16" else "int32"))


def _interpolate_floats(image: Array, rows: Sampling, columns: Sampling, joins_weights: bool) -> Array:
    """The order of the four terms can change a uint8 result. They go by columns, or with joint weights by rows."""
    top, bottom, down = rows.float_neighbours()
    left, right, across = columns.float_neighbours()
    down, across = down[:, None], np.repeat(across, image.shape[3])
    terms = []
    for column, column_weights in (left, 1 - across), (right, across):
        resized_columns = take(image, column, 2).reshape(*image.shape[:2], -1)
        for row, row_weights in (top, 1 - down), (bottom, down):
            corner = take(resized_columns, row, 1).astype(np.float32)
            terms.append(
                corner * (row_weights * column_weights) if joins_weights else corner * row_weights * column_weights
            )
    if joins_weights:
        terms[1:3] = terms[2], terms[1]
    total = sum(terms[1:], terms[0])
    return total if image.dtype == "float32" else (total + 0.5).astype(np.int32)


@constructor
def resize_bilinear(
    data: Expression, size: Any, align_corners: bool = False, half_pixel_centers: bool = False, layout: str = "NHWC"
) -> Expression:
    """Interpolate to a height and width. Integers keep their scale and zero point."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    modes = bool(align_corners), bool(half_pixel_centers)
    return ResizeBilinear(read_pair(size, "size"), *modes, read_layout(layout, "NCHW"))(data)
