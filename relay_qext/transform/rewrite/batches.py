"""Lets a microcontroller's dense kernel take a product with a batch of constant matrices."""

import numpy as np

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, is_constant
from relay_qext.op.matrix import BatchMatMul

_MOST_MATRICES = 64  # each costs a call in the entry function


def split_batches(source: Graph, backend: Backend) -> Graph:
    """Multiply by each matrix apart. The canonical form of a product with one constant matrix is a dense layer."""

    def rule(node: Node, operands: list[Array]) -> Array:
        layer = node.operation
        if not isinstance(layer, BatchMatMul) or not is_constant(operands[1]):
            return None
        left, right = operands
        matrices = right.reshape(-1, *right.shape[-2:])
        if not 1 < len(matrices) <= _MOST_MATRICES or not left.shape[-3:-2] == right.shape[-3:-2] == (len(matrices),):
            return None
        products = [layer(left[..., index : index + 1, :, :], matrix) for index, matrix in enumerate(matrices)]
        return np.concatenate(products, -3).reshape(node.results[0].shape)

    return source.rewrite(rule)
