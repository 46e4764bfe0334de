"""Finds the float products whose last bit matters, because their results are quantized later.

A value that lands on the other side of a step changes the next layer's sums, which moves many more values by a step.
A few dynamic-range layers make several percent of one such bit.
"""

from dataclasses import replace

from relay_qext.backend import Backend
from relay_qext.graph import Array, Convolution, Graph, MatrixProduct, Node
from relay_qext.op.blockwise import BlockwiseDense, DynamicBlockwiseDense, WeightOnlyDense
from relay_qext.op.conversion import Quantize
from relay_qext.op.dynamic import DynamicRange

_QUANTIZING = Quantize | DynamicRange | DynamicBlockwiseDense | BlockwiseDense


def order_sums_before_quantization(graph: Graph, backend: Backend) -> Graph:
    """Mark each float convolution and matrix product from which floats lead to a quantization as `in_order`."""
    sensitive: set[int] = set()
    for node in reversed(graph.nodes()):
        if isinstance(node.operation, _QUANTIZING) or not sensitive.isdisjoint(map(id, node.results)):
            sensitive.update(id(operand) for operand in node.operands if operand.dtype.kind == "f")

    def rule(node: Node, operands: list[Array]) -> Array:
        if (
            isinstance(node.operation, Convolution | MatrixProduct | WeightOnlyDense)
            and id(node.results[0]) in sensitive
        ):
            return replace(node.operation, in_order=True)(*operands)
        return None

    return graph.rewrite(rule) if sensitive else graph
