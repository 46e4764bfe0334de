"""The lookup of a table's rows."""

import math

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.blockwise import dequantize_blocks, scaled_values, stored_weight
from relay_qext.frontend.converters.checks import checked_indices
from relay_qext.frontend.converters.weights import dynamic_range_weight
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType, take
from relay_qext.graph.deferred import computed
from relay_qext.graph.large import is_large
from relay_qext.op.arguments import check_dtype, check_rank, require
from relay_qext.op.blockwise import WeightRows
from relay_qext.quant.packed_matrix import as_operand
from relay_qext.quant.packing import take_packed

_VALUES_PER_BYTE = {"int4": 2, "int2": 4}


@converts(
    "EMBEDDING_LOOKUP",
    inputs=2,
    data_input=1,
    formats={1: "int2 blockwise"},
    note="also dynamic-range and blockwise",
    deferred_input=1,
)
def embedding_lookup(layer: Layer) -> Array:
    indices, table = layer.inputs[:2]
    check_dtype(indices.dtype.name, ("int32",), "the indices")
    check_rank(TensorType.of(indices), 1, "the indices")
    require(table.ndim >= 2, f"the table must have rank 2 or more, got {list(table.shape)}")
    indices = checked_indices(layer, indices, table.shape[0])
    if table.dtype.kind not in "biuf":
        raise UnsupportedError(f"a {layer.tensor(1).dtype} table")
    if layer.output.dtype == "float32" and (tied := _tied_weight(layer)):
        return WeightRows(table.shape[1])(indices, as_operand(tied[0]), np.ascontiguousarray(tied[1]))
    if blocks := layer.tensor(1).blocks:
        check_dtype(layer.output.dtype, ("float32", "float16"), "the output of a blockwise table")
        return dequantize_blocks(table, blocks, indices).astype(layer.output.dtype)
    if layer.output.dtype == "float32" and (stored := stored_weight(layer)):
        return WeightRows.dequantized(take_packed(stored[0], indices), indices, stored[1])
    if layer.output.dtype not in ("float32", "float16") or table.dtype == layer.output.dtype:
        return take(computed(table), indices)
    table, scales = dynamic_range_weight(layer, 0)
    if not _has_whole_rows(layer):
        layer.note_runtime_fault("the runtime starts each row of packed values at a whole byte, and the file does not")
    row_scales = np.array(scales, np.float32).reshape(-1, *[1] * (table.ndim - 1))
    return (take_packed(table, indices).astype(np.float32) * take(row_scales, indices)).astype(layer.output.dtype)


def _tied_weight(layer: Layer) -> tuple[Array, Array] | None:
    """As `stored_weight`, for a large table that a dense layer of any subgraph may have for its weight.

    Language models tie their last layer to it. Only shapes are compared, since a wrong guess changes no result.
    """
    table = layer.inputs[1]
    weights = (
        weight
        for subgraph in layer.context.model.subgraphs
        for record in subgraph.operators
        if record.builtin == "FULLY_CONNECTED"
        for weight in record.inputs[1:2]
    )
    if table.ndim != 2 or not is_large(table) or not any(x and x.shape == table.shape for x in weights):
        return None
    if table.dtype == "float32":
        return stored_weight(layer)
    quantization = layer.tensor(1).quantization
    ignores_zero_points = quantization and any(quantization.zero_points)
    is_plain = table.dtype == "int8" and _has_whole_rows(layer) and not ignores_zero_points
    return scaled_values(layer, 1) if is_plain else None


def _has_whole_rows(layer: Layer) -> bool:
    """Whether each row of the table fills whole bytes of the file."""
    return math.prod(layer.inputs[1].shape[1:]) % _VALUES_PER_BYTE.get(layer.tensor(1).dtype, 1) == 0
