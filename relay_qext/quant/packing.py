"""Constants in fewer bits than their array's type has: 4-bit and 2-bit weights, and 16-bit scales."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph import Array, is_constant, take
from relay_qext.graph.deferred import computed
from relay_qext.graph.large import held_once, is_large
from relay_qext.quant.packed_matrix import Matrix, PackedMatrix, pieces

_MANTISSA_BITS = 10  # of a float16


def fewest_bits(values: Matrix) -> int:
    """The narrowest of int2, int4 and int8 that holds them all."""
    most, fewest = values.bits if isinstance(values, PackedMatrix) else 8, 2
    for rows in pieces(len(values), values.size):
        piece = values[rows]
        largest = max(int(piece.max()), ~int(piece.min()))
        fewest = next(bits for bits in (2, 4, 8) if bits >= fewest and largest < 2 ** (bits - 1))
        if fewest == most:
            break
    return fewest


def fits_float16(values: NDArray[np.float32]) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.isfinite(values).all() and (values.astype(np.float16) == values).all())


def centre_blocks(weights: Matrix, zero_points: NDArray[Any]) -> Matrix | None:
    """A matrix less the zero points of its blocks, which are [rows, blocks]. None unless the result is int8."""
    if weights.dtype == "int8" and not zero_points.any():
        return weights
    result = np.empty(weights.shape, np.int8)
    for rows in pieces(len(weights), weights.size):
        offsets = zero_points[rows, :, None].astype(np.float32)
        centred = weights[rows].reshape(*offsets.shape[:2], -1) - offsets
        if not ((centred >= -128) & (centred <= 127) & (centred == np.rint(centred))).all():
            return None
        result[rows] = centred.reshape(len(centred), -1)
    if not is_large(result) or (bits := fewest_bits(result)) == 8 or result.shape[1] % (8 // bits):
        return held_once(result)
    return PackedMatrix(_pack_rows(result, (-1, 8 // bits), axis=2).view(np.uint8), bits)


def pack_fields(fields: NDArray[np.uint8], axis: int) -> NDArray[np.int8]:
    """Join the low bits of the 1, 2 or 4 entries along an axis into one byte, the first in its lowest bits."""
    bits = 8 // fields.shape[axis]
    first, *others = np.moveaxis(fields, axis, 0)
    packed: NDArray[np.uint8] = first & (2**bits - 1)
    for position, field in enumerate(others, start=1):
        packed |= (field & (2**bits - 1)) << (position * bits)
    return packed.view(np.int8)


def take_packed(table: Array, rows: Array) -> Array:
    """`take` of rows, such that a constant table is stored in the fewest bits that hold it."""
    if not is_constant(table) or not table.size:
        return take(table, rows)
    if table.dtype == "float32" and fits_float16(table):
        return _float16_value(take(table.astype(np.float16).view(np.uint16), rows))
    if table.dtype != "int8" or (bits := fewest_bits(table)) == 8 or table[0].size % (8 // bits):
        return take(computed(table), rows)
    packed = _pack_rows(table, (8 // bits, -1), axis=1)
    # Each field moves to the top of an int32 and back down, which extends its sign.
    shifts = np.arange(32 - bits, 23, -bits, dtype=np.int32)[:, None]
    fields = take(packed[:, None], rows).astype(np.int32) << shifts >> (32 - bits)
    return fields.astype(np.int8).reshape(*rows.shape, *table.shape[1:])


def _pack_rows(table: Matrix, row_shape: tuple[int, int], axis: int) -> NDArray[np.int8]:
    """`pack_fields` of the table with each row in this shape."""
    packed = np.empty((len(table), table[0].size // row_shape[axis - 1]), np.int8)
    for rows in pieces(len(table), table.size):
        piece = table[rows].view(np.uint8)
        packed[rows] = pack_fields(piece.reshape(len(piece), *row_shape), axis)
    return held_once(packed)


def _float16_value(bits: Array) -> Array:
    """Finite float16s from their bits, as mantissa * step. Not every target has the type."""
    exponents = np.arange(32)
    steps = np.ldexp(1.0, np.maximum(exponents, 1) - 15 - _MANTISSA_BITS)
    bits = bits.astype(np.int32)
    high = bits >> _MANTISSA_BITS  # the sign and the exponent
    mantissas = (bits & (2**_MANTISSA_BITS - 1)) + (np.minimum(high & 31, 1) << _MANTISSA_BITS)
    return mantissas.astype(np.float32) * take(np.concatenate([steps, -steps]).astype(np.float32), high)
