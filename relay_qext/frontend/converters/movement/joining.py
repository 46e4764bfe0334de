"""Joining and splitting tensors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from relay_qext import op
from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.converters.movement.moving import checked_shape, moves, one_integer, slice_along
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, Concatenate, TensorType, normalize_axis


@moves(
    "CONCATENATION",
    note="uint8 is requantized and int16 copied, whatever the scales; the interpreter refuses int8 whose quantization"
    " differs and int16 with a zero point, and those are requantized as by QUANTIZE",
)
def concatenation(layer: Layer) -> Array:
    if layer.options["fused_activation_function"] != "NONE":
        raise UnsupportedError(f"fused {layer.options['fused_activation_function']}")
    parts, axis = _every_input(layer), layer.options["axis"]
    if all(part.ndim == 0 for part in parts):
        parts = [part.reshape(1) for part in parts]
    joined = Concatenate(normalize_axis(axis, parts[0].ndim)).infer(*map(TensorType.of, parts))
    checked_shape(joined.shape, joined.dtype)
    if not _requantizes(layer):
        return np.concatenate(parts, axis)
    scales, zero_points = zip(*map(layer.quantized, range(len(parts))), strict=True)
    return op.concatenate(parts, scales, zero_points, *layer.quantized_output(), axis)


@moves("PACK")
def pack(layer: Layer) -> Array:
    parts = _every_input(layer)
    if len(parts) != layer.options["values_count"]:
        raise ModelError(f"it packs {layer.options['values_count']} tensors, got {len(parts)}")
    if len(types := dict.fromkeys(map(TensorType.of, parts))) > 1:
        raise ModelError(f"its inputs must be alike, got {' and '.join(map(str, types))}")
    checked_shape((len(parts), *parts[0].shape), parts[0].dtype)
    return np.stack(parts, normalize_axis(layer.options["axis"], parts[0].ndim + 1))


@moves("UNPACK")
def unpack(layer: Layer) -> Array:
    data, count = layer.inputs[0], len(layer.record.outputs)
    axis = normalize_axis(layer.options["axis"], data.ndim)
    return [part.reshape(data.shape[:axis] + data.shape[axis + 1 :]) for part in _cut(data, axis, [1] * count)]


@moves("SPLIT", inputs=2, data_input=1)
def split(layer: Layer) -> Array:
    data, count = layer.inputs[1], len(layer.record.outputs)
    axis = normalize_axis(one_integer(layer, 0, "axis"), data.ndim)
    return _cut(data, axis, [data.shape[axis] // count for _ in range(count)])


@moves("SPLIT_V", inputs=3)
def split_unevenly(layer: Layer) -> Array:
    data, sizes = layer.inputs[0], layer.integers(1, "sizes")
    axis = normalize_axis(one_integer(layer, 2, "axis"), data.ndim)
    if sizes.count(-1) == 1:
        others = sum(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = data.shape[axis] - others
    return _cut(data, axis, sizes)


def _every_input(layer: Layer) -> list[Array]:
    for index in range(len(layer.inputs)):
        layer.tensor(index)  # refuses an omitted input
    return list(layer.inputs)


def _requantizes(layer: Layer) -> bool:
    """Whether the join goes through `qext.concatenate`, which copies the inputs that match the output."""
    quantizations = [tensor and tensor.quantization for tensor in (*layer.record.inputs, layer.output)]
    known = [quantization for quantization in quantizations if quantization and not quantization.per_channel]
    if len(known) < len(quantizations):
        return False
    if layer.output.dtype == "int16":
        return any(quantization.zero_point for quantization in known)
    return layer.output.dtype in ("int8", "uint8")


def _cut(data: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    if sum(sizes) != data.shape[axis] or min(sizes, default=0) < 0:
        raise ModelError(f"cannot cut axis {axis} of {list(data.shape)} into {len(sizes)} parts of sizes {sizes[:8]}")
    bounds = pairwise(accumulate(sizes, initial=0))
    return [slice_along(data, axis, slice(start, stop)) for start, stop in bounds]
