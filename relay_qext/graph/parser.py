"""Reads the text that `printer` writes. The text is parsed as Python, and never executed."""

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.graph.core import Array, Graph, Operation, Tensor, TensorType, as_tuple


def parse_graph(text: str, field_classes: Sequence[type] = ()) -> Graph:
    """Every operation that has fields is known by its class's name. `field_classes` are the other classes in use."""
    classes = {cls.__name__: cls for cls in (*_subclasses(Operation), *field_classes) if is_dataclass(cls)}
    try:
        statements = ast.parse(text.strip()).body
    except (SyntaxError, ValueError) as error:
        raise ModelError(f"cannot read the graph: {error}") from None
    if len(statements) != 1 or not isinstance(statements[0], ast.FunctionDef):
        raise ModelError("cannot read the graph: the text must be one function")
    return _Parser(classes | {"range": range}).function(statements[0])


class _Parser:
    """Reads one function. It sees no name of an enclosing one, since a graph takes all that it uses as inputs."""

    def __init__(self, classes: dict[str, Any]) -> None:
        self._classes = classes
        self._values: dict[str, Any] = {}

    def function(self, definition: ast.FunctionDef) -> Graph:
        inputs: tuple[Tensor, ...] = ()
        for statement in (definition, *definition.body):
            try:
                if statement is definition:
                    inputs = tuple(Tensor(_type(item.annotation), name=item.arg) for item in definition.args.args)
                    self._values = {tensor.name: tensor for tensor in inputs}
                elif isinstance(statement, ast.Return):
                    return Graph(inputs, as_tuple(self._value(statement.value)))
                else:
                    self._bind(statement)
            except (TypeError, ValueError, OverflowError, IndexError, AttributeError) as error:
                raise ModelError(f"cannot read line {statement.lineno} of the graph: {error}") from None
        raise ModelError(f"cannot read the graph: {definition.name} returns nothing")

    def _bind(self, statement: ast.stmt) -> None:
        match statement:
            case ast.FunctionDef(name=name):
                self._values[name] = _Parser(self._classes).function(statement)
            case ast.Assign(targets=[target], value=value):
                names = map(ast.unparse, target.elts if isinstance(target, ast.Tuple) else [target])
                self._values.update(zip(names, as_tuple(self._value(value)), strict=True))
            case _:
                raise ValueError("expected an assignment, a function or a return")

    def _value(self, expression: ast.expr | None) -> Any:
        match expression:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name) if name in self._values:
                return self._values[name]
            case ast.Name(id="inf" | "nan" as name):
                return getattr(math, name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self._value, items))
            case ast.Call(func=ast.Call() as operation, args=operands):
                return self._value(operation).record(*map(self._value, operands))
            case ast.Call(func=ast.Name(id="constant"), args=[annotation, values]):
                return _constant(_type(annotation), self._value(values))
            case ast.Call(func=ast.Name(id="kernel")):
                raise ValueError("a kernel is code, so give the operator that it was made from")
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in self._classes:
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self._classes[name](*map(self._value, arguments), **named)
        raise ValueError(f"{ast.unparse(expression)[:60] if expression else 'nothing'} is not known")


def _type(annotation: ast.expr | None) -> TensorType:
    match annotation:
        case ast.Name(id=dtype):
            return TensorType((), np.dtype(dtype).name)
        case ast.Subscript(value=ast.Name(id=dtype), slice=sizes):
            return TensorType(tuple(np.atleast_1d(ast.literal_eval(sizes)).tolist()), np.dtype(dtype).name)
    raise ValueError("expected a type such as int8[1, 4]")


def _constant(tensor_type: TensorType, values: Any) -> Array:
    """Values that are too few are repeated, which keeps a hand-written graph short."""
    if values is Ellipsis:
        raise ValueError("the constant's values were left out")
    return np.resize(np.array(values, tensor_type.dtype), tensor_type.shape)


def _subclasses(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
