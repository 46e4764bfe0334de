"""Models with a constant in TFLite's sparse format."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.model_builder import Op, Tensor, build_model


def sparse_model(values, order, blocks, compressed):
    """An unpacked model that densifies `values`.

    `blocks` maps an axis to its block size, which adds a dimension after the tensor's own. Dimensions are visited
    in `order`, and those in `compressed` store only the indices under which some value is not zero.
    """
    tiles = values
    for axis, size in blocks.items():
        tiles = np.moveaxis(tiles.reshape(*tiles.shape[:axis], -1, size, *tiles.shape[axis + 1 :]), axis + 1, -1)
    nodes, levels = [tiles.transpose(order)], []
    for dimension in order:
        if dimension in compressed:
            kept = [[index for index, child in enumerate(node) if child.any()] for node in nodes]
            levels.append(_compressed_level(kept))
        else:
            kept = [range(len(node)) for node in nodes]
            levels.append(schema.DimensionMetadataT(denseSize=tiles.shape[dimension]))
        nodes = [node[index] for node, indices in zip(nodes, kept, strict=True) for index in indices]
    stored = Tensor("float32", values.shape, data=np.array(nodes))
    model = build_model(Op("DENSIFY", [stored], stored.like()))
    model.subgraphs[0].tensors[0].sparsity = schema.SparsityParametersT(list(order), list(blocks), levels)
    return model


def _compressed_level(kept):
    return schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(np.cumsum([0, *map(len, kept)]).tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT([index for indices in kept for index in indices]),
    )
