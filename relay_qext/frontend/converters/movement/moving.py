"""What the operators that only move elements share: any type of element, and limits on sizes from the file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.limits import MAX_RANK, MAX_TENSOR_BYTES
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.frontend.table import Converter, converts
from relay_qext.graph import DTYPES, Array, as_tuple


def moves(*names: str, **entry: Any) -> Callable[[Converter], Converter]:
    """As `converts`, for an operator that never looks at its elements, whatever their scales."""

    def register(convert: Converter) -> Converter:
        converts(*names, **entry)(partial(_move, convert))
        return convert

    return register


def checked_shape(sizes: Sequence[int], dtype: DTypeLike) -> tuple[int, ...]:
    """The shape of a result, checked before a constant of that size is made."""
    shape = tuple(map(int, sizes))
    if min(shape, default=0) < 0:
        raise ModelError(f"its result cannot have the shape {list(shape)}")
    if len(shape) > MAX_RANK or math.prod(max(size, 1) for size in shape) * np.dtype(dtype).itemsize > MAX_TENSOR_BYTES:
        raise UnsupportedError(
            f"a result of shape {list(shape)} is too large: the limit is {MAX_TENSOR_BYTES:,} bytes in {MAX_RANK} axes"
        )
    return shape


def one_integer(layer: Layer, index: int, what: str) -> int:
    numbers = layer.integers(index, what)
    if len(numbers) != 1:
        raise ModelError(f"its {what} must be one number, got {len(numbers)}")
    return numbers[0]


def integer_pairs(layer: Layer, index: int, count: int, what: str) -> list[tuple[int, int]]:
    """An amount in front and one behind, for each of `count` axes."""
    numbers = layer.integers(index, what)
    if layer.inputs[index].shape != (count, 2) or min(numbers, default=0) < 0:
        raise ModelError(f"its {what} must be {count} pairs of sizes, got {layer.inputs[index].tolist()}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def index_input(layer: Layer, index: int, what: str) -> Array:
    """An input that holds positions, as int32 or int64."""
    value = layer.inputs[index]
    if value.dtype.kind not in "iub":
        raise ModelError(f"its {what} must be integers, got {value.dtype}")
    return value if value.dtype == "int64" else value.astype(np.int32)


def clamped(positions: Array, limit: Any) -> Array:
    """Clamp positions to [0, limit), as int32."""
    return np.clip(positions, 0, np.asarray(limit, positions.dtype) - 1).astype(np.int32)


def positions_along(axis: int, shape: Sequence[int]) -> Array:
    """0, 1, 2, ... laid along one axis, to broadcast against a tensor of this shape."""
    return np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def slice_along(data: Array, axis: int, kept: slice) -> Array:
    """Slice one axis, and keep the others whole."""
    leading = (slice(None),) * axis
    return data[(*leading, kept)]


def _move(convert: Converter, layer: Layer) -> Array:
    """A complex tensor is held with a last axis for its two parts, and each part is moved by itself."""
    for tensor in filter(None, (*layer.record.inputs, *layer.record.outputs)):
        if tensor.dtype not in (*DTYPES, "int4", "complex64"):
            raise UnsupportedError(f"{tensor.dtype} tensors")
    if not any(map(_is_complex, layer.record.inputs)):
        return convert(layer)

    def move_part(part: int) -> Sequence[Array]:
        inputs = tuple(
            value[..., part] if _is_complex(tensor) else value
            for value, tensor in zip(layer.inputs, layer.record.inputs, strict=True)
        )
        return as_tuple(convert(replace(layer, inputs=inputs)))

    real, imaginary = move_part(0), move_part(1)
    if not any(map(_is_complex, layer.record.outputs)):
        return real
    return [np.stack(parts, -1) for parts in zip(real, imaginary, strict=True)]


def _is_complex(tensor: TensorRecord | None) -> bool:
    return tensor is not None and tensor.dtype == "complex64"
