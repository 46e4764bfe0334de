"""Transposed convolution, as an ordinary convolution that computes every phase of the stride at once.

Input i and tap k add to position i*s + k. Writing that position as q*s + p, with a phase p below the stride s,

    y[q*s + p] = sum over j of x[q - j] * w[j*s + p]

So each phase is a convolution of stride 1 with every s-th tap, and no inserted zero is multiplied.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from relay_qext.graph import Array, Pair, TensorType, take
from relay_qext.op.arguments import check_rank, permutation, read_padding, require, shape_in
from relay_qext.op.convolution import Conv2D, Windowed, read_window
from relay_qext.op.linear import NO_BIAS, read_linear
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.parameters import Quantization


class Part(NamedTuple):
    """One phase as a convolution of its own, along one axis."""

    phase: int
    gap: int  # the places without a tap at the start of its window, which are dropped
    before: int  # its padding, which may be negative
    after: int


@dataclass(frozen=True)
class PhasedAxis:
    """One spatial axis. Of all the positions that some tap reaches, `length` are kept, after the first `skipped`."""

    extent: int
    taps: int
    stride: int
    dilation: int
    skipped: int
    length: int

    @property
    def phases(self) -> int:
        return min(self.stride, self.skipped + self.length)

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation // self.stride + 1

    @property
    def first_step(self) -> int:
        """The first q that is computed. The input is never cropped."""
        return min(self.skipped // self.stride, self.window - 1)

    @property
    def padding(self) -> Pair:
        last_step = (self.skipped + self.length - 1) // self.stride
        return self.window - 1 - self.first_step, max(0, last_step + 1 - self.extent)

    @property
    def kept(self) -> slice:
        start = self.skipped - self.first_step * self.stride
        return slice(start, start + self.length)

    def sources(self) -> tuple[Array, Array]:
        """For each phase and place in the window, the original tap, and whether there is one."""
        offsets = np.arange(self.phases)[:, None] + self.stride * np.arange(self.window)[::-1]
        taps, between = np.divmod(offsets.ravel(), self.dilation)
        return taps, (between == 0) & (taps < self.taps)

    def parts(self) -> list[Part]:
        """A convolution for each phase that computes only what is kept, in the order of the kept positions."""
        exists = self.sources()[1].reshape(self.phases, self.window)
        steps, parts = -(-self.length // self.stride), []
        for position in range(min(self.stride, self.length)):
            step, phase = divmod(self.kept.start + position, self.stride)
            gap = int(np.argmax(exists[phase]))
            before = self.padding[0] - gap - step
            parts.append(Part(phase, gap, before, steps + self.window - gap - 1 - self.extent - before))
        return parts


@dataclass(frozen=True)
class Phases:
    """For any number of spatial axes. The ordinary convolution's channels run over groups, phases, then filters."""

    axes: tuple[PhasedAxis, ...]
    groups: int = 1

    @property
    def padding(self) -> tuple[Pair, ...]:
        return tuple(axis.padding for axis in self.axes)

    def filters(self, weights: Array, zero: Any = 0) -> Array:
        """The ordinary convolution's weights. Like `weights`, they are [output channels, *window, input channels].

        `zero` fills the places that have no tap. It is one value, or one for each output channel.
        """
        fill = np.asarray(zero, weights.dtype).reshape(-1, *[1] * (weights.ndim - 1))
        for position, axis in enumerate(self.axes, start=1):
            taps, exists = axis.sources()
            weights = take(weights, taps, position)
            if not exists.all():
                weights = np.where(exists.reshape(-1, *[1] * (weights.ndim - position - 1)), weights, fill)
        split = [size for axis in self.axes for size in (axis.phases, axis.window)]
        weights = weights.reshape(self.groups, -1, *split, weights.shape[-1])
        last = weights.ndim - 1
        phase_axes, window_axes = range(2, last, 2), range(3, last, 2)
        ordered = weights.transpose(0, *phase_axes, 1, *window_axes, last)
        return ordered.reshape(-1, *split[1::2], weights.shape[-1])

    @property
    def can_be_split(self) -> bool:
        """Whether `one_by_one` applies, and would spare some zeros."""
        parts = [part for axis in self.axes for part in axis.parts()]
        crops_data = any(min(part.before, part.after) < 0 for part in parts)
        return self.groups == 1 and any(part.gap for part in parts) and not crops_data

    def one_by_one(self, filters: Array, convolve: Callable[[Array, tuple[Pair, ...]], Array]) -> Array:
        """The interleaved result, from a convolution of each phase with its own part of `filters` and its padding."""
        filters = filters.reshape(*(axis.phases for axis in self.axes), -1, *filters.shape[1:])
        results = []
        for parts in product(*(axis.parts() for axis in self.axes)):
            own = filters[(*(part.phase for part in parts), slice(None), *(slice(part.gap, None) for part in parts))]
            results.append(convolve(own, tuple((part.before, part.after) for part in parts)))
        return Phases(tuple(replace(axis, skipped=0) for axis in self.axes)).interleave(np.concatenate(results, -1))

    def tiled(self, values: Array) -> Array:
        """Repeat a per-channel bias, scale or zero point for each phase."""
        if values.ndim == 0:
            return values
        count = math.prod(axis.phases for axis in self.axes)
        rows = values.reshape(self.groups, 1, -1)
        return np.broadcast_to(rows, (self.groups, count, rows.shape[2])).reshape(-1)

    def interleave(self, result: Array) -> Array:
        """Move the phases from the channels into space, and crop."""
        batch, *steps, _ = result.shape
        rank = len(steps)
        phases = [axis.phases for axis in self.axes]
        # From [batch, *steps, group, *phases, filter] to [batch, step, phase, step, phase, ..., group, filter].
        paired = [axis for index in range(1, rank + 1) for axis in (index, index + rank + 1)]
        spread = result.reshape(batch, *steps, self.groups, *phases, -1).transpose(0, *paired, rank + 1, 2 * rank + 2)
        whole = spread.reshape(batch, *np.multiply(steps, phases), -1)
        return whole[(slice(None), *(axis.kept for axis in self.axes))]


