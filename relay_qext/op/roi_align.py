"""Pooling of boxes by bilinear samples. Boxes are rounded to fixed point once, and all that follows is integer."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relay_qext.graph import Array, Pair, TensorType, take
from relay_qext.op.arguments import (
    QUANTIZED,
    centred,
    check_dtype,
    check_output,
    check_quantization,
    check_rank,
    permutation,
    read_choice,
    read_layout,
    read_pair,
    read_quantization,
    require,
    shape_in,
)
from relay_qext.op.binding.attributes import Attributes
from relay_qext.op.layout import Spatial
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import divide_ties_away, round_ties_away, widen
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale

_POSITION_BITS = 12
_PIXEL = 1 << _POSITION_BITS
_POOLED_BITS = 14  # fraction bits of a pooled value; a centred int16 with this many still fits int32
_FARTHEST = 2.0**20  # in pixels
_MOST_SAMPLES = 1 << 22  # in one bin. A sample has 16 + 2 * 12 bits, so their sum fits int64


@dataclass(frozen=True, eq=False)
class _Samples:
    """Along one axis. Pixels and weights are [box, bin, sample, neighbour below or above]."""

    pixels: Array
    weights: Array
    count: Array  # [box, 1, 1], or one number for all


@dataclass(frozen=True)
class RoiAlign(Spatial, name="roi_align"):
    input: Quantization
    output: Quantization
    pooled_size: Pair
    spatial_scale: float
    sample_ratio: int  # -1: about one sample for each pixel
    layout: str
    mode: str

    def to_attributes(self) -> Attributes:
        return super().to_attributes() | {"mode": self.mode.lower()}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        mode = read_choice(attributes.get("mode"), ("AVG", "MAX"), "mode")
        return super().from_attributes(attributes | {"mode": mode})

    def result_type(self, data: TensorType, rois: TensorType) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_rank(data, 4, "data")
        check_quantization(self.input, data, "data")
        check_dtype(rois.dtype, ("float32",), "rois")
        require(rois.shape[1:] == (5,), f"rois must have shape [boxes, 5], got {rois}")
        require(data.size, f"data must not be empty, got {data}")
        _, *size, channels = shape_in("NHWC", data.shape, self.layout)
        samples = math.prod(map(self._most_samples, size, self.pooled_size))
        require(samples <= _MOST_SAMPLES, f"a bin may take at most {_MOST_SAMPLES} samples, got {samples}")
        shape = shape_in(self.layout, (rois.shape[0], *self.pooled_size, channels), "NHWC")
        return check_output(self.output, TensorType(shape, data.dtype))

    def canonicalize(self, data: Array, rois: Array) -> Array:
        image = data.transpose(permutation(self.layout, "NHWC"))
        batches, height, width, channels = image.shape
        batch = _bounded(rois[:, 0], 0, batches - 1).astype(np.int32).reshape(-1, 1, 1, 1, 1, 1, 1)
        # The product of two float32 values is exact in float64, so no target can round it differently.
        corners = _bounded(rois[:, 1:].astype(np.float64) * self.spatial_scale, -_FARTHEST, _FARTHEST)
        corners = round_ties_away(corners * _PIXEL)[:, :, None, None]
        rows = self._samples(corners[:, 1], corners[:, 3], height, self.pooled_size[0])
        columns = self._samples(corners[:, 0], corners[:, 2], width, self.pooled_size[1])

        # `pixels` and `weights` are [box, bin row, bin column, sample, neighbour].
        down, across = np.s_[:, :, None, :, None, :, None], np.s_[:, None, :, None, :, None, :]
        bins = (rois.shape[0], *self.pooled_size)
        pixels = ((batch * height + rows.pixels[down]) * width + columns.pixels[across]).reshape(*bins, -1, 4)
        weights = (rows.weights[down] * columns.weights[across]).reshape(pixels.shape)

        def weighted(pixel: Array, weight: Array) -> Array:
            return centred(take(image.reshape(-1, channels), pixel), self.input, "int64") * widen(weight)[..., None]

        if self.mode == "MAX":
            first, *others = (weighted(pixels[..., neighbour], weights[..., neighbour]) for neighbour in range(4))
            total, count = np.max(sum(others, first), 3), np.int64(1)
        else:
            total = np.sum(weighted(pixels.reshape(*bins, -1), weights.reshape(*bins, -1)), 3)
            count = rows.count * columns.count
            count = count[..., None] if count.ndim else count
        pooled = divide_ties_away(total, _positive(count << (2 * _POSITION_BITS - _POOLED_BITS)))
        steps = rescale(pooled, self.input.scale / self.output.scale / 2**_POOLED_BITS, "TONEAREST")
        return OutputStage.of(data.dtype.name, self.output)(steps).transpose(permutation("NHWC", self.layout))

    def _most_samples(self, size: int, bins: int) -> int:
        """Shapes are static, so an adaptive count stops at that of a box twice as large as the image."""
        return self.sample_ratio if self.sample_ratio > 0 else -(-2 * size // bins)

    def _samples(self, start: Array, end: Array, size: int, bins: int) -> _Samples:
        """Sample s of n in bin b lies at start + extent * (b + (s + 1/2) / n) / bins."""
        extent, most_samples = np.maximum(end - start, _PIXEL), self._most_samples(size, bins)
        count: Array = np.int64(most_samples)
        if self.sample_ratio <= 0:
            count = np.minimum((extent + (bins * _PIXEL - 1)) // (bins * _PIXEL), most_samples)
        # A box with fewer samples repeats its last, which a maximum ignores and an average gives no weight.
        slots = np.arange(most_samples, dtype=np.int64)
        half_samples = 2 * (np.arange(bins, dtype=np.int64)[:, None] * count + np.minimum(slots, count - 1)) + 1
        position = (start + (extent * half_samples + bins * count) // _positive(2 * bins * count))[..., None]
        contributes = (position >= -_PIXEL) & (position <= size * _PIXEL)
        if self.mode == "AVG":
            contributes = contributes & (slots < count)[..., None]
        position = np.clip(position, 0, (size - 1) * _PIXEL)
        below = (position >> _POSITION_BITS).astype(np.int32)
        fraction = (position & (_PIXEL - 1)).astype(np.int32)
        neighbour = np.arange(2, dtype=np.int32)
        weights = np.where(contributes, np.where(neighbour == 1, fraction, _PIXEL - fraction), 0)
        return _Samples(np.minimum(below + neighbour, size - 1), weights, count)


def _positive(divisor: Array) -> Array:
    """Show the host that a divisor is positive. Otherwise Relay's vector division can fail LLVM's verifier."""
    return np.maximum(divisor, 1)


def _bounded(value: Array, low: float, high: float) -> Array:
    """A clip that takes NaN to `low`. Targets disagree on the minimum and maximum of NaN."""
    return np.where(value > low, np.minimum(value, high), low)


@constructor
def roi_align(
    data: Expression,
    rois: Expression,
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
) -> Expression:
    """Relay's `vision.roi_align` on quantized data. Each row of `rois` is float32 [batch, left, top, right, bottom].

    Positions are rounded to 1/4096 of a pixel, and each bin's mean or maximum to 2^-14 of an input step, which is then
    rescaled TONEAREST.
    """
    require(2.0**-126 <= spatial_scale < 2.0**127, f"spatial_scale must be a positive float32, got {spatial_scale}")
    return RoiAlign(
        read_quantization(input_scale, input_zero_point),
        read_quantization(output_scale, output_zero_point),
        read_pair(pooled_size, "pooled_size"),
        float(np.float32(spatial_scale)),
        int(sample_ratio) if sample_ratio > 0 else -1,
        read_layout(layout, "NCHW"),
        read_choice(mode, ("AVG", "MAX"), "mode"),
    )(data, rois)
