"""Groups a graph's primitives into loop nests, by choosing which tensors are stored.

A tensor is recomputed where it is needed, unless that would repeat real work or some reader needs its bytes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relay_qext import graph
from relay_qext.codegen.elements import reduction_of
from relay_qext.codegen.kernel import alias_offset
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType, is_constant, originating

_VIEWS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast
_REGIONS = graph.Concatenate | graph.Pad | graph.Scatter  # written region by region, so always the last step of a nest
_REDUCTIONS = graph.Reduce | graph.MatrixProduct | graph.Convolution | graph.WindowMaximum
PRIMITIVES = _VIEWS | _REGIONS | _REDUCTIONS | graph.Elementwise | graph.Cast | graph.Take

_DEEPEST_NEST = 60  # nodes; elements are emitted recursively, and Python's stack is limited


class _Access(NamedTuple):
    """One way in which a loop nest reads a tensor."""

    path: object  # identifies the nest, and the mapping from its loop position to the tensor's elements
    repeats: bool  # whether it reads an element several times


def group_into_nests(source: Graph, vectorizes: bool) -> Graph:
    """Replace primitives by `LoopNest` kernels and aliases. `vectorizes` says that the target has vector units."""
    stored, outside = _choose_stored(source, vectorizes)
    values: dict[int, Array] = {id(tensor): tensor for tensor in source.inputs}
    for node in source.nodes():
        with originating(node.origin):
            if node in outside:
                results = node.operation(*(values.get(id(operand), operand) for operand in node.operands))
                values.update(zip(map(id, node.results), graph.as_tuple(results), strict=True))
            elif node in stored:
                body, operands = _extract(node, values)
                with originating(_heaviest_origin(body)):
                    values[id(node.results[0])] = LoopNest(body, vectorizes)(*operands)
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)


def _choose_stored(source: Graph, vectorizes: bool) -> tuple[set[Node], set[Node]]:
    """The nodes whose results are stored, each by its own nest, and the nodes that stay outside all nests.

    The walk goes from the outputs to the inputs, so that all the accesses to a tensor are known at its producer.
    """
    nodes = source.nodes()
    cheap = _cheap_nodes(nodes)
    # These three are keyed by a tensor's `id`.
    in_memory = {id(output) for output in source.outputs}
    accesses_to: dict[int, set[_Access]] = {}
    depths: dict[int, int] = {}  # the longest chain of nodes from the tensor to the root of a nest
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
        is_reread = len(accesses) > 1 or any(access.repeats for access in accesses)
        reduction = reduction_of(node)
        if (
            result in in_memory
            or isinstance(node.operation, _REGIONS)
            or (reduction and vectorizes and not reduction.reads_rows)  # it accumulates whole rows in its result
            or (is_reread and node not in cheap and not _keeps_rows(node))
            or depth > _DEEPEST_NEST
        ):
            stored.add(node)
            accesses = {_Access(path=node, repeats=False)}
            depth = 0
        for index, operand in enumerate(node.operands):
            accesses_to.setdefault(id(operand), set()).update(_operand_accesses(node, index, accesses))
            depths[id(operand)] = max(depths.get(id(operand), 0), depth + 1)
    return stored, outside


def _keeps_rows(node: Node) -> bool:
    """Whether the node is a view that is free to read again. A transpose of the last axis is not: it is strided."""
    if isinstance(node.operation, graph.Transpose):
        return node.operation.axes[-1] == node.results[0].ndim - 1
    return isinstance(node.operation, _VIEWS)


def _is_alias(node: Node) -> bool:
    """Whether the result should share its operand's bytes. A slice does so only if the operand is stored anyway."""
    if alias_offset(node) is None:
        return False
    return isinstance(node.operation, graph.Reshape) or not isinstance(graph.producer(node.operands[0]), PRIMITIVES)


def _operand_accesses(node: Node, index: int, result_accesses: set[_Access]) -> Iterator[_Access]:
    """The accesses to one operand of a node that follow from the accesses to its result."""
    operation, operand, result = node.operation, node.operands[index], node.results[0]
    same_position = isinstance(operation, graph.Elementwise | graph.Cast) and operand.shape == result.shape
    reduction = reduction_of(node)
    reads = result.size * (math.prod(reduction.steps) if reduction else 1)
    repeats = reads > operand.size and not isinstance(operation, _REGIONS)
    for access in list(result_accesses)[:2]:  # it only matters whether there is more than one
        path = access.path if same_position else (id(node), index, hash(access.path))
        yield _Access(path, access.repeats or repeats)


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


def _extract(root: Node, stored: dict[int, Array]) -> tuple[Graph, list[Array]]:
    """Copy the nodes between stored tensors and `root` into a graph of their own. Also returns its operands."""
    copies: dict[int, Array] = {}
    inputs: list[Tensor] = []
    operands: list[Array] = []

    def copy(value: Array) -> Array:
        if id(value) not in copies:
            if is_constant(value) and (value.size == 0 or _is_uniform(value)):
                copies[id(value)] = value
            elif is_constant(value) or id(value) in stored:
                operands.append(_narrowed(value) if is_constant(value) else stored[id(value)])
                inputs.append(Tensor(TensorType.of(value)))
                copies[id(value)] = inputs[-1]
            else:
                with originating(value.node.origin):
                    copies[id(value)] = value.node.operation.record(*map(copy, value.node.operands))
        return copies[id(value)]

    output = copy(root.results[0])
    return Graph(tuple(inputs), (output,)), operands


def _heaviest_origin(body: Graph) -> str:
    """The layer to which a profile charges a nest that spans several: the one with a reduction, if there is one."""
    return next((node.origin for node in body.nodes() if isinstance(node.operation, _REDUCTIONS)), "")


def _is_uniform(constant: Array) -> bool:
    first = constant.flat[0]
    is_uniform = (constant == first) & (np.signbit(constant) == np.signbit(first))  # 0 equals -0
    return bool(is_uniform.all() and np.isfinite(first))


def _narrowed(constant: Array) -> Array:
    """Weights that a rule has widened are kept in the narrowest type that holds them; loads widen them again."""
    if constant.dtype.kind == "i":
        for dtype in (np.int8, np.int16, np.int32):
            if np.iinfo(dtype).min <= constant.min() and constant.max() <= np.iinfo(dtype).max:
                return constant.astype(dtype)
    return constant
