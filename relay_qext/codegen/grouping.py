"""Groups a graph's primitives into loop nests, by choosing which tensors are stored.

A tensor is recomputed where it is needed, unless that would repeat real work or some reader needs its bytes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relay_qext import graph
from relay_qext.codegen.elements import is_pointwise, reduction_of
from relay_qext.codegen.kernel import alias_offset
from relay_qext.codegen.loop_nest import LoopNest, NestStyle, accumulates_rows
from relay_qext.codegen.walk import post_order
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType, is_constant, originating
from relay_qext.graph.ranges import value_range

_VIEWS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast
_REGIONS = graph.Concatenate | graph.Pad | graph.Scatter  # written region by region, so always the last step of a nest
_REDUCTIONS = graph.Reduce | graph.MatrixProduct | graph.Convolution | graph.WindowMaximum
PRIMITIVES = _VIEWS | _REGIONS | _REDUCTIONS | graph.Elementwise | graph.Cast | graph.Take

_DEEPEST_NEST = 60  # nodes; elements are emitted recursively, and Python's stack is limited
_POINTWISE_DEPTH = 1 / 8  # what a node that needs no recursion counts for, where memory is short
# Where memory is short, a wide tensor is recomputed if that takes so few nodes, and happens so few times.
_FEW_NODES, _FEW_READS = 12, 4


class _Access(NamedTuple):
    """One way in which a loop nest reads a tensor."""

    path: object  # identifies the nest, and the mapping from its loop position to the tensor's elements
    reads: float  # how often it reads an element; at least 1
    only_copies: bool  # whether nothing but moves of rows lies between the tensor and the nest's result


def group_into_nests(source: Graph, style: NestStyle) -> Graph:
    """Replace primitives by `LoopNest` kernels and aliases."""
    stored, outside, in_memory = _choose_stored(source, style)
    values: dict[int, Array] = {id(tensor): tensor for tensor in source.inputs}
    for node in source.nodes():
        with originating(node.origin):
            if node in outside:
                results = node.operation(*(values.get(id(operand), operand) for operand in node.operands))
                values.update(zip(map(id, node.results), graph.as_tuple(results), strict=True))
            elif node in stored:
                body, operands = _extract(node, values)
                if style is NestStyle.FRUGAL and id(node.results[0]) not in in_memory and not _is_region(node, style):
                    body = Graph(body.inputs, (body.outputs[0].astype(_narrowest_type(node.results[0])),))
                with originating(_heaviest_origin(body)):
                    values[id(node.results[0])] = LoopNest(body, style)(*operands)
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)


def _choose_stored(source: Graph, style: NestStyle) -> tuple[set[Node], set[Node], set[int]]:
    """The nodes whose results are stored, each by its own nest, and the nodes that stay outside all nests.

    Third come the tensors, by `id`, that must lie in memory as they are, since not only nests read them.
    The walk goes from the outputs to the inputs, so that all the accesses to a tensor are known at its producer.
    """
    nodes = source.nodes()
    is_frugal = style is NestStyle.FRUGAL
    cheap, short = _cheap_nodes(nodes), _short_nodes(nodes) if is_frugal else set()
    # These three are keyed by a tensor's `id`.
    in_memory = {id(output) for output in source.outputs}
    accesses_to: dict[int, set[_Access]] = {}
    depths: dict[int, float] = {}  # the longest chain of nodes from the tensor to the root of a nest
    stored, outside = set(), set()
    for node in reversed(nodes):
        result = id(node.results[0])
        is_primitive = isinstance(node.operation, PRIMITIVES)
        if not is_primitive or (result in in_memory and _is_alias(node)):
            in_memory.update(map(id, node.operands))
            outside.add(node)
            continue
        accesses = accesses_to.get(result, set())
        depth = depths.get(result, 0)
        reads = sum(access.reads for access in accesses)
        is_free = node in cheap or _keeps_rows(node) or (node in short and reads <= _FEW_READS)
        if (
            result in in_memory
            or (_is_region(node, style) and not (style is NestStyle.VECTORIZED and _copies_padded_rows(node, accesses)))
            or accumulates_rows(node, style)
            or (reads > 1 and not is_free)
            or depth > _DEEPEST_NEST
        ):
            stored.add(node)
            accesses = {_Access(path=node, reads=1, only_copies=True)}
            depth = 0
        for index, operand in enumerate(node.operands):
            accesses_to.setdefault(id(operand), set()).update(_operand_accesses(node, index, accesses))
            step = _POINTWISE_DEPTH if is_frugal and is_pointwise(node, index) else 1
            depths[id(operand)] = max(depths.get(id(operand), 0), depth + step)
        if isinstance(node.operation, graph.Scatter):
            in_memory.update(map(id, _stored_for_scatter(node)))
        if is_frugal and isinstance(node.operation, graph.Concatenate):
            # One nest for all the parts would keep the operands of all of them alive together.
            in_memory.update(id(x) for x in node.operands if not isinstance(graph.producer(x), _VIEWS))
    return stored, outside, in_memory


def _stored_for_scatter(node: Node) -> Iterator[Array]:
    """A scatter works in place only if its base lies in memory, and its nest does not read that for the updates."""
    base, _, updates = node.operands
    if isinstance(graph.producer(base), graph.Reshape):
        yield base
    if not is_constant(updates) and updates.node:
        sources = [x.node.operands[0] for x in updates.node.operands if isinstance(graph.producer(x), graph.Take)]
        if any(source is base for source in sources):
            yield updates


def _is_region(node: Node, style: NestStyle) -> bool:
    """A frugal nest tests at each read whether it has met padding, and so does not store it."""
    is_tested = style is NestStyle.FRUGAL and isinstance(node.operation, graph.Pad)
    return isinstance(node.operation, _REGIONS) and not is_tested


def _copies_padded_rows(node: Node, accesses: set[_Access]) -> bool:
    """Whether the node pads with whole rows, which are then only moved. Storing them first would copy them twice."""
    if not isinstance(node.operation, graph.Pad) or any(node.operation.widths[-1]):
        return False
    return [(access.reads, access.only_copies) for access in accesses] == [(1, True)]


def _keeps_rows(node: Node) -> bool:
    """Whether the node is a view that is free to read again. A transpose of the last axis is not: it is strided."""
    if isinstance(node.operation, graph.Transpose):
        return node.operation.axes[-1] == node.results[0].ndim - 1
    return isinstance(node.operation, _VIEWS | graph.Pad)


def _is_alias(node: Node) -> bool:
    """Whether the result should share its operand's bytes. A slice does so only if the operand is stored anyway."""
    if alias_offset(node) is None:
        return False
    return isinstance(node.operation, graph.Reshape) or not isinstance(graph.producer(node.operands[0]), PRIMITIVES)


