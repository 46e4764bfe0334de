"""The order of a program's steps."""

import heapq
from collections.abc import Sequence

from relay_qext.graph import Array, Graph, Node


def schedule(graph: Graph, output_count: int) -> list[Node]:
    """Order the nodes depth first, except that a node which only feeds the new state runs as early as it can.

    Left to the end, such a node would keep its operands alive. The graph's outputs past `output_count` are the state.
    """
    nodes = graph.nodes(_continued_first)
    feeds_outputs = set(Graph(graph.inputs, graph.outputs[:output_count]).nodes())
    ranks = {node: (node in feeds_outputs, number) for number, node in enumerate(nodes)}
    readers, waiting = graph.consumers(), {node: sum(map(_is_computed, node.operands)) for node in nodes}
    ready = sorted(ranks[node] for node in nodes if not waiting[node])
    ordered = []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)[1]])
        for reader in filter(None, (reader for result in node.results for reader in readers.get(id(result), []))):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, ranks[reader])
    return ordered


def _continued_first(node: Node) -> Sequence[Array]:
    """The earlier parts of a concatenation are finished before the next begins, or all their inputs would be live."""
    continues = getattr(node.operation, "overwrites_last_operand", False)
    return [node.operands[-1], *node.operands[:-1]] if continues else node.operands


def _is_computed(value: Array) -> bool:
    return getattr(value, "node", None) is not None