@dataclass(frozen=True)
class Conv2DTranspose(Windowed, name="conv2d_transpose"):
    output_padding: Pair

    def result_type(self, data: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        check_rank(data, 4, "data")
        check_rank(weight, 4, "the weight")
        batch, *extent, depth = shape_in("NHWC", data.shape, self.data_layout)
        group_filters, *window, filter_depth = shape_in("OHWI", weight.shape, self.kernel_layout)
        require(
            weight.size and min(extent) and filter_depth == depth and depth % self.groups == 0,
            f"weight {weight} ({self.kernel_layout}) does not fit data {data} ({self.data_layout}) "
            f"in {self.groups} group(s)",
        )
        filters = group_filters * self.groups
        self.check_declared_sizes(filters, window, weight)
        size = [axis.length for axis in self._phases(extent, window).axes]
        require(min(size) > 0, f"padding {list(self.padding)} leaves no output")
        shape = shape_in(self.data_layout, (batch, *size, filters), "NHWC")
        return self.checked_result(shape, filters, data, weight, bias)

    def canonicalize(self, data: Array, weight: Array, bias: Array, *, splits_phases: bool = False) -> Array:
        """With `splits_phases`, phases whose windows differ in size are separate convolutions."""
        image = data.transpose(permutation(self.data_layout, "NHWC"))
        weight = weight.transpose(permutation(self.kernel_layout, "OHWI"))
        window, depth = weight.shape[1:3], weight.shape[3] // self.groups
        weight = np.moveaxis(weight.reshape(*weight.shape[:3], self.groups, depth), 3, 0).reshape(-1, *window, depth)
        phases = self._phases(image.shape[1:3], window)
        (top, bottom), (left, right) = phases.padding
        scales, zero_points = self.kernel.scale_array(1), self.kernel.zero_point_array(1)
        if (zero_points.astype(weight.dtype) != zero_points).any():  # they fill the gaps in the filters
            weight = weight.astype(np.int16)
        ordinary = Conv2D(**{name: value for name, value in vars(self).items() if name != "output_padding"})
        convolve = replace(
            ordinary,
            kernel=Quantization.of(phases.tiled(scales), phases.tiled(zero_points)),
            kernel_size=None,
            channels=None,
            strides=(1, 1),
            padding=(top, left, bottom, right),
            dilation=(1, 1),
            data_layout="NHWC",
            kernel_layout="OHWI",
        )

        def convolve_phase(filters: Array, padding: tuple[Pair, ...]) -> Array:
            (top, bottom), (left, right) = padding
            return replace(convolve, kernel=self.kernel, padding=(top, left, bottom, right))(image, filters, bias)

        filters = phases.filters(weight, zero_points)
        if splits_phases and phases.can_be_split:
            result = phases.one_by_one(filters, convolve_phase)
        else:
            result = phases.interleave(convolve(image, filters, phases.tiled(bias)))
        return result.transpose(permutation("NHWC", self.data_layout))

    def _phases(self, extent: Sequence[int], window: Sequence[int]) -> Phases:
        def axis(index: int) -> PhasedAxis:
            stride, dilation = self.strides[index], self.dilation[index]
            before, after = self.padding[index::2]
            reached = (extent[index] - 1) * stride + (window[index] - 1) * dilation + 1
            length = reached - before - after + self.output_padding[index]
            return PhasedAxis(extent[index], window[index], stride, dilation, before, length)

        return Phases((axis(0), axis(1)), self.groups)


@constructor
def conv2d_transpose(
    data: Expression,
    weight: Expression,
    input_zero_point: Any,
    kernel_zero_point: Any,
    input_scale: Any,
    kernel_scale: Any,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Any = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Any = (0, 0),
    out_dtype: str | None = None,
    *,
    bias: Expression = None,
    output_scale: Any = None,
    output_zero_point: Any = None,
    activation: str | None = None,
    rounding: str | None = None,
    accumulator: str | None = None,
) -> Expression:
    """The gradient of `conv2d`. `padding` crops the result, and `output_padding` extends its bottom and right.

    The weight's I axis has all the data's channels, and its O axis the filters of one group. The result and the
    keywords are as for `conv2d`.
    """
    window = read_window(
        kernel_size, channels, strides, padding, dilation, groups, data_layout, kernel_layout, out_layout
    )
    shared = read_linear(
        (input_scale, input_zero_point),
        (kernel_scale, kernel_zero_point),
        (output_scale, output_zero_point),
        out_dtype,
        activation,
        rounding,
        accumulator,
    )
    operator = Conv2DTranspose(*(shared + window), read_padding(output_padding)[2:])
    return operator(data, weight, NO_BIAS if bias is None else bias)