def _operand_accesses(node: Node, index: int, result_accesses: set[_Access]) -> Iterator[_Access]:
    """The accesses to one operand of a node that follow from the accesses to its result."""
    operation, operand, result = node.operation, node.operands[index], node.results[0]
    reduction = reduction_of(node)
    reads = result.size * (math.prod(reduction.steps) if reduction else 1)
    repeats = 1 if isinstance(operation, _REGIONS) else max(1, reads / max(operand.size, 1))
    for access in sorted(result_accesses, key=lambda access: -access.reads)[: _FEW_READS + 1]:  # more change nothing
        path = access.path if is_pointwise(node, index) else (id(node), index, hash(access.path))
        yield _Access(path, access.reads * repeats, access.only_copies and _keeps_rows(node))


def _cheap_nodes(nodes: list[Node]) -> set[Node]:
    """Widening casts, and subtractions of a zero point after them. Repeating these costs less than storing them."""
    cheap: set[Node] = set()
    for node in nodes:
        if isinstance(node.operation, graph.Cast):
            if node.results[0].dtype.itemsize > node.operands[0].dtype.itemsize:
                cheap.add(node)
        elif node.operation == graph.Elementwise("subtract"):
            value, zero_point = node.operands
            if is_constant(zero_point) and isinstance(graph.producer(value), graph.Cast) and value.node in cheap:
                cheap.add(node)
    return cheap


def _short_nodes(nodes: list[Node]) -> set[Node]:
    """The nodes that widen or gather narrow integer tensors in a few steps, without a reduction."""
    counts: dict[int, float] = {}  # by a tensor's `id`, the nodes that one element takes

    def count(value: Array) -> float:
        return counts.get(id(value), 0 if is_constant(value) or value.dtype.itemsize <= 2 else math.inf)

    for node in nodes:
        result = node.results[0]
        only_moves = isinstance(node.operation, graph.Take) and is_constant(node.operands[1])
        is_step = isinstance(node.operation, _VIEWS | graph.Elementwise | graph.Cast | graph.Take)
        if only_moves or (is_step and result.dtype.itemsize > 2):
            counts[id(result)] = 1 + sum(map(count, node.operands))
    return {node for node in nodes if node.results[0].dtype.kind == "i" and 0 < count(node.results[0]) <= _FEW_NODES}


def _extract(root: Node, stored: dict[int, Array]) -> tuple[Graph, list[Array]]:
    """Copy the nodes between stored tensors and `root` into a graph of their own. Also returns its operands."""
    copies: dict[int, Array] = {}
    inputs: list[Tensor] = []
    operands: list[Array] = []
    for value in post_order(root.results[0], lambda x: () if is_constant(x) or id(x) in stored else x.node.operands):
        if is_constant(value) and (value.size == 0 or _is_uniform(value)):
            copies[id(value)] = value
        elif is_constant(value) or id(value) in stored:
            operands.append(_narrowed(value) if is_constant(value) else stored[id(value)])
            inputs.append(Tensor(TensorType.of(value if is_constant(value) else operands[-1])))
            copies[id(value)] = inputs[-1].astype(value.dtype)
        else:
            with originating(value.node.origin):
                copies[id(value)] = value.node.operation.record(*(copies[id(x)] for x in value.node.operands))
    return Graph(tuple(inputs), (copies[id(root.results[0])],)), operands


def _heaviest_origin(body: Graph) -> str:
    """The layer to which a profile charges a nest that spans several: the one with a reduction, if there is one."""
    return next((node.origin for node in body.nodes() if isinstance(node.operation, _REDUCTIONS)), "")


def _is_uniform(constant: Array) -> bool:
    first = constant.flat[0]
    if constant.min() != constant.max() or not np.isfinite(first):
        return False
    return bool((np.signbit(constant) == np.signbit(first)).all())  # 0 equals -0


def _narrowed(constant: Array) -> Array:
    """Weights that a rule has widened are kept in the narrowest type that holds them; loads widen them again."""
    return constant.astype(_narrowest_type(constant), copy=False)


def _narrowest_type(value: Array) -> str:
    if value.dtype.kind != "i":
        return str(value.dtype.name)
    low, high = value_range(value)
    types = "int8", "int16", "int32", "int64"
    return next(dtype for dtype in types if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
