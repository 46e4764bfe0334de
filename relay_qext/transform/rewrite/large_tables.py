"""Trades the speed of a large table for the flash that it would fill."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, TakeSample


def compute_large_tables(source: Graph, backend: Backend) -> Graph:
    """Replace each lookup in the samples of a formula by that formula."""

    def rule(node: Node, operands: list[Array]) -> Array:
        if not isinstance(node.operation, TakeSample):
            return None
        table, indices = operands
        return node.operation.formula(indices).astype(table.dtype)

    return source.rewrite(rule)
