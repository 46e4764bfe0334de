"""Reads a function of the host's module into a graph."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from relay_qext.errors import ModelError, OperatorError, UnsupportedError
from relay_qext.graph import DTYPES, Array, Graph, Tensor, TensorType, as_tuple, branch, originating, while_loop
from relay_qext.graph.layouts import result_types
from relay_qext.graph.registered import FUNCTION_PREFIX, REGISTERED, decode
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, stock
from relay_qext.host.foreign import Foreign
from relay_qext.host.tail_recursion import Loop, as_loop

# What an expression evaluates to: a tensor, a constant or a tuple of these. Anything else is kept as its form.
Value = Any


def read_module(module: Any, entry: str = "main") -> Graph:
    """The graph of one function, with the functions that it calls inlined."""
    module = expressions.with_types(module)
    functions = {variable.name_hint: function for variable, function in module.functions.items()}
    if entry not in functions:
        raise ModelError(f"the module has no function {entry!r}")
    form = expressions.dissect(functions[entry])
    if not isinstance(form, forms.Function):
        raise UnsupportedError(f"{entry!r} is no function of a graph; build it with TVM's own pipeline")
    inputs = []
    for parameter in form.parameters:
        name = expressions.name_of(parameter)
        type = expressions.type_of(parameter)
        if not isinstance(type, TensorType):
            raise UnsupportedError(f"parameter {name!r} of {entry!r} must be a tensor of static shape")
        _check_dtype(type, f"parameter {name!r} of {entry!r}")
        inputs.append(Tensor(type, name=name))
    result = _Reader(module, functions, (entry,)).call(form, inputs)
    attributes = dict(functions[entry].attrs or {})
    our_attributes = {str(key): str(value) for key, value in attributes.items() if key.startswith(FUNCTION_PREFIX)}
    return Graph(tuple(inputs), as_tuple(list(flattened([result]))), our_attributes)


def read_definitions(
    module: Any, functions: dict[str, Any], definitions: Iterable[forms.Definition], known: dict[int, Value]
) -> list[Value]:
    """The values of some definitions, given those of the expressions that they read, by each one's hash."""
    reader = _Reader(module, functions, ())
    reader.values.update(known)
    return [reader.bind([(entry.name, entry.value)]).values[hash(entry.name)] for entry in definitions]


