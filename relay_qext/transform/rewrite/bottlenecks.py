"""Finds the inverted bottlenecks among the tuned kernels, and runs each as one kernel."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Reshape, originating, producer
from relay_qext.kernel.convolution.bottleneck import Bottleneck
from relay_qext.kernel.convolution.depthwise import SlidingDepthwise
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.finishing import FusibleKernel


def join_bottlenecks(source: Graph, backend: Backend) -> Graph:
    readers = source.consumers()

    def feeder(node: Node) -> Node | None:
        """The kernel that computes the node's data, if nothing else reads that."""
        value = node.operands[0]
        while len(readers[id(value)]) == 1 and isinstance(producer(value), Reshape):
            value = value.node.operands[0]
        return value.node if len(readers[id(value)]) == 1 and isinstance(producer(value), FusibleKernel) else None

    replayed: dict[Node, list[Array]] = {}

    def rule(node: Node, operands: list[Array]) -> Array:
        replayed[node] = operands
        middle = feeder(node) if isinstance(node.operation, TiledConvolution) else None
        first = feeder(middle) if middle and isinstance(middle.operation, SlidingDepthwise) else None
        if not first or not middle or not (block := Bottleneck.of([first, middle, node])):
            return None
        with originating(middle.origin):
            return block(*replayed[first], *replayed[middle][1:], *operands[1:])

    return source.rewrite(rule)
