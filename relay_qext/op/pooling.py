"""Average and maximum over windows. Both work on the raw integers, and requantize only if asked to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relay_qext.graph import Array, Convolution, Pair, TensorType, WindowMaximum, window_positions
from relay_qext.op.arguments import (
    QUANTIZED,
    check_dtype,
    check_output,
    check_quantization,
    check_rank,
    permutation,
    read_activation,
    read_layout,
    read_padding,
    read_pair,
    read_quantization,
    require,
    shape_in,
)
from relay_qext.op.binding.attributes import Attributes, take
from relay_qext.op.conversion import Requantize
from relay_qext.op.layout import Spatial
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import divide_ties_away, limits
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization


@dataclass(frozen=True)
class Pool2D(Spatial):
    input: Quantization
    output: Quantization
    pool_size: Pair
    strides: Pair
    padding: tuple[int, int, int, int]  # top, left, bottom, right
    dilation: Pair
    ceil_mode: bool
    layout: str
    activation: str | None

    def to_attributes(self) -> Attributes:
        return super().to_attributes() | {"out_layout": ""}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        names = "pool_size", "strides", "padding", "dilation", "ceil_mode", "layout"
        window = _read_window(*(take(attributes, name) for name in (*names, "out_layout")))
        attributes["activation"] = read_activation(attributes.get("activation"))
        return super().from_attributes(attributes | dict(zip(names, window, strict=True)))

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_rank(data, 4, "data")
        check_quantization(self.input, data, "data")
        batch, height, width, channels = shape_in("NHWC", data.shape, self.layout)
        rows, columns = self.borders()
        size = window_positions((height + sum(rows), width + sum(columns)), self.pool_size, self.strides, self.dilation)
        result = TensorType(shape_in(self.layout, (batch, *size, channels), "NHWC"), data.dtype)
        return result if self.input == self.output and not self.activation else check_output(self.output, result)

    def canonicalize(self, data: Array) -> Array:
        pooled = self.pool(data.transpose(permutation(self.layout, "NHWC"))).astype(data.dtype)
        if self.input != self.output:
            pooled = Requantize(self.input, self.output, "DOUBLE", data.dtype.name).canonicalize(pooled)
        return self.stage_for(data.dtype.name).clamp(pooled).transpose(permutation("NHWC", self.layout))

    def pool(self, image: Array) -> Array:
        raise NotImplementedError

    def stage_for(self, dtype: str) -> OutputStage:
        return OutputStage.of(dtype, self.output, self.activation)

    def borders(self) -> tuple[Pair, Pair]:
        """The padding before and after each axis. `ceil_mode` adds what the last, partial window needs."""
        top, left, bottom, right = self.padding
        extra = [stride - 1 if self.ceil_mode else 0 for stride in self.strides]
        return (top, bottom + extra[0]), (left, right + extra[1])

    def padded(self, image: Array, fill: int) -> Array:
        return np.pad(image, [(0, 0), *self.borders(), (0, 0)], constant_values=fill)


@dataclass(frozen=True)
class AveragePool2D(Pool2D, name="avg_pool2d"):
    count_include_pad: bool

    def pool(self, image: Array) -> Array:
        sums = self._window_sums(self.padded(image, 0).astype(np.int32))
        in_image, divisors = self.counts(*image.shape[1:3])
        return divide_ties_away(sums + (divisors - in_image) * self.input.zero_point, np.maximum(divisors, 1))

    def counts(self, height: int, width: int) -> tuple[Array, Array]:
        """For each window, how many of its positions lie in the image, and the divisor of its average."""
        in_image, divisors = [], []
        for axis, (extent, border) in enumerate(zip((height, width), self.borders(), strict=True)):
            padding = self.padding[axis], self.padding[axis + 2]
            inside = np.pad(np.ones(extent, np.int32), padding)
            extra = border[1] - padding[1]
            in_image.append(self._count_along(axis, inside, extra))
            divisors.append(self._count_along(axis, inside | self.count_include_pad, extra))
        return np.outer(*in_image)[None, :, :, None], np.outer(*divisors)[None, :, :, None]

    def _count_along(self, axis: int, marks: Array, extra: int) -> Array:
        """How many marks each window covers along one axis, which `ceil_mode` has lengthened by `extra`."""
        span = (self.pool_size[axis] - 1) * self.dilation[axis] + 1
        windows = sliding_window_view(np.pad(marks, (0, extra)), span)
        return windows[:: self.strides[axis], :: self.dilation[axis]].sum(1, np.int32)

    def _window_sums(self, image: Array) -> Array:
        return Convolution(self.strides, self.dilation)(image, np.ones((image.shape[3], *self.pool_size, 1), np.int32))


@dataclass(frozen=True)
class MaxPool2D(Pool2D, name="max_pool2d"):
    def pool(self, image: Array) -> Array:
        return WindowMaximum(self.pool_size, self.strides, self.dilation)(self.padded(image, limits(image.dtype)[0]))


@constructor
def avg_pool2d(
    data: Expression,
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
    *,
    activation: str | None = None,
) -> Expression:
    """The mean of each window's integers, with ties away from zero. TFLite has `count_include_pad=False`."""
    source = read_quantization(input_scale, input_zero_point)
    destination = read_quantization(output_scale, output_zero_point)
    window = _read_window(pool_size, strides, padding, dilation, ceil_mode, layout, out_layout)
    return AveragePool2D(source, destination, *window, read_activation(activation), bool(count_include_pad))(data)


@constructor
def max_pool2d(
    data: Expression,
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    ceil_mode: bool = False,
    layout: str = "NHWC",
    out_layout: str = "",
    *,
    activation: str | None = None,
) -> Expression:
    """The largest integer of each window. Padding never wins."""
    source = read_quantization(input_scale, input_zero_point)
    destination = read_quantization(output_scale, output_zero_point)
    window = _read_window(pool_size, strides, padding, dilation, ceil_mode, layout, out_layout)
    return MaxPool2D(source, destination, *window, read_activation(activation))(data)


def _read_window(
    size: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool, layout: str, out_layout: str
) -> tuple[Pair, Pair, tuple[int, int, int, int], Pair, bool, str]:
    require(out_layout in ("", layout), f"out_layout {out_layout!r} differs from layout {layout!r}")
    return (
        read_pair(size, "pool_size"),
        read_pair(strides, "strides"),
        read_padding(padding),
        read_pair(dilation, "dilation"),
        bool(ceil_mode),
        read_layout(layout, "NCHW"),
    )
