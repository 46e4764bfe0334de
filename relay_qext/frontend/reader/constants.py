"""Decode the bytes of a constant into an array."""

import itertools
import math
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.limits import Budget
from relay_qext.frontend.reader.sparse import stored_positions
from relay_qext.graph import Array, TensorType
from relay_qext.graph.large import held_once, is_large
from relay_qext.quant.packed_matrix import Matrix, PackedMatrix, unpack_fields

# The types that NumPy lacks: the bits that an element takes in the file, and the type that holds it once read.
_OTHER_TYPES = {
    "int2": (2, "int8"),
    "int4": (4, "int8"),
    "uint4": (4, "uint8"),
    "bfloat16": (16, "float32"),
    "float8_e4m3fn": (8, "uint8"),
    "float8_e5m2": (8, "uint8"),
    "string": (32, "object"),
    "resource": (32, "int32"),
    "variant": (8, "uint8"),
}


def array_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    """The size of a tensor once read. Empty dimensions count as 1, so that they cannot hide huge ones."""
    return math.prod(max(size, 1) for size in shape) * _array_dtype(dtype).itemsize


def decode_constant(
    stored: NDArray[np.uint8],
    dtype: str,
    shape: tuple[int, ...],
    sparsity: tflite.SparsityParameters | None,
    budget: Budget,
) -> Matrix:
    """The dense, read-only value of a constant. It shares the file's memory where it can."""
    budget.spend_constant_bytes(array_bytes(dtype, shape))
    count, bits = math.prod(shape), _stored_bits(dtype)
    if bits < 8 and sparsity is None and len(shape) == 2 and shape[1] * bits % 8 == 0:
        type = TensorType(shape, _array_dtype(dtype).name)
        if is_large(type):
            return PackedMatrix(_bytes_of(stored, dtype, count).reshape(shape[0], -1), bits, type.dtype)
    if count == 0:
        values = np.zeros(0, _array_dtype(dtype))
    elif dtype == "variant":
        raise UnsupportedError("constants of type variant are not supported")
    elif dtype == "string":
        values = _decode_strings(stored, count, budget)
    elif sparsity is None:
        values = _decode_numbers(stored, dtype, count)
    else:
        positions = stored_positions(sparsity, shape, 8 * stored.size // bits, budget)
        values = np.zeros(count, _array_dtype(dtype))
        values[positions] = _decode_numbers(stored, dtype, len(positions))
    values = values.reshape(shape)
    values.flags.writeable = False
    return values


def as_real(values: Array) -> Array:
    """Graphs hold complex numbers as real ones, with a last axis for the two parts. Other arrays are unchanged."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def _array_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(_OTHER_TYPES[dtype][1] if dtype in _OTHER_TYPES else dtype)


def _stored_bits(dtype: str) -> int:
    return _OTHER_TYPES[dtype][0] if dtype in _OTHER_TYPES else 8 * np.dtype(dtype).itemsize


def _bytes_of(stored: NDArray[np.uint8], dtype: str, count: int) -> NDArray[np.uint8]:
    needed = (count * _stored_bits(dtype) + 7) // 8
    if stored.size < needed:
        raise ModelError(f"its buffer is too short: {count} values of {dtype} need {needed} bytes, got {stored.size}")
    return stored[:needed]


def _decode_numbers(stored: NDArray[np.uint8], dtype: str, count: int) -> NDArray[Any]:
    stored, bits = _bytes_of(stored, dtype, count), _stored_bits(dtype)
    if bits < 8:
        return held_once(unpack_fields(stored, bits, _array_dtype(dtype).name)[:count])
    if dtype == "bool":
        return stored.astype(bool)
    if dtype == "bfloat16":
        return (stored.view("<u2").astype(np.uint32) << 16).view(np.float32)
    return np.require(stored.view(_array_dtype(dtype).newbyteorder("<")), _array_dtype(dtype), ["ALIGNED"])


def _decode_strings(stored: NDArray[np.uint8], count: int, budget: Budget) -> NDArray[Any]:
    """The buffer holds the number of strings, where each starts, where the last ends, and then their bytes."""
    stored_count, *offsets = budget.vector(_decode_numbers(stored, "int32", count + 2))
    if stored_count != count or offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > stored.size:
        raise ModelError(f"its buffer does not hold {count} strings")
    budget.spend_constant_bytes(stored.size)
    return np.array([stored[start:end].tobytes() for start, end in itertools.pairwise(offsets)], object)
