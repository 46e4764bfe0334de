"""The geometry of sliding windows, over two or three spatial axes."""

import math
from collections.abc import Sequence

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.limits import MAX_TENSOR_BYTES, check_limit
from relay_qext.graph import Array, Pair
from relay_qext.op.arguments import require
from relay_qext.op.transposed import PhasedAxis, Phases

Sizes = tuple[int, ...]


def strides_of(layer: Layer, rank: int = 2) -> Sizes:
    return _positive([layer.options[f"stride_{axis}"] for axis in "dhw"[-rank:]], "the stride")


def dilation_of(layer: Layer, rank: int = 2) -> Sizes:
    if layer.name == "TRANSPOSE_CONV" or layer.name.endswith("POOL_2D"):
        return 1, 1
    return _positive([layer.options[f"dilation_{axis}_factor"] for axis in "dhw"[-rank:]], "the dilation")


def pool_size_of(layer: Layer) -> Sizes:
    return _positive([layer.options["filter_height"], layer.options["filter_width"]], "the filter size")


def padding_of(layer: Layer, shape: Sizes, window: Sizes) -> tuple[Pair, ...]:
    """The padding before and after each spatial axis.

    SAME pads enough for ceil(size / stride) outputs. If the total is odd, the extra pixel goes at the end.
    """
    rank = len(window)
    if layer.options["padding"] == "VALID":
        return ((0, 0),) * rank
    axes = zip(shape[1:-1], window, strides_of(layer, rank), dilation_of(layer, rank), strict=True)
    totals = []
    for size, taps, stride, dilation in axes:
        outputs = (size + stride - 1) // stride
        span = (taps - 1) * dilation + 1
        totals.append(max(0, (outputs - 1) * stride + span - size))
    padded = [size + total for size, total in zip(shape, [0, *totals, 0], strict=True)]
    check_size("its padded input", padded)
    return tuple((total // 2, total - total // 2) for total in totals)


def convolution_padding(layer: Layer, shape: Sizes, window: Sizes) -> tuple[Pair, ...]:
    """Like `padding_of`, for a filter that must fit the padded input.

    Only a file that declares its output empty may have a larger filter, and only where the interpreter's size,
    (size - span + stride) / stride rounded towards 0, is not negative.
    """
    rank = len(window)
    padding = padding_of(layer, shape, window)
    axes = zip(shape[1:-1], window, padding, strides_of(layer, rank), dilation_of(layer, rank), strict=True)
    for size, taps, sides, stride, dilation in axes:
        shortfall = (taps - 1) * dilation + 1 - size - sum(sides)
        require(
            size > 0 and (shortfall <= 0 or (0 in layer.output.shape and shortfall < 2 * stride)),
            f"the filter {list(window)}, with dilation {dilation}, is larger than the input {list(shape)}",
        )
    return padding


def sides_of(padding: Sequence[Pair]) -> tuple[int, int, int, int]:
    """Top, left, bottom and right, as `qext.op` takes them."""
    (top, bottom), (left, right) = padding
    return top, left, bottom, right


def phases_of(layer: Layer, data: Array, window: Sizes, channels: int) -> Phases:
    """The geometry of a transposed convolution. Its first input is the output's shape, whose batch size is ignored."""
    shape = tuple(layer.integers(0, "output shape"))
    rank = len(window)
    require(
        len(shape) == data.ndim and min(shape) > 0 and shape[-1] == channels,
        f"its output shape must be {data.ndim} positive sizes that end in {channels}, got {list(shape)}",
    )
    shape = (data.shape[0], *shape[1:])
    check_size("its output", shape)
    geometry = strides_of(layer, rank), dilation_of(layer, rank), padding_of(layer, shape, window)
    axes = []
    for extent, length, taps, stride, dilation, padding in zip(
        data.shape[1:-1], shape[1:-1], window, *geometry, strict=True
    ):
        require(
            extent == (length + sum(padding) - (taps - 1) * dilation - 1) // stride + 1 > 0,
            f"its output shape {list(shape)} does not fit its input {list(data.shape)}",
        )
        axes.append(PhasedAxis(extent, taps, stride, dilation, padding[0], length))
    check_size("its split weight", [channels, data.shape[-1], *(axis.phases * axis.window for axis in axes)])
    return Phases(tuple(axes))


def check_size(subject: str, shape: Sequence[int]) -> None:
    """Limit a shape that comes from numbers in the file, and so may be huge however small the file is."""
    check_limit(subject, math.prod(shape), "elements", MAX_TENSOR_BYTES)


def _positive(sizes: list[int], what: str) -> Sizes:
    require(min(sizes) > 0, f"{what} must be positive, got {sizes}")
    return tuple(sizes)
