"""Expand constants that are compressed for TFLite Micro. Their streams of bits start at each byte's highest."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from flatbuffers.number_types import Int32Flags, Uint8Flags, Uint32Flags, UOffsetTFlags
from flatbuffers.table import Table
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.fields import scalar_field, table_vector_field
from relay_qext.frontend.reader.limits import MAX_COMPRESSED_VALUES, Budget, check_limit
from relay_qext.frontend.reader.records import TensorRecord

Bytes: TypeAlias = NDArray[np.uint8]

_TYPES = ("bool", "int8", "int16", "int32", "int64", "float32")
# The ancillary data starts with a header. Its bytes are the method, a version, two unused ones, the method's version,
# and the method's parameters.
_HEADER_BYTES = 16
_ONE_TABLE = 15  # in place of an axis


class TableEntry(NamedTuple):
    """What the metadata says of a constant whose buffer holds indices."""

    buffer: int  # of the tables
    bits: int


def read_compression_metadata(content: bytes, budget: Budget) -> list[dict[int, TableEntry]]:
    """For each subgraph, its compressed constants by their indices. This is the format from before DECODE."""
    root = Table(content, Table(content, 0).Get(UOffsetTFlags, 0))
    if (version := scalar_field(root, 0, Uint32Flags)) > 1:
        raise UnsupportedError(f"the model's compression metadata has version {version}, and we know only 1")

    def entries(subgraph: Table) -> dict[int, TableEntry]:
        listed = {}
        for entry in table_vector_field(subgraph, 0):
            budget.spend_values(1)
            buffer, bits = scalar_field(entry, 1, Uint32Flags), scalar_field(entry, 2, Uint8Flags)
            listed[scalar_field(entry, 0, Int32Flags)] = TableEntry(buffer, bits)
        return listed

    return list(map(entries, table_vector_field(root, 1)))


def expand_listed(encoded: Bytes, tables: Bytes, bits: int, tensor: TensorRecord) -> NDArray[Any]:
    """The value of a constant that the metadata lists. It has a table for each of its scales."""
    _check_expandable(tensor)
    values, axis = _values(tables, tensor), _scale_axis(tensor)
    return _looked_up(encoded, bits, values, values.size // _table_count(axis, tensor), axis, tensor)


def expand(encoded: Bytes, ancillary: Bytes, tensor: TensorRecord) -> NDArray[Any]:
    """The value of `tensor`, from the two inputs that a DECODE operator has for it."""
    if ancillary.size < _HEADER_BYTES:
        raise ModelError(f"its ancillary data needs a header of {_HEADER_BYTES} bytes, got {ancillary.size}")
    method, version, _, _, method_version, *parameters = ancillary[:_HEADER_BYTES].tolist()
    if method not in _METHODS:
        raise UnsupportedError(f"the compression method {method}")
    if (version, method_version) != (1, 1):
        raise UnsupportedError(f"version {version}.{method_version} of its compression, and we know only 1.1")
    _check_expandable(tensor)
    return _METHODS[method](encoded, ancillary[_HEADER_BYTES:], parameters, tensor).reshape(tensor.shape)


def has_tables_off_the_scales(ancillary: Bytes, tensor: TensorRecord) -> bool:
    """Whether a tensor that `expand` has taken has lookup tables, and not one for each of its scales."""
    method, _, _, _, _, *parameters = ancillary[:_HEADER_BYTES].tolist()
    if _METHODS[method] is not _from_tables:
        return False
    return _table_axis(ancillary[_HEADER_BYTES:], parameters, tensor) != _scale_axis(tensor)


def _check_expandable(tensor: TensorRecord) -> None:
    if tensor.dtype not in _TYPES:
        raise UnsupportedError(f"compressed {tensor.dtype} values")
    check_limit("a compressed tensor", math.prod(tensor.shape), "values", MAX_COMPRESSED_VALUES)


def _from_tables(encoded: Bytes, tables: Bytes, parameters: list[int], tensor: TensorRecord) -> NDArray[Any]:
    """Each value is an index into a table. There is one for the tensor, or one for each position along an axis."""
    axis = _table_axis(tables, parameters, tensor)
    return _looked_up(encoded, parameters[0] & 7, _values(tables, tensor), parameters[1], axis, tensor)


def _table_axis(tables: Bytes, parameters: list[int], tensor: TensorRecord) -> int | None:
    """Older files leave 0 in the header, and have a table for each scale. How many they hold tells them apart."""
    axis, scale_count = parameters[0] >> 4, _table_count(_scale_axis(tensor), tensor)
    stored_count = _values(tables, tensor).size // max(parameters[1], 1)
    if axis == 0 and not (tensor.shape and scale_count < tensor.shape[0] <= stored_count):
        return _scale_axis(tensor)
    if axis != _ONE_TABLE and axis >= len(tensor.shape):
        raise ModelError(f"its tables lie along axis {axis}, which the shape {list(tensor.shape)} lacks")
    return None if axis == _ONE_TABLE or tensor.shape[axis] == 1 else axis


def _scale_axis(tensor: TensorRecord) -> int | None:
    return tensor.quantization.axis if tensor.quantization and len(tensor.quantization.scales) > 1 else None


def _table_count(axis: int | None, tensor: TensorRecord) -> int:
    return 1 if axis is None else tensor.shape[axis]


def _looked_up(
    encoded: Bytes, bits: int, tables: NDArray[Any], table_size: int, axis: int | None, tensor: TensorRecord
) -> NDArray[Any]:
    if not 1 <= bits <= 7:
        raise ModelError(f"its indices must have from 1 to 7 bits, got {bits}")
    rows = _bits(encoded, math.prod(tensor.shape) * bits).reshape(-1, bits)
    positions = (np.packbits(rows, axis=1) >> (8 - bits)).reshape(tensor.shape).astype(np.int64)
    if axis is not None:
        positions += table_size * np.indices(tensor.shape, sparse=True)[axis]
    if positions.size and positions.max() >= tables.size:
        raise ModelError(f"an index lies outside the {tables.size} values of its tables")
    return np.asarray(tables[positions])


def _from_mask(encoded: Bytes, stored: Bytes, parameters: list[int], tensor: TensorRecord) -> NDArray[Any]:
    """A set bit takes the next stored value, and a clear one stands for the zero point."""
    is_kept, kept = _bits(encoded, math.prod(tensor.shape)).astype(bool), _values(stored, tensor)
    if is_kept.sum() > kept.size:
        raise ModelError(f"its mask asks for {is_kept.sum()} values, and it stores {kept.size}")
    zero = tensor.quantization.zero_point_array(len(tensor.shape)) if tensor.quantization else 0
    values = np.broadcast_to(zero, tensor.shape).astype(tensor.dtype).ravel()
    values[is_kept] = kept[: is_kept.sum()]
    return values


def _from_huffman_code(encoded: Bytes, stored: Bytes, parameters: list[int], tensor: TensorRecord) -> NDArray[Any]:
    """A tree of tables, each indexed by the next few bits. From its top, an entry has a flag, a count and a number.

    With the flag set, the number is a value, and the count says how many of those bits belong to its code. Otherwise
    the number is the distance to another table, which takes count + 1 bits.
    """
    entry_bytes, root_bits = 4 if parameters[0] & 1 else 2, (parameters[0] >> 4) + 1
    if tensor.dtype not in ("int8", "int16")[: entry_bytes // 2]:
        raise ModelError(f"Huffman tables of {8 * entry_bytes} bits cannot hold {tensor.dtype} values")
    number_bits = 8 * entry_bytes - 5
    entries = np.frombuffer(stored.tobytes(), f"<u{entry_bytes}", stored.size // entry_bytes).tolist()
    stream, cursor, values = encoded.tobytes() + bytes(3), 0, []
    for _ in range(math.prod(tensor.shape)):
        table, bits = 0, root_bits
        while True:
            window = int.from_bytes(stream[cursor // 8 : cursor // 8 + 3], "big")
            position = table + ((window >> (24 - cursor % 8 - bits)) & ((1 << bits) - 1))
            if position >= len(entries) or cursor >= 8 * encoded.size:
                raise ModelError("its Huffman code leads outside its tables, or ends too soon")
            flag_and_count, number = divmod(entries[position], 1 << number_bits)
            is_value, count = divmod(flag_and_count, 16)
            if is_value:
                break
            cursor, table, bits = cursor + bits, position + number, count + 1
        cursor += min(count, bits)
        values.append(number)
    return np.array(values, np.int32).astype(tensor.dtype)


def _bits(encoded: Bytes, count: int) -> Bytes:
    if 8 * encoded.size < count:
        raise ModelError(f"its compressed data is too short: it needs {count} bits, got {8 * encoded.size}")
    return np.unpackbits(encoded, count=count)


def _values(stored: Bytes, tensor: TensorRecord) -> NDArray[Any]:
    if tensor.dtype == "bool":
        return stored.astype(bool)
    return np.frombuffer(stored.tobytes(), tensor.dtype, stored.size // np.dtype(tensor.dtype).itemsize)


_METHODS: dict[int, Callable[[Bytes, Bytes, list[int], TensorRecord], NDArray[Any]]] = {
    0: _from_tables,
    1: _from_huffman_code,
    2: _from_mask,
}
