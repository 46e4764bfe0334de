"""Find where the stored values of a sparse constant belong.

A sparse tensor is a tree with one level per dimension, visited in `traversal_order`. A dimension that is cut into
blocks has a second level, numbered from the rank upwards, for the position inside a block. Each level is either
dense, or lists the children of every node as a compressed sparse row does.
"""

import math
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.fields import check_known_fields
from relay_qext.frontend.reader.limits import Budget

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def stored_positions(
    sparsity: tflite.SparsityParameters, shape: tuple[int, ...], capacity: int, budget: Budget
) -> NDArray[np.int64]:
    """The position in the flattened dense tensor of each stored value, of which there are at most `capacity`."""
    check_known_fields(sparsity._tab, "SparsityParameters")
    order = budget.vector(sparsity.TraversalOrderAsNumpy())
    block_map = budget.vector(sparsity.BlockMapAsNumpy())
    rank = len(shape)
    if len(set(block_map)) != len(block_map) or not all(0 <= axis < rank for axis in block_map):
        raise ModelError(f"its sparse block map does not fit its shape {shape}")
    if sorted(order) != list(range(rank + len(block_map))) or sparsity.DimMetadataLength() != len(order):
        raise ModelError(f"its sparse traversal order does not fit its shape {shape}")
    levels = {dimension: sparsity.DimMetadata(level) for level, dimension in enumerate(order)}
    for level in levels.values():
        check_known_fields(level._tab, "DimensionMetadata")
        if level.Format() not in (tflite.DimensionType.DENSE, tflite.DimensionType.SPARSE_CSR):
            raise UnsupportedError(f"a sparse dimension has the unknown format {level.Format()}")

    extents = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block, axis in enumerate(block_map):
        size = levels[rank + block].DenseSize()
        if size <= 0 or shape[axis] % size:
            raise ModelError(f"its sparse block size {size} does not divide dimension {axis} of {shape}")
        extents.append(size)
        strides.append(strides[axis])
        extents[axis] //= size
        strides[axis] *= size

    # A dense level multiplies the number of positions. So that a corrupt size allocates nothing, it is expanded only
    # once the file is known to hold that many segments or values.
    positions = np.zeros(1, np.int64)
    pending: list[tuple[int, int]] = []
    node_count = 1
    for dimension, level in levels.items():
        extent, stride = extents[dimension], strides[dimension]
        if level.Format() == tflite.DimensionType.DENSE:
            if level.DenseSize() != extent:
                raise ModelError(f"its sparse dimension {dimension} has size {level.DenseSize()}, not {extent}")
            pending.append((extent, stride))
            node_count *= extent
        else:
            child_counts, indices = _compressed_level(level, node_count, extent, budget)
            positions = np.repeat(_expand(positions, pending), child_counts) + indices * stride
            pending = []
            node_count = len(indices)
    if node_count > capacity:
        raise ModelError(f"its buffer is too short for its {node_count} sparse values")
    budget.spend_constant_bytes(node_count * positions.itemsize)
    return _expand(positions, pending)


def _expand(positions: NDArray[np.int64], dense_levels: list[tuple[int, int]]) -> NDArray[np.int64]:
    for extent, stride in dense_levels:
        if positions.size:
            positions = np.add.outer(positions, np.arange(extent) * stride).ravel()
    return positions


def _compressed_level(
    level: tflite.DimensionMetadata, node_count: int, extent: int, budget: Budget
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """How many children each node has, and the index of every child."""
    segments = _index_vector(level.ArraySegmentsType(), level.ArraySegments(), budget)
    indices = _index_vector(level.ArrayIndicesType(), level.ArrayIndices(), budget)
    child_counts = np.diff(segments)
    if len(segments) != node_count + 1 or segments[0] != 0 or segments[-1] > len(indices) or (child_counts < 0).any():
        raise ModelError("its sparse segments do not match its indices")
    indices = indices[: segments[-1]]
    outside = indices[(indices < 0) | (indices >= extent)]
    if outside.size:
        raise ModelError(f"its sparse index {outside[0]} is out of range for a dimension of {extent}")
    return child_counts, indices


def _index_vector(kind: int, table: Any, budget: Budget) -> NDArray[np.int64]:
    if kind not in _INDEX_VECTORS or table is None:
        raise ModelError("a compressed dimension lacks its sparse segments or indices")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    if vector.ValuesIsNone():
        return np.zeros(0, np.int64)
    values = vector.ValuesAsNumpy()
    budget.spend_values(values.size)
    return np.asarray(values, np.int64)
