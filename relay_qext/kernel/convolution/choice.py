"""Chooses and shapes the kernel for a convolution, a dense layer or a matrix product."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relay_qext.graph import Array, Pad, is_constant, producer
from relay_qext.kernel.convolution import winograd_plans
from relay_qext.kernel.convolution.depthwise import SlidingDepthwise
from relay_qext.kernel.convolution.depthwise_blocks import blocks
from relay_qext.kernel.convolution.filters import Filters, Needs
from relay_qext.kernel.convolution.split_weights import SplitConvolution
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.convolution.tiling import STAGED_BYTES_PER_CYCLE
from relay_qext.kernel.convolution.winograd import WinogradConvolution
from relay_qext.kernel.window import Window
from relay_qext.op.arguments import permutation
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense

_FEW_PIXELS = 4  # with no more outputs than this, loading the weights dominates, so they stay 8 bits wide
_MOST_SPLIT_TAPS = 4  # each may add a step to the code. With more, the layer sums its windows
_MOST_SHARED_VECTORS = 5  # of channels. With more, the idle lanes of the last one hardly matter

# Prepares a layer's filters from OHWI weights.
Preparation = Callable[[Array, Needs], Filters | None]


@dataclass(frozen=True)
class ImageLayer:
    """A dense layer or a convolution in any layout, as a convolution of NHWC data by OHWI weights."""

    kind: str
    data: Array
    window: Window
    weights: Array
    restore: Callable[[Array], Array]  # from the NHWC result to the layer's


def as_image(layer: Conv2D | Dense, operands: Sequence[Array]) -> ImageLayer:
    data, weight = operands[:2]
    if isinstance(layer, Dense):
        rows = data.reshape(1, -1, 1, data.shape[-1])
        shape = (*data.shape[:-1], len(weight))
        return ImageLayer("dense", rows, Window(rows.shape, (1, 1)), weight[:, None, None], lambda y: y.reshape(shape))
    data = data.transpose(permutation(layer.data_layout, "NHWC"))
    order = permutation("NHWC", layer.data_layout)
    weights = layer.filters(weight, data.shape[3])
    window = Window(data.shape, weights.shape[1:3], layer.strides, layer.dilation, layer.padding)
    data, window = absorb_padding(data, window, layer.input.zero_point)
    kind = "1x1 convolution" if window.is_pointwise else "convolution"
    return ImageLayer(kind, data, window, weights, lambda y: y.transpose(order))


def has_constant_weights(operands: Sequence[Array]) -> bool:
    return bool(operands[0].size) and all(map(is_constant, operands[1:]))


def repeat_channels(data: Array, count: int) -> Array:
    """With a depth multiplier, each channel of the data is first repeated for its filters."""
    return np.broadcast_to(data[..., None], (*data.shape, count // data.shape[3])).reshape(*data.shape[:3], -1)


def absorb_padding(data: Array, window: Window, fill: float) -> tuple[Array, Window]:
    """Fold a preceding `Pad` of height and width into the window, if it pads with `fill`."""
    pad = producer(data)
    if not isinstance(pad, Pad) or pad.fill != fill or any(pad.widths[0] + pad.widths[3]):
        return data, window
    (top, bottom), (left, right) = pad.widths[1:3]
    unpadded = data.node.operands[0]
    above, before, below, after = window.padding
    padding = above + top, before + left, below + bottom, after + right
    return unpadded, replace(window, data_shape=unpadded.shape, padding=padding)


def convolve(kind: str, data: Array, window: Window, weights: Array, prepare: Preparation) -> Array:
    """NHWC data by constant OHWI weights. None if no kernel takes the layer."""
    shape = (data.shape[0], *window.positions, len(weights))
    channels = data.shape[3]
    is_depthwise = weights.shape[3] == 1 and channels > 1
    is_small = math.prod(shape[:3]) <= _FEW_PIXELS
    is_whole = weights.shape[3] == channels
    split_taps = _MOST_SPLIT_TAPS if is_whole and not is_small else 0
    needs = Needs(compact=is_small, pairs_pixels=not is_small, sums_windows=is_whole, split_taps=split_taps)
    filters = prepare(weights, Needs(split_taps=weights[0].size) if is_depthwise else needs)
    if filters is None:
        return None
    if is_depthwise:
        spread = repeat_channels(data, len(weights))
        layouts = blocks(filters.instructions, filters.dot, replace(window, data_shape=spread.shape))
        if fitting := [block for block in layouts if block.window_vectors <= filters.machine.unrolled_vectors]:
            return SlidingDepthwise(filters, min(fitting, key=lambda block: block.cost)).apply(spread)
        if (filters := prepare(weights, Needs())) is None:
            return None
    candidates = [tiled(kind, window, filters, count) for count in _pixel_counts(window, filters)]
    candidates += [tiled(kind, window, filters, shares=shares) for shares in _share_counts(window, filters)]
    kernel = min(candidates, key=lambda candidate: candidate.cycles)
    if data.dtype.itemsize == 1 and is_whole:
        direct_cycles = kernel.cycles + kernel.data_size / STAGED_BYTES_PER_CYCLE
        for plan in sorted(winograd_plans.plans(filters.machine, window, len(weights)), key=lambda plan: plan.cycles):
            words = prepare(weights, plan.form.needs) if plan.cycles * shape[0] < direct_cycles else None
            if words and (transformed := WinogradConvolution(window, words, plan)).fits:
                return transformed.apply(data)
    if window.is_one_row and kernel.strip.nbytes > filters.machine.second_level_cache_bytes:  # a strip is whole rows
        kernel = tiled(kind, window.upright(), replace(filters, weights=filters.weights.swapaxes(1, 2)), 1)
    if kernel.strip.nbytes > filters.machine.stack_bytes:
        return None
    kernel.multiply_adds = math.prod(shape) * weights[0].size
    return kernel.apply(data.reshape(kernel.window.data_shape)).reshape(shape)


def _share_counts(window: Window, filters: Filters) -> list[int]:
    """The numbers of lanes that each channel of a last, partly filled vector of integer sums could have."""
    channels, lanes, dot = len(filters.weights), filters.instructions.lanes, filters.dot
    is_grouped = filters.weights.shape[3] < window.data_shape[3]
    is_integer = dot.broadcasts_integers and filters.out_dtype != "float32"
    if not is_integer or is_grouped or channels > _MOST_SHARED_VECTORS * lanes:
        return []
    return [shares for shares in (2, 4) if 0 < channels % lanes <= lanes // shares]


def _pixel_counts(window: Window, filters: Filters) -> list[int]:
    """The numbers of adjacent output pixels that could be merged into one, so that few channels still fill a vector.

    Merging pads the filters with zeros, which would turn a float's infinity into NaN. It also rules out a weight
    offset, since the merged pixels would share one window sum.
    """
    channels, lanes = len(filters.weights), filters.instructions.lanes
    is_grouped = filters.weights.shape[3] < window.data_shape[3]
    if (
        channels % lanes == 0
        or channels > 2 * lanes
        or is_grouped
        or window.dilation[1] > 1
        or filters.out_dtype == "float32"
        or filters.weight_offset
    ):
        return [1]
    width = math.prod(window.data_shape[:3]) if window.is_pointwise else window.positions[1]
    return [count for count in range(1, lanes + 1) if width % count == 0 and count * channels <= 4 * lanes]


def tiled(
    kind: str,
    window: Window,
    filters: Filters,
    pixels: int = 1,
    shares: int = 1,
    kernel: type[TiledConvolution] = TiledConvolution,
) -> TiledConvolution:
    """The kernel that merges `pixels` adjacent outputs. Each gets a copy of the filters, shifted in a wider window."""
    stride, weights = window.strides[1], filters.weights
    if pixels > 1:
        shifts = [(pixel * stride, (pixels - 1 - pixel) * stride) for pixel in range(pixels)]
        weights = np.concatenate([np.pad(weights, [(0, 0), (0, 0), shift, (0, 0)]) for shift in shifts])
    if window.is_pointwise:  # all pixels make one column
        depth = window.data_shape[3] * pixels
        window = Window((1, math.prod(window.data_shape) // depth, 1, depth), (1, 1))
        weights = weights.reshape(len(weights), 1, 1, -1)
    else:
        window = replace(window, size=weights.shape[1:3], strides=(window.strides[0], stride * pixels))
    kernel = SplitConvolution if filters.are_split else kernel
    return kernel(kind, window, replace(filters, weights=weights), shares=shares)
