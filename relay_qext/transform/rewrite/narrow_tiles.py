"""Gives up some of a convolution's speed where its scratch memory would set the size of a microcontroller's arena."""

import numpy as np

from relay_qext.backend import Backend
from relay_qext.codegen.kernel import alias_offset
from relay_qext.graph import Array, Graph, Node, Tensor
from relay_qext.kernel.microcontroller.convolution import TiledProduct

# Of the most bytes that the graph's tensors need at once. The rest of a quarter is for the gaps between them.
_ALLOWANCE = 1.23
_SMALL_SCRATCH_BYTES = 2048  # less is not worth any speed


def narrow_tiles(source: Graph, backend: Backend) -> Graph:
    """Take fewer pixels at a time, until the layer's scratch fits beside the tensors that are live there."""
    liveness = _Liveness(source)
    budget = _ALLOWANCE * liveness.live_bytes.max(initial=0)

    def fits(kernel: TiledProduct, node: Node) -> bool:
        result_bytes, *scratch = (result.nbytes for result in kernel.infer())
        data, step = node.operands[0], liveness.steps[node]
        shared = 0
        if 0 in kernel.leads and liveness.last_step(data) == step:
            shared = min(data.type.nbytes, max(result_bytes - kernel.leads[0], 0))
        return sum(scratch) <= max(budget - liveness.live_bytes[step] + shared, _SMALL_SCRATCH_BYTES)

    def rule(node: Node, operands: list[Array]) -> Array:
        kernel = node.operation
        if not isinstance(kernel, TiledProduct) or not isinstance(node.operands[0], Tensor):
            return None
        while kernel.tile.pixels > 1 and not fits(kernel, node):
            kernel = kernel.narrower()
        # Nothing reads the old scratch tensors, so they may stand for the new ones.
        return None if kernel is node.operation else (kernel.apply(operands[0]), *node.results[1:])

    return source.rewrite(rule)


class _Liveness:
    """If the nodes run in order, without scratch, and no result lies over an operand. A view is part of its tensor."""

    def __init__(self, graph: Graph) -> None:
        self.steps = {node: step for step, node in enumerate(graph.nodes())}
        reads = [(operand, step) for node, step in self.steps.items() for operand in node.operands]
        reads += [(output, len(self.steps)) for output in graph.outputs]
        self._last = {id(root := _viewed(value)): (root, step) for value, step in reads if isinstance(value, Tensor)}
        self.live_bytes = np.zeros(len(self.steps) + 1, np.int64)
        for root, last in self._last.values():
            if isinstance(root, Tensor):
                self.live_bytes[self.steps.get(root.node, 0) if root.node else 0 : last + 1] += root.type.nbytes

    def last_step(self, value: Tensor) -> int:
        return self._last[id(_viewed(value))][1]


def _viewed(value: Array) -> Array:
    while isinstance(value, Tensor) and value.node and alias_offset(value.node) is not None:
        value = value.node.operands[0]
    return value
