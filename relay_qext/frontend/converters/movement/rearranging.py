"""Operators that reorder a tensor's elements."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.checks import checked
from relay_qext.frontend.converters.movement.moving import checked_shape, clamped, index_input, integer_pairs, moves
from relay_qext.frontend.converters.movement.padding import padded, real_zero
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, TensorType, Transpose, normalize_axis, take


@moves("TRANSPOSE", inputs=2)
def transpose(layer: Layer) -> Array:
    data = layer.inputs[0]
    axes = tuple(normalize_axis(axis, data.ndim) for axis in layer.integers(1, "permutation"))
    Transpose(axes).infer(TensorType.of(data))  # refuses axes that are no permutation
    return np.transpose(data, axes)


@moves("REVERSE_V2", inputs=2)
def reverse(layer: Layer) -> Array:
    data = layer.inputs[0]
    axes = {normalize_axis(axis, data.ndim) for axis in layer.integers(1, "axes")}
    return data[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(data.ndim))]


@moves("REVERSE_SEQUENCE", inputs=2, note="a negative length reverses nothing")
def reverse_sequence(layer: Layer) -> Array:
    data, lengths = layer.inputs[0], index_input(layer, 1, "lengths")
    batch_axis, time_axis = (normalize_axis(layer.options[name], data.ndim) for name in ("batch_dim", "seq_dim"))
    batch, steps = data.shape[batch_axis], data.shape[time_axis]
    if batch_axis == time_axis or lengths.shape != (batch,):
        raise ModelError(f"it needs two axes and {batch} lengths, got {batch_axis}, {time_axis} and {lengths.size}")
    order = [batch_axis, time_axis, *(axis for axis in range(data.ndim) if axis not in (batch_axis, time_axis))]
    moved = data.transpose(order)
    lengths = checked(layer, lengths, lengths <= steps, f"a length is above the {steps} steps of the sequence")
    lengths = clamped(lengths, steps + 1).reshape(batch, 1)
    times = np.arange(steps, dtype=np.int32)
    starts = np.arange(batch, dtype=np.int32)[:, None] * steps
    sources = starts + np.where(times < lengths, lengths - 1 - times, times)
    return take(moved.reshape(batch * steps, *moved.shape[2:]), sources).transpose(np.argsort(order).tolist())


@moves("SPACE_TO_DEPTH")
def space_to_depth(layer: Layer) -> Array:
    data, block = layer.inputs[0], layer.options["block_size"]
    if data.ndim != 4 or block < 1 or data.shape[1] % block or data.shape[2] % block:
        raise ModelError(f"cannot cut {list(data.shape)} into blocks of {block} by {block}")
    batch, height, width, depth = data.shape
    blocks = data.reshape(batch, height // block, block, width // block, block * depth).transpose(0, 1, 3, 2, 4)
    return blocks.reshape(batch, height // block, width // block, block * block * depth)


@moves("DEPTH_TO_SPACE")
def depth_to_space(layer: Layer) -> Array:
    data, block = layer.inputs[0], layer.options["block_size"]
    if data.ndim != 4 or block < 1 or data.shape[3] % block**2:
        raise ModelError(f"cannot spread the channels of {list(data.shape)} over blocks of {block} by {block}")
    batch, height, width, depth = data.shape
    rows = data.reshape(batch, height, width, block, depth // block).transpose(0, 1, 3, 2, 4)
    return rows.reshape(batch, height * block, width * block, depth // block**2)


@moves("SPACE_TO_BATCH_ND", inputs=3)
def space_to_batch(layer: Layer) -> Array:
    """[batch, rows * block, ..., depth] becomes [block * batch, rows, ..., depth]."""
    blocks = _block_shape(layer)
    widths = [(0, 0), *integer_pairs(layer, 2, len(blocks), "paddings"), (0, 0)]
    data = padded(layer.inputs[0], widths, real_zero(layer))
    batch, *extents, depth = data.shape
    if any(np.remainder(extents, blocks)):
        raise ModelError(f"cannot cut the padded size {extents} into blocks of {blocks}")
    counts = [extent // block for extent, block in zip(extents, blocks, strict=True)]
    split = data.reshape(batch, *(size for pair in zip(counts, blocks, strict=True) for size in pair), depth)
    moved = split.transpose(*range(2, split.ndim - 1, 2), 0, *range(1, split.ndim, 2))
    return moved.reshape(math.prod(blocks) * batch, *counts, depth)


@moves("BATCH_TO_SPACE_ND", inputs=3)
def batch_to_space(layer: Layer) -> Array:
    """[block * batch, rows, ..., depth] becomes [batch, rows * block, ..., depth], which is then cropped."""
    data = layer.inputs[0]
    blocks = _block_shape(layer)
    count = len(blocks)
    crops = integer_pairs(layer, 2, count, "crops")
    batch, left_over = divmod(data.shape[0], math.prod(blocks))
    extents = np.multiply(data.shape[1:-1], blocks)
    if left_over or any(np.sum(crops, 1) > extents):
        raise ModelError(f"cannot arrange {list(data.shape)} in blocks of {blocks} and crop {crops}")
    split = data.reshape(*blocks, batch, *data.shape[1:])
    # Each spatial axis is followed by its block's axis, so that the two can be merged.
    interleaved = [axis for block_axis in range(count) for axis in (count + 1 + block_axis, block_axis)]
    moved = split.transpose(count, *interleaved, split.ndim - 1)
    kept = [slice(before, int(extent) - after) for (before, after), extent in zip(crops, extents, strict=True)]
    return moved.reshape(batch, *extents, data.shape[-1])[(slice(None), *kept)]


def _block_shape(layer: Layer) -> list[int]:
    data, blocks = layer.inputs[0], layer.integers(1, "block shape")
    if data.ndim not in (3, 4) or len(blocks) != data.ndim - 2 or min(blocks) < 1:
        raise ModelError(f"the block shape {blocks} does not fit {list(data.shape)}, which must have rank 3 or 4")
    return list(checked_shape(blocks, data.dtype))
