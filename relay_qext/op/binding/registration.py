"""Registers an operation with the host, and calls it on the host's own expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_qext.codegen.lowering import PortableCode, expand, needs_portable_code
from relay_qext.errors import OperatorError
from relay_qext.graph import Graph, Tensor, TensorType, as_tuple
from relay_qext.graph.layouts import LayoutRules
from relay_qext.graph.registered import REGISTERED, RegisteredOperation, decode
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, layout, registration
from relay_qext.host.safeguards import safeguarded
from relay_qext.host.writer import call_registered, write_expression
from relay_qext.op.regularity import only_regular


def register_operator(operation: type[RegisteredOperation], canonical: bool = True) -> None:
    """Give the host the type and layout rules and, if there is a `canonical` form, the rule to lower by.

    The rules look the operation up by name each time that they run, so a later definition can take its place.
    """
    name = operation.name
    if name in REGISTERED:
        _redefine(operation)
        return
    REGISTERED[name] = operation

    def infer(attributes: Any, types: Sequence[TensorType]) -> Any:
        return decode(name, attributes).infer(*types)

    def lower(attributes: Any, arguments: Sequence[Any], types: Sequence[TensorType], writer: Any) -> Any:
        constants = [constant_value(argument) for argument in arguments]
        if all(value is not None for value in constants):
            constants[0] = None  # a lowering rule must return a call, so leave the folding to the host
        operands = [Tensor(type) if value is None else value for type, value in zip(types, constants, strict=True)]
        variable_indices = [index for index, value in enumerate(constants) if value is None]
        results = as_tuple(decode(name, attributes).canonicalize(*operands))
        graph = expand(Graph(tuple(operands[index] for index in variable_indices), results))
        arguments = [arguments[index] for index in variable_indices]
        result_type = infer(attributes, types)
        if needs_portable_code(graph):
            return writer.call_portable(name, PortableCode(graph), arguments, result_type)
        return write_expression(safeguarded(graph), arguments, writer, as_tuple=isinstance(result_type, tuple))

    def portable_code(attributes: Any, types: Sequence[TensorType]) -> PortableCode:
        return PortableCode(Graph.trace(decode(name, attributes), *types))

    registration.register_operator(name, operation.arity, infer, lower if canonical else None, portable_code)
    layout.register_rules(operation)


def _redefine(operation: type[RegisteredOperation]) -> None:
    """Replace a user's operator. What the host was told when the name was first registered cannot change."""
    name, earlier = operation.name, REGISTERED[operation.name]
    if any(definition.__module__.startswith("relay_qext.") for definition in (earlier, operation)):
        raise OperatorError(f"{name} is a built-in operator; give yours another name")
    advice = "give the new definition another name, or restart Python"
    if operation.arity != earlier.arity:
        raise OperatorError(f"{name} is already defined with another number of operands; {advice}")
    if earlier.convert is LayoutRules.convert and operation.convert is not LayoutRules.convert:
        raise OperatorError(f"{name} is already defined without a rule for requested layouts; {advice}")
    REGISTERED[name] = operation
    decode.cache_clear()


def is_expression(value: object) -> bool:
    return bool(expressions.is_expression(value))


def constant_value(value: Any) -> Any:
    """A host constant or tensor as an array, None for any other expression, and anything else as it is."""
    if not is_expression(value):
        return value.numpy() if hasattr(value, "numpy") else value
    form = expressions.dissect(value)
    return form.value if isinstance(form, forms.Constant) else None


def tuple_fields(values: Any) -> list[Any]:
    """The fields of a Python sequence or of a host tuple."""
    if not is_expression(values):
        return list(values)
    form = expressions.dissect(values)
    if isinstance(form, forms.Tuple):
        return list(form.fields)
    if isinstance(form, forms.Constant):
        return list(form.value)
    field_types = expressions.type_of(values)
    if not isinstance(field_types, tuple):
        raise TypeError(f"expected a tuple of tensors of static shape, got {field_types}")
    return [expressions.item(values, index) for index in range(len(field_types))]


def call_on_host(operation: RegisteredOperation, operands: Sequence[Any]) -> Any:
    """Build the host's call. If the operands' types are known already, a type error is raised at once."""
    arguments = [value if is_expression(value) else expressions.constant(np.asarray(value)) for value in operands]
    types = [expressions.type_of(argument) for argument in arguments]
    if all(isinstance(type, TensorType) for type in types):
        with only_regular():
            operation.infer(*types)
    return call_registered(operation, arguments)