class _Reader:
    """Evaluates expressions symbolically, without recursing along chains of operators."""

    def __init__(self, module: Any, functions: dict[str, Any], call_stack: tuple[str, ...]) -> None:
        self.module = module
        self.functions = functions
        self.call_stack = call_stack  # the names of the global functions that are being inlined
        self.values: dict[int, Value] = {}  # by each expression's hash, which is its address

    def inner_scope(self) -> "_Reader":
        """A reader that sees the values known so far, and keeps its new ones to itself."""
        reader = _Reader(self.module, self.functions, self.call_stack)
        reader.values.update(self.values)
        return reader

    def call(self, function: forms.Function, arguments: Sequence[Value]) -> Value:
        return self.bind_parameters(function.parameters, arguments).evaluate(function.body)

    def bind_parameters(self, parameters: Sequence[Any], arguments: Sequence[Value]) -> "_Reader":
        self.values.update(zip(map(hash, parameters), arguments, strict=True))
        return self

    def bind(self, pairs: forms.BindingPairs) -> "_Reader":
        for variable, value in pairs:
            self.values[hash(variable)] = self.evaluate(value)
        return self

    def evaluate(self, root: Any) -> Value:
        """An expression is popped twice: without its form, to queue its parts, and then with it, to be evaluated."""
        pending: list[tuple[Any, forms.Form | None]] = [(root, None)]
        while pending:
            expression, form = pending.pop()
            if hash(expression) in self.values:
                continue
            if form is None:
                form = expressions.dissect(expression)
                pending.append((expression, form))
                pending.extend((part, None) for part in reversed(_eager_parts(form)))
            else:
                self.values[hash(expression)] = self._value(expression, form)
        return self.values[hash(root)]

    def _value(self, expression: Any, form: forms.Form) -> Value:
        parts = [self.values[hash(part)] for part in _eager_parts(form)]
        match form:
            case forms.Constant(value):
                return value
            case forms.Tuple():
                return tuple(parts)
            case forms.Item(_, index):
                return parts[0][index]
            case forms.OperatorCall():
                with originating(form.origin):
                    return self._operator(expression, form, parts)
            case forms.Bindings(pairs, body):
                return self.bind(pairs).evaluate(body)
            case forms.FunctionCall(function):
                return self._inline(self.evaluate(function), parts)
            case forms.If():
                return self._branch(parts[0], form)
            case forms.Variable():
                raise ModelError(f"variable {expressions.name_of(expression)!r} is used but never bound")
        return form

    def _inline(self, callee: Value, arguments: list[Value]) -> Value:
        if isinstance(callee, forms.Function):  # a closure sees the variables around it
            return self.inner_scope().call(callee, arguments)
        if isinstance(callee, forms.Global):
            if callee.name in self.call_stack:
                raise UnsupportedError(f"function {callee.name!r} recurses, and is no loop; use TVM's own pipeline")
            call_stack = (*self.call_stack, callee.name)
            function = expressions.dissect(self.functions[callee.name])
            if isinstance(function, forms.Function):
                if loop := as_loop(callee.name, function):
                    return self._loop(loop, arguments, call_stack)
                return _Reader(self.module, self.functions, call_stack).call(function, arguments)
        raise UnsupportedError("the module calls an external function; build it with TVM's own pipeline")

    def _branch(self, condition: Array, form: forms.If) -> Value:
        branch_values: list[Value] = []  # with their nested tuples, which the graph's branch cannot hold

        def read_branch(expression: Any) -> list[Array]:
            value = self.inner_scope().evaluate(expression)
            branch_values.append(value)
            return list(flattened([value]))

        results = branch(condition, lambda: read_branch(form.then_branch), lambda: read_branch(form.else_branch))
        return _shaped_like(branch_values[0], iter(results))

    def _loop(self, loop: Loop, initial: list[Value], call_stack: tuple[str, ...]) -> Value:
        """An argument that each iteration passes on unchanged is not carried, so that a constant stays a constant."""
        is_carried = [hash(old) != hash(new) for old, new in zip(loop.parameters, loop.next_arguments, strict=True)]

        def reader_at(carried: Sequence[Array]) -> _Reader:
            """A reader for the start of an iteration, where the carried arguments have these values."""
            remaining = iter(carried)
            arguments = [
                _shaped_like(value, remaining) if changes else value
                for value, changes in zip(initial, is_carried, strict=True)
            ]
            reader = _Reader(self.module, self.functions, call_stack)
            return reader.bind_parameters(loop.parameters, arguments).bind(loop.prelude)

        def condition(*carried: Array) -> Array:
            value = reader_at(carried).evaluate(loop.condition)
            return value if loop.continues_if else np.logical_not(value)

        def body(*carried: Array) -> list[Array]:
            reader = reader_at(carried).bind(loop.body)
            next_values = [reader.evaluate(argument) for argument in compress(loop.next_arguments, is_carried)]
            return list(flattened(next_values))

        final = while_loop(condition, body, list(flattened(compress(initial, is_carried))))
        return reader_at(final).evaluate(loop.result)

    def _operator(self, call: Any, form: forms.OperatorCall, arguments: list[Value]) -> Value:
        """One of our operators stays itself. A stock one becomes primitives if it can, and `Foreign` if not."""
        operands = list(flattened(arguments))
        if form.name in REGISTERED:
            return decode(form.name, form.attributes)(*operands)
        result_type = expressions.type_of(call)
        if result_type is None:
            raise UnsupportedError(f"{form.name} gives no tensor of static shape; build it with TVM's own pipeline")
        for type in result_types(result_type):
            _check_dtype(type, f"the result of {form.name}")
        with suppress(OperatorError):  # a stock operator may allow more than its primitive, such as negative padding
            value = stock.read(form, operands, result_type)
            if value is not None and TensorType.of(value) == result_type:
                return value
        with originating(form.origin or form.name):
            return Foreign(form.name, call, self.module, result_type)(*operands)


def _check_dtype(type: TensorType, what: str) -> None:
    """A type such as bfloat16 crashes the code generator, unless the host's own passes have replaced it."""
    if type.dtype not in DTYPES:
        raise UnsupportedError(f"{what} is {type.dtype}; build the module with TVM's own pipeline")


def _eager_parts(form: forms.Form) -> Sequence[Any]:
    """The subexpressions that are always evaluated before the expression itself."""
    match form:
        case forms.Tuple(parts) | forms.OperatorCall(_, parts) | forms.FunctionCall(_, parts):
            return parts
        case forms.Item(part) | forms.If(part):
            return [part]
    return []


def _shaped_like(structure: Value, arrays: Iterator[Array]) -> Value:
    """The inverse of `flattened`: the next arrays, nested in tuples as `structure` is."""
    return tuple(_shaped_like(part, arrays) for part in structure) if isinstance(structure, tuple) else next(arrays)


def flattened(values: Iterable[Value]) -> Iterator[Array]:
    """The tensors and constants among the values, with nested tuples opened."""
    for value in values:
        if isinstance(value, tuple):
            yield from flattened(value)
        elif isinstance(value, Tensor | np.ndarray | np.generic):
            yield value
