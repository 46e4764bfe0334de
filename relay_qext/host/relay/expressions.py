"""Builds and takes apart Relay expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay, tir

from relay_qext.graph import ResultType, TensorType
from relay_qext.graph.large import is_large, writable_alias
from relay_qext.host import forms

COMPARES_FLOATS_EXACTLY = False


def is_expression(value: object) -> bool:
    return isinstance(value, relay.Expr | relay.TupleWrapper)


def tensor(value: Any) -> Any:
    return tvm.nd.array(np.array(value, order="C"))


def borrowed_tensor(value: Any) -> Any:
    return tvm.nd.from_dlpack(writable_alias(value)) if is_large(value) else tensor(value)


def array_of(tensor: Any) -> Any:
    return np.from_dlpack(tensor) if is_large(tensor) and tensor.device == tvm.cpu() else tensor.numpy()


def constant(value: Any, borrows: bool = False) -> Any:
    return relay.Constant(borrowed_tensor(value) if borrows else tensor(value))  # relay.const would narrow int64


def variable(name: str, type: TensorType) -> Any:
    return relay.Var(name, to_host_type(type))


def name_of(variable: Any) -> str:
    return str(variable.name_hint)


def tuple_of(fields: Sequence[Any]) -> Any:
    return relay.Tuple(list(fields))


def item(source: Any, index: int) -> Any:
    return relay.TupleGetItem(source, index)


def operator_call(name: str, arguments: Sequence[Any], attributes: dict[str, Any]) -> Any:
    return relay.Call(tvm.ir.Op.get(name), list(arguments), tvm.ir.make_node("DictAttrs", **attributes))


def stored(expression: Any) -> Any:
    return relay.annotation.stop_fusion(expression)


def function_call(function: Any, arguments: Sequence[Any]) -> Any:
    return relay.Call(function, list(arguments))


def with_tensor_arguments(call: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)

    def replace(type: Any) -> Any:
        return relay.Tuple(list(map(replace, type.fields))) if isinstance(type, relay.TupleType) else next(remaining)

    return relay.Call(call.op, [replace(argument.checked_type) for argument in call.args], call.attrs)


def to_host_type(type: ResultType) -> Any:
    if isinstance(type, tuple):
        return relay.TupleType([to_host_type(field) for field in type])
    return relay.TensorType(type.shape, type.dtype)


def from_host_type(type: Any) -> ResultType | None:
    """None unless the type is a tensor of static shape, or a tuple of such."""
    if isinstance(type, relay.TupleType):
        fields = tuple(field for field in map(from_host_type, type.fields) if isinstance(field, TensorType))
        return fields if len(fields) == len(type.fields) else None
    if not isinstance(type, relay.TensorType):
        return None
    shape = list(type.shape)
    if not all(isinstance(size, tir.IntImm) for size in shape):
        return None
    return TensorType(tuple(size.value for size in shape), str(type.dtype))


def type_of(expression: Any) -> ResultType | None:
    if isinstance(expression, relay.Constant):
        return TensorType(tuple(expression.data.shape), str(expression.data.dtype))
    annotation = expression.type_annotation if isinstance(expression, relay.Var) else None
    return from_host_type(annotation or expression._checked_type_)


def with_types(module: Any) -> Any:
    return relay.transform.InferType()(module)


def dissect(expression: Any) -> forms.Form:
    match expression:
        case relay.Call(op=tvm.ir.Op() as operator):
            source = getattr(expression.span, "source_name", None)
            origin = str(source.name) if source else ""
            return forms.OperatorCall(str(operator.name), list(expression.args), expression.attrs, origin)
        case relay.Call():
            return forms.FunctionCall(expression.op, list(expression.args))
        case relay.GlobalVar():
            return forms.Global(str(expression.name_hint))
        case relay.Var():
            return forms.Variable()
        case relay.Constant():
            return forms.Constant(array_of(expression.data))
        case relay.Tuple():
            return forms.Tuple(list(expression.fields))
        case relay.TupleWrapper():
            return forms.Tuple([expression[index] for index in range(len(expression))])
        case relay.TupleGetItem():
            return forms.Item(expression.tuple_value, int(expression.index))
        case relay.Let():
            pairs = []
            while isinstance(expression, relay.Let):
                pairs.append((expression.var, expression.value))
                expression = expression.body
            return forms.Bindings(pairs, expression)
        case relay.Function():
            return forms.Function(list(expression.params), expression.body)
        case relay.If():
            return forms.If(expression.cond, expression.true_branch, expression.false_branch)
        case relay.Match():
            return forms.Other([expression.data, *(clause.rhs for clause in expression.clauses)])
        case relay.RefCreate() | relay.RefRead() | relay.RefWrite():
            return forms.Other([getattr(expression, part) for part in ("ref", "value") if hasattr(expression, part)])
    return forms.Other()


class Mutator(relay.ExprMutator):  # type: ignore[misc]
    def visit_let(self, let: Any) -> Any:
        """Iterative, since a long chain of bindings would overflow the stack."""
        chain = []
        while isinstance(let, relay.Let):
            chain.append(let)
            let = let.body
        result = self.visit(let)
        for link in reversed(chain):
            if link.var not in self.memo_map or self.memo_map[link.var] == link.var:  # or else it has been inlined
                result = relay.Let(link.var, self.visit(link.value), result, link.span)
        return result


class ModuleWriter:
    """Collects functions. A Relay expression is a graph, and needs no bindings."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self.module = tvm.IRModule(dict(functions))

    def emit(self, expression: Any, origin: str) -> Any:
        if origin and isinstance(expression, relay.Call):
            span = tvm.ir.Span(tvm.ir.SourceName(origin), 0, 0, 0, 0)
            return relay.Call(expression.op, expression.args, expression.attrs, span=span)
        return expression

    def define(
        self,
        name: str,
        parameters: Sequence[Any],
        type: ResultType,
        body: Callable[[], Any],
        attributes: dict[str, str],
    ) -> Any:
        # Type inference needs a callee's result declared. That of `main` is left open, for passes that change it.
        result_type = None if name == "main" else to_host_type(type)
        function = relay.Function(
            list(parameters), body(), result_type, attrs=tvm.ir.make_node("DictAttrs", **attributes)
        )
        self.module[name] = function
        return self.module.get_global_var(name)

    def define_choice(
        self,
        name: str,
        parameters: Sequence[Any],
        type: ResultType,
        parts: Callable[..., Any],
        attributes: dict[str, str],
    ) -> Any:
        itself = relay.GlobalVar(name)
        function = relay.Function(list(parameters), relay.If(*parts(itself)), to_host_type(type))
        self.module[itself] = function.with_attr(attributes)
        return itself

    def unused_name(self, hint: str) -> str:
        return forms.unused_name(hint, [variable.name_hint for variable in self.module.functions])

    def call_portable(self, name: str, code: Any, arguments: Sequence[Any], type: ResultType) -> Any:
        """A Relay expression cannot call TIR. The operator stays, and its strategy supplies the same code."""
        return None

    def finish(self) -> Any:
        return with_types(self.module)
