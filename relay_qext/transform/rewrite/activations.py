"""Finds the chains of cheap float steps on one tensor, such as PRELU, a swish or a batch normalization.

`FuseEpilogues` gives them to the convolution before, where it can. `MapChannels` takes some of the rest.
"""

from collections.abc import Iterator, Mapping, Sequence

from relay_qext.backend import Backend
from relay_qext.codegen import Kernel
from relay_qext.codegen.float_functions import is_approximated
from relay_qext.graph import Array, Elementwise, Graph, Node, Reshape, is_constant, producer
from relay_qext.graph.elementwise import COMPARISONS
from relay_qext.kernel.floating.channel_map import ChannelMap

_CLAMPS = "minimum", "maximum"
_CHEAP = {"add", "subtract", "multiply", "divide", "negative", "absolute", "where", *_CLAMPS, *COMPARISONS}
_MOST_STEPS = 32  # a kernel repeats them for each vector of its tile

Readers = Mapping[int, Sequence[Node | None]]


def find_activations(source: Graph, readers: Readers) -> dict[Node, Graph]:
    """By its last node, each longest chain that is the only reader of its input.

    A bias comes by itself, since a kernel may rather begin its sums with that.
    """
    functions = []
    for root, nodes in _families(source):
        if nodes[0].operation == Elementwise("add") and len(readers[id(root)]) == 1:
            functions.append(Graph((root,), nodes[0].results))
            root, nodes = nodes[0].results[0], nodes[1:]
        functions += _longest_chain(root, nodes, readers, takes_root=True)
    return {function.outputs[0].node: function for function in functions if not _only_clamps(function)}


def map_channels(source: Graph, backend: Backend) -> Graph:
    """Give a kernel to each chain with constants by channel that lies between kernels, and so would be a loop alone."""
    readers = source.consumers()
    chains = (chain for root, nodes in _families(source) for chain in _longest_chain(root, nodes, readers, False))
    functions = {chain.outputs[0].node: chain for chain in chains}
    replayed: dict[int, Array] = {}

    def is_stored(value: Array) -> bool:
        operation = producer(value)
        return (
            is_stored(value.node.operands[0])
            if isinstance(operation, Reshape)
            else isinstance(operation, Kernel | None)
        )

    def needs_it_stored(reader: Node | None) -> bool:
        if reader and isinstance(reader.operation, Reshape):
            return all(map(needs_it_stored, readers[id(reader.results[0])]))
        return not reader or isinstance(reader.operation, Kernel)

    def rule(node: Node, operands: list[Array]) -> Array:
        replayed.update(zip(map(id, node.operands), operands, strict=True))
        if node not in functions or not all(map(needs_it_stored, readers[id(node.results[0])])):
            return None
        root = functions[node].inputs[0]
        by_channel = any(is_constant(x) and x.size > 1 for step in functions[node].nodes() for x in step.operands)
        return (
            ChannelMap(backend.machine, functions[node]).apply(replayed[id(root)])
            if by_channel and is_stored(root)
            else None
        )

    return source.rewrite(rule) if functions else source


def _families(source: Graph) -> list[tuple[Array, list[Node]]]:
    """Each float tensor with the cheap nodes that depend on it alone, in their order."""
    families: dict[int, tuple[Array, list[Node]]] = {}  # by the `id` of the tensor, and of each node's result
    for node in filter(_is_cheap, source.nodes()):
        first, *others = (families.setdefault(id(x), (x, [])) for x in node.operands if not is_constant(x))
        if all(other is first for other in others):
            first[1].append(node)
            families[id(node.results[0])] = first
    return [
        (root, nodes)
        for key, (root, nodes) in families.items()
        if key == id(root) and nodes and root.dtype == "float32"
    ]


def _longest_chain(root: Array, nodes: Sequence[Node], readers: Readers, takes_root: bool) -> Iterator[Graph]:
    """Of the first nodes, the most whose inner values nothing else reads. With `takes_root`, nor their input."""
    pending, last = len(readers[id(root)]) if takes_root else 0, None  # the reads that are still to come
    for node in nodes[:_MOST_STEPS]:
        pending -= sum(not is_constant(x) and (takes_root or x is not root) for x in node.operands)
        if not pending and node.results[0].dtype == "float32":
            last = node
        pending += len(readers[id(node.results[0])])
    if last:
        yield Graph((root,), last.results)


def _is_cheap(node: Node) -> bool:
    """Its constants must be numbers, or have one for each channel."""
    if type(node.operation) is not Elementwise or not (node.operation.function in _CHEAP or is_approximated(node)):
        return False
    result = node.results[0]

    def fits(operand: Array) -> bool:
        if is_constant(operand):
            is_by_channel = operand.shape[-1:] == (operand.size,) == result.shape[-1:]
            return operand.dtype == "float32" and (operand.size == 1 or is_by_channel)
        return operand.shape == result.shape and operand.dtype in ("float32", "bool")

    return all(map(fits, node.operands)) and not all(map(is_constant, node.operands))


def _only_clamps(function: Graph) -> bool:
    """Those are fused steps of their own."""
    return all(
        node.operation in [*map(Elementwise, _CLAMPS)] and any(is_constant(x) and x.size == 1 for x in node.operands)
        for node in function.nodes()
    )
