"""Two-dimensional convolution: plain, grouped and depthwise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relay_qext.graph import Array, Convolution, Pair, TensorType, window_positions
from relay_qext.graph.layouts import permuted
from relay_qext.op.arguments import (
    centred,
    check_rank,
    permutation,
    read_layout,
    read_padding,
    read_pair,
    require,
    shape_in,
)
from relay_qext.op.binding.attributes import Attributes, take
from relay_qext.op.layout import Relayout, Spatial, requested_order
from relay_qext.op.linear import NO_BIAS, Linear, product_dtype, read_linear
from relay_qext.op.operator import Expression, constructor
from relay_qext.quant.fixed_point import limits


@dataclass(frozen=True)
class Windowed(Linear, Spatial):
    """The parameters and the layout rule of a convolution, transposed or not."""

    kernel_size: Pair | None
    channels: int | None
    strides: Pair
    padding: tuple[int, int, int, int]  # top, left, bottom, right
    dilation: Pair
    groups: int
    data_layout: str
    kernel_layout: str

    layout_field = "data_layout"

    def to_attributes(self) -> Attributes:
        return super().to_attributes() | {"out_layout": ""}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        names = "kernel_size", "channels", "strides", "padding", "dilation", "groups", "data_layout", "kernel_layout"
        window = read_window(*(take(attributes, name) for name in (*names, "out_layout")))
        return super().from_attributes(attributes | dict(zip(names, window, strict=True)))

    def convert(self, layouts: Sequence[str], *operands: TensorType) -> Relayout:
        """The second layout is the kernel's. Its scales always belong to the O axis, so they need no change."""
        kernel = requested_order(self.name, self.kernel_layout, layouts[1] if len(layouts) > 1 else "default")
        moved = super().convert([layouts[0], *layouts[2:]], *operands)
        data, _, bias = moved.operands
        operator = replace(moved.operation, kernel_layout=permuted(self.kernel_layout, kernel))
        return Relayout(operator, (data, kernel, bias), moved.results)

    def check_declared_sizes(self, filters: int, window: Sequence[int], weight: TensorType) -> None:
        require(self.channels in (None, filters), f"channels is {self.channels}, but weight {weight} has {filters}")
        require(self.kernel_size in (None, tuple(window)), f"kernel_size is {self.kernel_size}, but weight is {weight}")


@dataclass(frozen=True)
class Conv2D(Windowed, name="conv2d"):
    def result_type(self, data: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        check_rank(data, 4, "data")
        check_rank(weight, 4, "the weight")
        batch, height, width, depth = shape_in("NHWC", data.shape, self.data_layout)
        filters, *window, filter_depth = shape_in("OHWI", weight.shape, self.kernel_layout)
        if self._has_depth_multiplier_axis(depth, filters):
            filters, filter_depth = filters * filter_depth, 1
        require(
            weight.size and filter_depth * self.groups == depth and filters % self.groups == 0,
            f"weight {weight} ({self.kernel_layout}) does not fit data {data} ({self.data_layout}) "
            f"in {self.groups} group(s)",
        )
        self.check_declared_sizes(filters, window, weight)
        top, left, bottom, right = self.padding
        size = window_positions(
            (height + top + bottom, width + left + right), tuple(window), self.strides, self.dilation
        )
        return self.checked_result(
            shape_in(self.data_layout, (batch, *size, filters), "NHWC"), filters, data, weight, bias
        )

    def canonicalize(self, data: Array, weight: Array, bias: Array) -> Array:
        dtype, (top, left, bottom, right) = product_dtype(data, weight), self.padding
        image = data.transpose(permutation(self.data_layout, "NHWC"))
        low, high = limits(data.dtype)
        if not low <= self.input.zero_point <= high:  # the padding needs a wider type
            image = image.astype(dtype)
        padded = np.pad(image, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=self.input.zero_point)
        filters = centred(self.filters(weight, image.shape[3]), self.kernel, dtype)
        sums = Convolution(self.strides, self.dilation)(centred(padded, self.input, dtype), filters)
        return self.finish(sums, bias, data.dtype.name).transpose(permutation("NHWC", self.data_layout))

    def filters(self, weight: Array, data_channels: int) -> Array:
        """The weight as OHWI, with one filter for each output channel."""
        weight = weight.transpose(permutation(self.kernel_layout, "OHWI"))
        if self._has_depth_multiplier_axis(data_channels, weight.shape[0]):
            return weight.transpose(0, 3, 1, 2).reshape(-1, *weight.shape[1:3], 1)
        return weight

    def _has_depth_multiplier_axis(self, data_channels: int, filters: int) -> bool:
        """Relay lets a depthwise weight have the channel as its O axis and the multiplier as its I axis."""
        return self.groups == data_channels == filters > 1


@constructor
def conv2d(
    data: Expression,
    kernel: Expression,
    input_zero_point: Any,
    kernel_zero_point: Any,
    input_scale: Any,
    kernel_scale: Any,
    kernel_size: Any = None,
    channels: int | None = None,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str | None = None,
    *,
    bias: Expression = None,
    output_scale: Any = None,
    output_zero_point: Any = None,
    activation: str | None = None,
    rounding: str | None = None,
    accumulator: str | None = None,
    compressed: bool = False,
) -> Expression:
    """A convolution whose padding stands for real zeros, with one kernel scale or one per output channel.

    The result is the int32 sum. With `output_scale` it is requantized to the data's type, by default rounding DOUBLE,
    or WIDE from a 64-bit accumulator. `compressed` is as for `dense`.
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
    return Conv2D(*(shared + window), compressed=bool(compressed))(data, kernel, NO_BIAS if bias is None else bias)


def read_window(
    kernel_size: Any,
    channels: int | None,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
) -> tuple[Pair | None, int | None, Pair, tuple[int, int, int, int], Pair, int, str, str]:
    """The fields that `Windowed` adds, from a constructor's arguments."""
    require(groups > 0, f"groups must be positive, got {groups}")
    require(out_layout in ("", data_layout), f"out_layout {out_layout!r} differs from data_layout {data_layout!r}")
    return (
        None if kernel_size is None else read_pair(kernel_size, "kernel_size"),
        None if channels is None else int(channels),
        read_pair(strides, "strides"),
        read_padding(padding),
        read_pair(dilation, "dilation"),
        int(groups),
        read_layout(data_layout, "NCHW", "data_layout"),
        read_layout(kernel_layout, "OIHW", "kernel_layout"),
    )
