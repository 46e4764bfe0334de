"""Large matrices of 4-bit or 2-bit integers, which are widened to bytes only a few rows at a time.

As an operand of a dense layer, such a matrix is its bytes: uint8 of shape [units, depth / 2] or [units, depth / 4].
"""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph import Array, TensorType, is_constant
from relay_qext.graph.deferred import Deferred, computed

_PIECE_ELEMENTS = 2**20


class PackedMatrix(Deferred):
    """Each row fills whole bytes of `stored`. Indexing gives those rows, with a byte for each value."""

    def __init__(self, stored: NDArray[np.uint8], bits: int, dtype: str = "int8") -> None:
        shape = len(stored), stored.shape[1] * 8 // bits
        super().__init__(TensorType(shape, dtype), partial(unpack_fields, stored, bits, dtype))
        self.stored, self.bits = stored, bits

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: Any) -> Array:
        return unpack_fields(self.stored[rows], self.bits, self.dtype.name)


Matrix: TypeAlias = NDArray[Any] | PackedMatrix


def pieces(count: int, elements: int) -> list[slice]:
    """Divides `count` rows, which hold so many elements together, into runs whose temporaries are small."""
    step = max(_PIECE_ELEMENTS * count // max(elements, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def unpack_fields(stored: Array, bits: int, dtype: str) -> Array:
    """Along the last axis, give each value a byte of its own. A byte's first value is in its lowest bits."""
    # Each value moves to the top of a byte and back down, which extends the sign of a signed type.
    fields = [(stored * np.uint8(2**shift)).astype(dtype) >> (8 - bits) for shift in range(8 - bits, -1, -bits)]
    return np.stack(fields, -1).reshape(*stored.shape[:-1], stored.shape[-1] * len(fields))


def as_operand(weight: Array) -> Array:
    """The weight operand of a dense layer with float data."""
    return weight.stored if isinstance(weight, PackedMatrix) and weight.dtype == "int8" else computed(weight)


def widened_type(operand: TensorType, data: TensorType) -> TensorType:
    """The type of the weight that an operand stands for, beside this data."""
    bits = _packed_bits(operand, data)
    return TensorType((operand.shape[0], data.shape[-1]), "int8") if bits else operand


def widened(operand: Array, data: Array) -> Array:
    """The weight that an operand stands for, beside this data."""
    bits = _packed_bits(operand, data)
    return unpack_fields(operand, bits, "int8") if bits else operand


def as_matrix(operand: Array, data: Array) -> Array:
    """As `widened`, for a kernel that reads a constant in pieces."""
    bits = _packed_bits(operand, data)
    return PackedMatrix(operand, bits) if bits and is_constant(operand) else widened(operand, data)


def _packed_bits(operand: Array, data: Array) -> int | None:
    """None unless the operand is packed."""
    if operand.dtype != "uint8" or len(operand.shape) != 2 or not data.shape:
        return None
    return next((bits for bits in (2, 4) if 8 * operand.shape[1] == bits * data.shape[-1]), None)
