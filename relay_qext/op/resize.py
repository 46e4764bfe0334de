"""Resizing images. Sizes are static, so each output's sources and weights are constants."""

from dataclasses import dataclass
from typing import Any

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
from relay_qext.quant.fixed_point import round_ties_away, shift_ties_away

_FRACTION_BITS = 10
_ONE = 1 << _FRACTION_BITS


@dataclass(frozen=True)
class Sampling:
    """Where the `length` outputs of one axis lie among its `extent` inputs."""

    extent: int
    length: int
    align_corners: bool
    half_pixel_centers: bool

    def nearest(self) -> Array:
        positions = self._positions()
        indices = round_ties_away(positions) if self.align_corners else positions.astype(np.int64)
        return np.minimum(indices, self.extent - 1)

    def float_neighbours(self) -> tuple[Array, Array, Array]:
        """The inputs before and after each output, and the float32 weight of the second."""
        positions = self._positions() - np.float32(self.half_pixel_centers / 2)
        before = np.maximum(np.floor(positions), 0)
        return self._inside(before), self._inside(np.ceil(positions)), positions - before

    def integer_neighbours(self) -> tuple[Array, Array, Array]:
        """The same with a weight in 1024ths. The step is rounded to those too, so the last outputs may overshoot."""
        inputs, outputs = self._ratio()
        step = (_ONE * inputs + outputs // 2) // outputs
        positions = np.maximum(np.arange(self.length) * step + self.half_pixel_centers * (step // 2 - _ONE // 2), 0)
        before, fractions = np.divmod(positions, _ONE)
        return self._inside(before), self._inside(before + (fractions > 0)), fractions.astype(np.int32)

    def _ratio(self) -> Pair:
        shortens = self.align_corners and self.length > 1
        return self.extent - shortens, self.length - shortens

    def _positions(self) -> Array:
        inputs, outputs = map(np.float32, self._ratio())
        return (np.arange(self.length, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)) * (inputs / outputs)

    def _inside(self, indices: Array) -> Array:
        return np.clip(indices, 0, self.extent - 1).astype(np.int32)


@dataclass(frozen=True)
class ResizeBilinear(Spatial, name="resize_bilinear"):
    """Columns are gathered first, once for each input row. What remains combines whole rows, and so vectorizes."""

    size: Pair
    align_corners: bool
    half_pixel_centers: bool
    layout: str

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, (*QUANTIZED, "float32"), "data")
        check_rank(data, 4, "data")
        batch, height, width, channels = shape_in("NHWC", data.shape, self.layout)
        require(height and width, f"data {data} has no pixels")
        return TensorType(shape_in(self.layout, (batch, *self.size, channels), "NHWC"), data.dtype)

    def samplings(self, image_shape: tuple[int, ...]) -> tuple[Sampling, Sampling]:
        """Of the rows and the columns of an NHWC image."""
        modes = self.align_corners, self.half_pixel_centers
        return Sampling(image_shape[1], self.size[0], *modes), Sampling(image_shape[2], self.size[1], *modes)

    def canonicalize(self, data: Array) -> Array:
        image = data.transpose(permutation(self.layout, "NHWC"))
        interpolate = _in_integers if data.dtype.kind == "i" else _in_floats
        result = interpolate(image, *self.samplings(image.shape)).astype(data.dtype)
        return result.reshape(image.shape[0], *self.size, image.shape[3]).transpose(permutation("NHWC", self.layout))


def blend(first: Array, second: Array, weight: Array) -> Array:
    """Interpolate integers along one axis, which adds 10 bits of fraction."""
    return first * _ONE + (second - first) * weight


def round_blended(value: Array) -> Array:
    return shift_ties_away(value, 2 * _FRACTION_BITS)


def _in_integers(image: Array, rows: Sampling, columns: Sampling) -> Array:
    """Nothing is rounded before the end, so the axes separate. Only int16 outgrows int32."""

    def along(values: Array, axis: int, sampling: Sampling, dtype: str) -> Array:
        *neighbours, weights = sampling.integer_neighbours()
        first, second = (take(values, indices, axis).astype(dtype) for indices in neighbours)
        return blend(first, second, weights[:, None])

    wide = along(image, 2, columns, "int32").reshape(*image.shape[:2], -1)
    return round_blended(along(wide, 1, rows, "int32" if image.dtype == "int8" else "int64"))


def _in_floats(image: Array, rows: Sampling, columns: Sampling) -> Array:
    """uint8 rounds the float32 sum, so the order of its operations matters, and the axes do not separate."""
    top, bottom, down = rows.float_neighbours()
    left, right, across = columns.float_neighbours()
    down, across = down[:, None], np.repeat(across, image.shape[3])
    terms = []
    for column, column_weights in (left, 1 - across), (right, across):
        wide = take(image, column, 2).reshape(*image.shape[:2], -1)
        for row, row_weights in (top, 1 - down), (bottom, down):
            terms.append(take(wide, row, 1).astype(np.float32) * row_weights * column_weights)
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
