"""Builds and takes apart Relax expressions."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from relay_qext.graph import ResultType, TensorType
from relay_qext.graph.large import is_large, writable_alias
from relay_qext.host import forms

COMPARES_FLOATS_EXACTLY = True
_OPAQUE = 8  # the operator pattern of a function that must not be fused

# Relax keeps the builders that are inside a function on one stack, which all threads share.
BUILDING = threading.RLock()


def is_expression(value: object) -> bool:
    return isinstance(value, relax.Expr)


def tensor(value: Any) -> Any:
    return tvm.runtime.tensor(np.array(value, order="C"))


def borrowed_tensor(value: Any) -> Any:
    return tvm_ffi.from_dlpack(writable_alias(value)) if is_large(value) else tensor(value)


def array_of(tensor: Any) -> Any:
    return np.from_dlpack(tensor) if is_large(tensor) and tensor.device == tvm.cpu() else tensor.numpy()


def constant(value: Any, borrows: bool = False) -> Any:
    data = borrowed_tensor(value) if borrows else tensor(value)
    return relax.const(data, value.dtype.name)  # without a dtype, int64 would narrow


def variable(name: str, type: TensorType) -> Any:
    return relax.Var(name, to_host_type(type))


def name_of(variable: Any) -> str:
    return str(variable.name)


def tuple_of(fields: Sequence[Any]) -> Any:
    return relax.Tuple(list(fields))


def item(source: Any, index: int) -> Any:
    return relax.TupleGetItem(source, index)


def operator_call(name: str, arguments: Sequence[Any], attributes: dict[str, Any]) -> Any:
    return relax.Call(tvm.ir.Op.get(name), list(arguments), tvm.ir.make_node("ir.DictAttrs", **attributes))


def stored(expression: Any) -> Any:
    """Relax never inlines one operator into another, even when it fuses them, so there is nothing to prevent."""
    return expression


def function_call(function: Any, arguments: Sequence[Any]) -> Any:
    return relax.Call(function, list(arguments))


def with_tensor_arguments(call: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)

    def replace(argument: Any, type: Any) -> Any:
        if isinstance(type, relax.TensorType):
            return next(remaining)
        if isinstance(type, relax.TupleType) and from_host_type(type):
            return relax.Tuple([replace(None, field) for field in type.fields])
        return argument

    return relax.Call(call.op, [replace(argument, argument.ty) for argument in call.args], call.attrs, call.ty_args)


def to_host_type(type: ResultType) -> Any:
    if isinstance(type, tuple):
        return relax.TupleType([to_host_type(field) for field in type])
    return relax.TensorType(type.shape, type.dtype)


def from_host_type(type: Any) -> ResultType | None:
    """None unless the type is a tensor of static shape, or a tuple of such."""
    if isinstance(type, relax.TupleType):
        fields = tuple(field for field in map(from_host_type, type.fields) if isinstance(field, TensorType))
        return fields if len(fields) == len(type.fields) else None
    if not isinstance(type, relax.TensorType) or not isinstance(type.shape, relax.ShapeExpr):
        return None
    if not all(isinstance(size, tirx.IntImm) for size in type.shape.values):
        return None
    return TensorType(tuple(size.value for size in type.shape.values), str(type.dtype))


def type_of(expression: Any) -> ResultType | None:
    return from_host_type(expression.ty)


def with_types(module: Any) -> Any:
    """A well-formed Relax module always has its types."""
    return module


def dissect(expression: Any) -> forms.Form:
    match expression:
        case relax.Call(op=tvm.ir.Op() as operator):
            origin = expression.span.source_name.name if expression.span else ""
            return forms.OperatorCall(str(operator.name), list(expression.args), expression.attrs, str(origin))
        case relax.Call():
            return forms.FunctionCall(expression.op, list(expression.args))
        case relax.GlobalVar():
            return forms.Global(str(expression.name_hint))
        case relax.Var():
            return forms.Variable()
        case tvm.ir.GenericConst(value=tvm.runtime.Tensor() as value):
            return forms.Constant(array_of(value))
        case relax.Tuple():
            return forms.Tuple(list(expression.fields))
        case relax.TupleGetItem():
            return forms.Item(expression.tuple_value, int(expression.index))
        case relax.SeqExpr():
            pairs = [(binding.var, binding.value) for block in expression.blocks for binding in block.bindings]
            return forms.Bindings(pairs, expression.body)
        case relax.Function():
            return forms.Function(list(expression.params), expression.body)
        case relax.If():
            return forms.If(expression.cond, expression.true_branch, expression.false_branch)
    return forms.Other()


class ModuleWriter:
    """Adds bindings and functions to a new module, or to the one that a running pass is building."""

    def __init__(self, functions: dict[str, Any], builder: Any = None) -> None:
        self.builder = builder or relax.BlockBuilder(tvm.IRModule(functions))

    def emit(self, expression: Any, origin: str) -> Any:
        if origin and isinstance(expression, relax.Call):
            span = tvm.ir.Span(tvm.ir.SourceName(origin), 0, 0, 0, 0)
            expression = relax.Call(expression.op, expression.args, expression.attrs, expression.ty_args, span)
        return self.builder.emit(expression)

    def define(
        self,
        name: str,
        parameters: Sequence[Any],
        type: ResultType,
        body: Callable[[], Any],
        attributes: dict[str, str],
    ) -> Any:
        with BUILDING, self.builder.function(name, list(parameters), dict(attributes), private=name != "main"):
            with self.builder.dataflow():
                result = self.builder.emit_output(body())
            return self.builder.emit_func_output(result)

    def define_choice(
        self,
        name: str,
        parameters: Sequence[Any],
        type: ResultType,
        parts: Callable[..., Any],
        attributes: dict[str, str],
    ) -> Any:
        result_type = to_host_type(type)
        declaration = relax.Function.create_empty(list(parameters), result_type)
        itself = self.builder.add_func(declaration, name)
        function = relax.Function(list(parameters), relax.If(*parts(itself)), result_type).with_attrs(attributes)
        self.builder.update_func(itself, self.builder.normalize(function))
        return itself

    def unused_name(self, hint: str) -> str:
        return forms.unused_name(hint, [variable.name_hint for variable in self.builder.get().functions])

    def call_portable(self, name: str, code: Any, arguments: Sequence[Any], type: ResultType) -> Any:
        """The default pipeline requires a root block in the TIR function, and must not try to fuse it."""
        input_count = len(arguments)
        arguments = [*arguments, *map(constant, code.constants)]
        results = type if isinstance(type, tuple) else (type,)
        types: list[Any] = [*map(type_of, arguments), *results]
        buffers = [tirx.decl_buffer(entry.shape, entry.dtype, "tensor") for entry in types]
        addresses = [buffer.data for buffer in buffers]
        body = code.body(
            inputs=addresses[:input_count],
            constants=addresses[input_count : len(arguments)],
            outputs=addresses[len(arguments) :],
        )
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
        function = tirx.PrimFunc(buffers, root).with_attr({"op_pattern": _OPAQUE, "tirx.noalias": True})
        callee = self.builder.add_func(function, name.replace(".", "_"))
        result_type = list(map(to_host_type, results)) if isinstance(type, tuple) else to_host_type(type)
        return relax.call_tir(callee, arguments, result_type)

    def finish(self) -> Any:
        return self.builder.get()
