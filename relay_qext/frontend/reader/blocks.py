"""Blockwise quantization: each block of a tensor has a scale and a zero point, which two other tensors hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from flatbuffers.table import Table
from numpy.typing import NDArray

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.reader.fields import check_known_fields, scalar_field, vector_field
from relay_qext.frontend.reader.limits import Budget
from relay_qext.frontend.reader.records import BlockQuantization, TensorRecord

_NONE, _BLOCKWISE = 0, 2  # members of the union QuantizationDetails
_REFUSED_DETAILS = {1: "custom quantization", 3: "multi-axis quantization"}
SCALES, ZERO_POINTS, BLOCK_SIZE, BLOCK_SHAPE = range(4)  # the fields of BlockwiseQuantization


def blockwise_details(quantization: tflite.QuantizationParameters | None) -> Table | None:
    """The BlockwiseQuantization table, or None for ordinary quantization. Any other kind is refused."""
    if quantization is None:
        return None
    check_known_fields(quantization._tab, "QuantizationParameters")
    kind = quantization.DetailsType()
    if kind == _NONE:
        return None
    if kind != _BLOCKWISE:
        raise UnsupportedError(f"it has {_REFUSED_DETAILS.get(kind, f'quantization of the unknown kind {kind}')}")
    details = quantization.Details()
    if details is None:
        raise UnsupportedError("its blockwise quantization has no details")
    check_known_fields(details, "BlockwiseQuantization")
    return details


def read_blocks(
    details: Table, tensor: TensorRecord, tensors: Sequence[TensorRecord], budget: Budget
) -> BlockQuantization:
    """`tensors` are those of the subgraph, among which the scales and zero points are."""
    if tensor.is_sparse or not tensor.shape:
        raise UnsupportedError("it is blockwise, and also sparse or a scalar")
    stored_shape = budget.vector(vector_field(details, BLOCK_SHAPE, Int32Flags))
    block = stored_shape or (*[1] * (len(tensor.shape) - 1), scalar_field(details, BLOCK_SIZE, Int32Flags))
    if len(block) != len(tensor.shape) or min(block) <= 0 or np.mod(tensor.shape, block).any():
        raise UnsupportedError(f"its shape {list(tensor.shape)} does not divide into blocks of {list(block)[:16]}")
    grid = tuple(size // extent for size, extent in zip(tensor.shape, block, strict=True))

    def per_block(field: int, what: str, dtypes: tuple[str, ...]) -> NDArray[Any]:
        index = scalar_field(details, field, Int32Flags)
        source = tensors[index] if 0 <= index < len(tensors) else None
        if source is None or source.data is None or source.dtype not in dtypes:
            raise UnsupportedError(f"its blockwise {what} must be a constant of type {' or '.join(dtypes)}")
        if source.data.size == math.prod(grid):
            return np.asarray(source.data).reshape(grid)
        if source.data.ndim == len(grid) and all(
            size in (1, count) for size, count in zip(source.shape, grid, strict=True)
        ):
            return np.broadcast_to(source.data, grid)
        raise UnsupportedError(f"it has {list(grid)} blocks, but blockwise {what} of shape {list(source.shape)}")

    scales = per_block(SCALES, "scales", ("float32", "float16", "bfloat16"))
    zero_points = None
    if scalar_field(details, ZERO_POINTS, Int32Flags) >= 0:
        numbers = ("int2", "int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "float32", "float16")
        zero_points = per_block(ZERO_POINTS, "zero points", numbers)
    return BlockQuantization(block, scales, zero_points, has_block_shape=bool(stored_shape))
