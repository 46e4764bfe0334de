"""Writes a graph as expressions, or as a module, of the host."""

from collections.abc import Sequence
from typing import Any

from relay_qext.host.dialect import expressions, stock
from relay_qext.host.foreign import Foreign
from relay_qext.host.graph import Array, Elementwise, Graph, Node
from relay_qext.host.registered import RegisteredOperation

_ROUNDED_STEPS = [Elementwise(function) for function in ("add", "subtract", "multiply", "divide")]


def write_module(graph: Graph, functions: dict[str, Any] | None = None) -> Any:
    """A module whose `main` is the graph, beside any given TIR functions."""
    writer = expressions.ModuleWriter(functions or {})
    parameters = [expressions.variable(tensor.name or "input", tensor.type) for tensor in graph.inputs]
    writer.define("main", parameters, lambda: write_expression(graph, parameters, writer), graph.attributes)
    return writer.finish()


def write_expression(graph: Graph, arguments: Sequence[Any], writer: Any) -> Any:
    """The graph applied to the host's expressions: its one output, or a tuple of several."""
    written = dict(zip(map(id, graph.inputs), arguments, strict=True))

    def expression(value: Array) -> Any:
        if id(value) not in written:
            written[id(value)] = expressions.constant(value)
        return written[id(value)]

    for node in graph.nodes():
        call = writer.emit(_call(node, [expression(operand) for operand in node.operands]), node.origin)
        for index, result in enumerate(node.results):
            written[id(result)] = writer.emit(expressions.item(call, index), "") if node.returns_tuple else call
    outputs = [expression(output) for output in graph.outputs]
    return outputs[0] if len(outputs) == 1 else expressions.tuple_of(outputs)


def call_registered(operation: RegisteredOperation, arguments: Sequence[Any]) -> Any:
    arguments = [expressions.tuple_of(arguments)] if operation.arity is None else arguments
    return expressions.operator_call(operation.name, arguments, operation.encode())


def with_strict_floats(graph: Graph) -> Graph:
    """Keep the host from merging or reordering float32 steps, by taking each through float64 and back.

    For +, -, * and /, rounding twice in this way gives the float32 result exactly, and so does dividing by way of a
    float64 reciprocal, as Relay will.
    """

    def widen(node: Node, operands: list[Array]) -> Array:
        if node.operation not in _ROUNDED_STEPS or node.results[0].dtype != "float32":
            return None
        return node.operation(*(operand.astype("float64") for operand in operands)).astype("float32")

    return graph.rewrite(widen)


def _call(node: Node, arguments: list[Any]) -> Any:
    if isinstance(node.operation, RegisteredOperation):
        return call_registered(node.operation, arguments)
    if isinstance(node.operation, Foreign):
        return expressions.with_tensor_arguments(node.operation.call, arguments)
    return stock.write(node, arguments)
