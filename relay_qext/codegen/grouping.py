"""Groups a graph's primitives into loop nests, by choosing which tensors are stored.

A tensor is recomputed where it is needed, unless that would repeat real work or some reader needs its bytes.
"""

from collections.abc import Iterator

import numpy as np

from relay_qext import graph
from relay_qext.codegen.elements import fold_of
from relay_qext.codegen.kernel import alias_offset
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType, is_constant, originating

_VIEWS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast
_REGIONS = graph.Concatenate | graph.Pad | graph.Scatter  # written region by region, so always the last step of a nest
_FOLDS = graph.Reduce | graph.MatrixProduct | graph.Convolution | graph.WindowMaximum
PRIMITIVES = _VIEWS | _REGIONS | _FOLDS | graph.Elementwise | graph.Cast | graph.Take

_DEEPEST_NEST = 60  # elements are emitted recursively


def group_into_nests(source: Graph, vectorizes: bool) -> Graph:
    """Replace primitives by `LoopNest` kernels and aliases. `vectorizes` says that the target has vector units."""
    stored, aliases = _choose_stored(source, vectorizes)
    values: dict[int, Array] = {id(tensor): tensor for tensor in source.inputs}
    for node in source.nodes():
        with originating(node.origin):
            if not isinstance(node.operation, PRIMITIVES) or node in aliases:
                results = node.operation(*(values.get(id(operand), operand) for operand in node.operands))
                values.update(zip(map(id, node.results), graph.as_tuple(results), strict=True))
            elif node in stored:
                body, operands = _extract(node, values)
                with originating(_heaviest_origin(body)):
                    values[id(node.results[0])] = LoopNest(body, vectorizes)(*operands)
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)


def _choose_stored(source: Graph, vectorizes: bool) -> tuple[set[Node], set[Node]]:
    """Walk from the outputs. A `path` names one way in which some nest's loop position reaches a tensor."""
    nodes = source.nodes()
    cheap = _cheap_nodes(nodes)
    in_memory = {id(output) for output in source.outputs}
    paths: dict[int, set[tuple[object, bool]]] = {}  # and whether an element is read many times along it
    depths: dict[int, int] = {}
    stored, aliases = set(), set()
    for node in reversed(nodes):
        result = id(node.results[0])
        is_primitive = isinstance(node.operation, PRIMITIVES)
        if not is_primitive or (result in in_memory and _is_alias(node)):
            in_memory.update(map(id, node.operands))
            aliases.add(node)
            continue
        arrivals, depth = paths.get(result, set()), depths.get(result, 0)
        repeats = len(arrivals) > 1 or any(repeated for _, repeated in arrivals)
        fold = fold_of(node)
        if (
            result in in_memory
            or isinstance(node.operation, _REGIONS)
            or (fold and vectorizes and not fold.reads_rows)
            or (repeats and node not in cheap and not _keeps_rows(node))
            or depth > _DEEPEST_NEST
        ):
            stored.add(node)
            arrivals, depth = {(node, False)}, 0
        for position, operand in enumerate(node.operands):
            paths.setdefault(id(operand), set()).update(_paths_to(node, position, arrivals))
            depths[id(operand)] = max(depths.get(id(operand), 0), depth + 1)
    return stored, aliases


def _keeps_rows(node: Node) -> bool:
    """Whether it is a view that costs nothing to read again. One that moves the last axis is read a stride apart."""
    if isinstance(node.operation, graph.Transpose):
        return node.operation.axes[-1] == node.results[0].ndim - 1
    return isinstance(node.operation, _VIEWS)


def _is_alias(node: Node) -> bool:
    """A slice that skips bytes is worth aliasing only when they are stored anyway."""
    if alias_offset(node) is None:
        return False
    return isinstance(node.operation, graph.Reshape) or not isinstance(graph.producer(node.operands[0]), PRIMITIVES)


def _paths_to(node: Node, position: int, arrivals: set[tuple[object, bool]]) -> Iterator[tuple[object, bool]]:
    operation, operand, result = node.operation, node.operands[position], node.results[0]
    in_step = isinstance(operation, graph.Elementwise | graph.Cast) and operand.shape == result.shape
    fold = fold_of(node)
    reads = result.size * (int(np.prod(fold.steps)) if fold else 1)
    repeats = reads > operand.size and not isinstance(operation, _REGIONS)
    for path, repeated in list(arrivals)[:2]:  # two paths already say "several"
        yield path if in_step else (id(node), position, hash(path)), repeated or repeats


def _cheap_nodes(nodes: list[Node]) -> set[Node]:
    """Widening and removing a zero point cost less than storing the wider tensor."""
    cheap: set[Node] = set()
    for node in (node for node in nodes if isinstance(node.operation, PRIMITIVES)):
        operation, first = node.operation, node.operands[0]
        if isinstance(operation, graph.Cast) and node.results[0].dtype.itemsize > node.operands[0].dtype.itemsize:
            cheap.add(node)
        elif operation == graph.Elementwise("subtract") and is_constant(node.operands[1]):
            cheap |= {node} if isinstance(graph.producer(first), graph.Cast) and first.node in cheap else set()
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
    """A nest may span layers. A profile charges it to the one that reduces, if any does."""
    return next((node.origin for node in body.nodes() if isinstance(node.operation, _FOLDS)), "")


def _is_uniform(constant: Array) -> bool:
    return bool((constant == constant.flat[0]).all() and np.isfinite(constant.flat[0]))


def _narrowed(constant: Array) -> Array:
    """Weights that a rule has widened are kept in the narrowest type that holds them; loads widen them again."""
    if constant.dtype.kind == "i":
        for dtype in (np.int8, np.int16, np.int32):
            if np.iinfo(dtype).min <= constant.min() and constant.max() <= np.iinfo(dtype).max:
                return constant.astype(dtype)
    return constant
