"""Takes the floats out of integer layers, some of which a runtime rounds through floating point."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType, is_constant
from relay_qext.quant.soft_float import SOFT_FLOATS, SOFT_FUNCTIONS

_MOVEMENTS = graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast | graph.Concatenate | graph.Take


def replace_floats(source: Graph, backend: Backend) -> Graph:
    """Spell in integers the floats of each layer that neither takes a float from elsewhere, nor gives one away."""
    readers = source.consumers()
    float_layers = set()
    for node in source.nodes():
        takes_float = any(_is_float(x) and not _is_made_by(node.origin, x) for x in node.operands)
        outside = (reader for x in filter(_is_float, node.results) for reader in readers.get(id(x), ()))
        gives_float = any(reader is None or reader.origin != node.origin for reader in outside)
        if takes_float or gives_float or not _has_integer_form(node):
            float_layers.add(node.origin)
    return source.rewrite(lambda node, operands: None if node.origin in float_layers else _on_bits(node, operands))


def _is_float(value: Array) -> bool:
    return bool(value.dtype.kind == "f")


def _is_made_by(layer: str, value: Array) -> bool:
    return is_constant(value) or (value.node is not None and value.node.origin == layer)


def _float_types(node: Node) -> Iterator[str]:
    return (value.dtype.name for value in (*node.operands, *node.results) if _is_float(value))


def _has_integer_form(node: Node) -> bool:
    operation, dtypes = node.operation, set(_float_types(node))
    if not dtypes:
        return True
    if len(dtypes) > 1 or (dtype := dtypes.pop()) not in SOFT_FLOATS:
        return False
    if isinstance(operation, graph.Elementwise):
        return operation.function == "where" or operation.function in SOFT_FUNCTIONS[dtype]
    if isinstance(operation, graph.Scan):
        return all(map(_has_integer_form, operation.graphs[0].nodes()))
    return isinstance(operation, _MOVEMENTS) or type(operation) is graph.Cast


def _bits(value: Array) -> Array:
    """Of a float constant. Float tensors have been replaced by their bits already."""
    return value.view(SOFT_FLOATS[value.dtype.name].dtype) if _is_float(value) else value


def _on_bits(node: Node, operands: list[Array]) -> Array:
    """The node's results, with each float among them and among the operands held as an integer."""
    dtype, operation = next(_float_types(node), None), node.operation
    if dtype is None:
        return None
    arithmetic, operands = SOFT_FLOATS[dtype], list(map(_bits, operands))
    if isinstance(operation, graph.Cast):
        if operation.dtype == dtype:
            return _compound(f"to {dtype}", arithmetic.from_integer, operands)
        return _compound(f"from {dtype}", partial(arithmetic.to_integer, dtype=operation.dtype), operands)
    if isinstance(operation, graph.Elementwise) and operation.function != "where":
        return _compound(f"{operation.function} {dtype}", getattr(arithmetic, operation.function), operands)
    if isinstance(operation, graph.Scan):
        operation = replace(operation, graphs=(_body_on_bits(operation.graphs[0]),))
    return operation(*operands)


def _compound(name: str, function: Callable[..., Array], operands: list[Array]) -> Array:
    body = Graph.trace(function, *(TensorType((), operand.dtype.name) for operand in operands))
    return graph.Compound(name, body)(*operands)


def _body_on_bits(body: Graph) -> Graph:
    inputs = tuple(
        Tensor(TensorType(x.shape, SOFT_FLOATS[x.dtype.name].dtype)) if _is_float(x) else x for x in body.inputs
    )
    return Graph(inputs, tuple(map(_bits, body.apply(inputs, _on_bits))))
