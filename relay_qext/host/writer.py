"""Writes a graph as expressions, or as a module, of the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_qext.graph import (
    Array,
    Branch,
    Broadcast,
    Control,
    Graph,
    MatrixProduct,
    Node,
    Reduce,
    TensorType,
    While,
    identity,
    is_constant,
)
from relay_qext.graph.large import held_once
from relay_qext.graph.names import identifier, name_in_module
from relay_qext.graph.registered import FUNCTION_PREFIX, RegisteredOperation
from relay_qext.host.dialect import expressions, stock
from relay_qext.host.foreign import Foreign
from relay_qext.host.protocol import ModuleWriter
from relay_qext.host.safeguards import Stored

# Marks the function of a loop or a branch, which belongs to its caller and can be read back into that one's graph.
CONTROL_ATTRIBUTE = f"{FUNCTION_PREFIX}control"
_CONTROL_ATTRIBUTES = {CONTROL_ATTRIBUTE: "1"}


def write_module(graph: Graph, functions: dict[str, Any] | None = None, borrows: bool = False) -> Any:
    """A module whose `main` is the graph, beside any given TIR functions. Loops and branches become functions.

    With `borrows`, large constants share their memory with all equal ones, so nothing may write to them.
    """
    writer = expressions.ModuleWriter(functions or {})
    _define(writer, None, graph, as_tuple=len(graph.outputs) != 1, borrows=borrows)
    return writer.finish()


def write_expression(
    graph: Graph,
    arguments: Sequence[Any],
    writer: ModuleWriter,
    callees: Mapping[Node, Any] = {},
    as_tuple: bool = False,
    borrows: bool = False,
) -> Any:
    """The graph applied to the host's expressions: its one output, or a tuple of several.

    `callees` gives the function that has been defined for each loop or branch.
    """
    written = dict(zip(map(id, graph.inputs), arguments, strict=True))

    def expression(value: Array) -> Any:
        if id(value) not in written:
            written[id(value)] = expressions.constant(held_once(value) if borrows else value, borrows)
        return written[id(value)]

    for node in graph.nodes():
        operands = [expression(operand) for operand in node.operands]
        call = expressions.function_call(callees[node], operands) if node in callees else _call(node, operands)
        call = writer.emit(call, name_in_module(node.origin))
        for index, result in enumerate(node.results):
            written[id(result)] = writer.emit(expressions.item(call, index), "") if node.returns_tuple else call

    def output(value: Array) -> Any:
        if value.size or not is_constant(value):
            return expression(value)
        return writer.emit(_filled(TensorType.of(value), 0), "")  # Relax's VM cannot load an empty constant

    outputs = list(map(output, graph.outputs))
    return expressions.tuple_of(outputs) if as_tuple or len(outputs) != 1 else outputs[0]


def _define(writer: ModuleWriter, hint: str | None, graph: Graph, as_tuple: bool, borrows: bool = False) -> Any:
    """Define a graph as a function, after those that it calls, which may have the same hint. None gives `main`."""
    callees = {node: _define_control(writer, node) for node in graph.nodes() if isinstance(node.operation, Control)}
    parameters = _parameters(graph.inputs)
    types = tuple(map(TensorType.of, graph.outputs))
    return writer.define(
        "main" if hint is None else writer.unused_name(identifier(hint)),
        parameters,
        types if as_tuple else types[0],
        lambda: write_expression(graph, parameters, writer, callees, as_tuple, borrows),
        graph.attributes,
    )


def _define_control(writer: ModuleWriter, node: Node) -> Any:
    control = node.operation
    assert isinstance(control, While | Branch)
    parameters = _parameters(node.operands)
    types = tuple(result.type for result in node.results)
    define = _define_loop if isinstance(control, While) else _define_branch
    return define(writer, control, parameters, types)


def _define_loop(writer: ModuleWriter, loop: Control, parameters: list[Any], types: tuple[TensorType, ...]) -> Any:
    """loop(carried, fixed) = loop(body(carried, fixed), fixed) if condition(carried, fixed) else carried"""
    condition = _define(writer, loop.names[0], loop.graphs[0], as_tuple=False)
    body = _define(writer, loop.names[1], loop.graphs[1], as_tuple=True)
    carried, fixed = parameters[: len(types)], parameters[len(types) :]

    def choice(itself: Any) -> tuple[Any, Any, Any]:
        iteration = expressions.function_call(body, parameters)
        updated = [expressions.item(iteration, index) for index in range(len(carried))]
        return (
            expressions.function_call(condition, parameters),
            expressions.function_call(itself, [*updated, *fixed]),
            expressions.tuple_of(carried),
        )

    return writer.define_choice(writer.unused_name("loop"), parameters, types, choice, _CONTROL_ATTRIBUTES)


def _define_branch(writer: ModuleWriter, branch: Control, parameters: list[Any], types: tuple[TensorType, ...]) -> Any:
    """branch(condition, operands) = if_true(operands) if condition else if_false(operands)"""
    if_true = _define(writer, branch.names[0], branch.graphs[0], as_tuple=True)
    if_false = _define(writer, branch.names[1], branch.graphs[1], as_tuple=True)
    condition, *operands = parameters

    def choice(itself: Any) -> tuple[Any, Any, Any]:
        return condition, expressions.function_call(if_true, operands), expressions.function_call(if_false, operands)

    return writer.define_choice(writer.unused_name("branch"), parameters, types, choice, _CONTROL_ATTRIBUTES)


def _parameters(values: Sequence[Array]) -> list[Any]:
    names = [getattr(value, "name", "") or f"argument_{index}" for index, value in enumerate(values)]
    return [
        expressions.variable(name_in_module(name), TensorType.of(value))
        for name, value in zip(names, values, strict=True)
    ]


def call_registered(operation: RegisteredOperation, arguments: Sequence[Any]) -> Any:
    """A call of one of our operators. One that takes any number of tensors takes them as a tuple."""
    arguments = [expressions.tuple_of(arguments)] if operation.arity is None else arguments
    return expressions.operator_call(operation.name, arguments, operation.encode())


def _call(node: Node, arguments: list[Any]) -> Any:
    if isinstance(node.operation, RegisteredOperation):
        return call_registered(node.operation, arguments)
    if isinstance(node.operation, Stored):
        return expressions.stored(arguments[0])
    if isinstance(node.operation, Foreign):
        return expressions.with_tensor_arguments(node.operation.call, arguments)
    if isinstance(node.operation, Reduce | MatrixProduct) and not node.operands[0].size:
        # Relax gives 0 for the maximum of no elements, and Relay cannot build a product of depth 0.
        type = node.results[0].type
        return _filled(type, identity(getattr(node.operation, "function", "add"), type.dtype))
    return stock.write(node, arguments)


def _filled(type: TensorType, value: float) -> Any:
    scalar = np.array(value, type.dtype)
    return stock.write(Broadcast(type.shape).record(scalar).node, [expressions.constant(scalar)])
