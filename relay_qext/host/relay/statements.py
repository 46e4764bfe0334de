"""TIR statements, functions and code generation on TVM 0.19, where a declaration wraps the code that follows it.

So a declaration here is a `partial` that still lacks its body, and `sequence` supplies that body.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tvm
from tvm import tir

from relay_qext.graph import TensorType

nodes = tir
structural_hash = tvm.ir.structural_hash

NO_ALIAS = "tir.noalias"

_UNBOUNDED = 2**31 - 1  # the length declared for a buffer whose real length is unknown
_CPU_DEVICE_TYPE = 1  # DLPack's kDLCPU
_C_PACKED_FUNCTION = 1  # the calling convention of a function that MakePackedAPI leaves alone


@dataclass(frozen=True)
class _TensorParameter:
    handle: Any
    buffer: Any


def structural_equal(left: Any, right: Any) -> bool:
    """TVM's own comparison takes floats within 1e-9 for equal, so the printed forms must agree as well."""
    return bool(tvm.ir.structural_equal(left, right)) and str(left) == str(right)


def pointer_variable(name: str) -> Any:
    return tir.Var(name, tvm.ir.PointerType(tvm.ir.PrimType("uint8"), "global"))


def variable_for(address: Any) -> Any:
    return pointer_variable("address")


def declare(address: Any, dtype: str) -> tuple[Any, Any]:
    buffer = tir.decl_buffer((_UNBOUNDED,), dtype, "view", data=address)
    return buffer, partial(tir.DeclBuffer, buffer)


def allocate(name: str, dtype: str, count: int, on_stack: bool = True) -> tuple[Any, Any]:
    """Without the annotation, even a buffer of local scope would come from the heap."""
    buffer = tir.decl_buffer((count,), dtype, name, scope="local" if on_stack else "global")
    always = tir.const(True)
    annotations = {"disable_lower_builtin": tir.const(on_stack)}
    return buffer, partial(tir.Allocate, buffer.data, dtype, [count], always, annotations=annotations)


def let(variable: Any, value: Any) -> Any:
    return partial(tir.LetStmt, variable, value)


def choose_address(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return tir.Select(condition, chosen, otherwise)


def sequence(items: Sequence[Any]) -> Any:
    following: list[Any] = []  # in reverse order
    for item in reversed(items):
        if isinstance(item, partial):
            following = [item(_joined(following[::-1]))]
        else:
            following.append(item)
    return _joined(following[::-1])


def llvm_intrinsic(dtype: str, name: str, arguments: Sequence[Any]) -> Any:
    return tir.call_llvm_pure_intrin(dtype, name, tir.const(len(arguments), "uint32"), *arguments)


def llvm_statement(name: str, arguments: Sequence[Any]) -> Any:
    return tir.Evaluate(tir.call_llvm_intrin("void", name, tir.const(len(arguments), "uint32"), *arguments))


def assertion(condition: Any, message: str) -> Any:
    return tir.AssertStmt(condition, tir.StringImm(message), tir.Evaluate(0))


def private_function(parameters: Sequence[Any], body: Any, aliases: Sequence[Any] = ()) -> Any:
    """The compute scope is what keeps LLVM from inlining the body, and tells it that the pointers do not alias."""
    scope = tir.AttrStmt(tir.const(0), "compute_scope", tir.StringImm("kernel"), body)
    function = tir.PrimFunc(list(parameters), sequence([*aliases, scope]), tvm.ir.PrimType("int32"))
    return function.with_attr(NO_ALIAS, not aliases)


def on_cpu(body: Any) -> Any:
    for key, value in {"device_id": 0, "device_type": _CPU_DEVICE_TYPE}.items():
        body = tir.AttrStmt(tir.const(0), key, tir.const(value, "int32"), body)
    return body


def call(function: Any, arguments: Sequence[Any]) -> Any:
    return tir.Evaluate(tir.Call("int32", function, list(arguments)))


def tensor_parameter(name: str, size: int) -> tuple[Any, Any]:
    buffer = tir.decl_buffer((size,), "uint8", name)
    return _TensorParameter(tir.Var(name, "handle"), buffer), buffer.data


def argument_parameter(type: TensorType) -> tuple[Any, Any]:
    """The AOT executor fills in nothing but a tensor's `data`, so no buffer may check its shape."""
    handle, data_field = tir.Var("tensor", "handle"), 1
    return handle, tir.tvm_struct_get(handle, 0, data_field, "handle")


def with_llvm_definitions(body: Any, source: str) -> Any:
    return tir.AttrStmt(tir.const(0), "pragma_import_llvm", tir.StringImm(source), body)


def packed_function(name: str, parameters: Sequence[Any], body: Any) -> Any:
    buffers = {entry.handle: entry.buffer for entry in parameters if isinstance(entry, _TensorParameter)}
    variables = [entry.handle if isinstance(entry, _TensorParameter) else entry for entry in parameters]
    return tir.PrimFunc(variables, body, buffer_map=buffers).with_attr("global_symbol", name)


def ready_for_code_generation(module: Any) -> Any:
    """TVM 0.19 marks private functions for export too, on which an LLVM with assertions aborts.

    So kernels get a symbol, and a calling convention that keeps them from being packed.
    """
    functions = {}
    for variable, function in module.functions.items():
        if "global_symbol" in function.attrs:
            functions[variable] = function
        else:
            attributes = {"global_symbol": variable.name_hint, "calling_conv": _C_PACKED_FUNCTION}
            functions[variable] = function.with_attr(attributes)
    return tvm.IRModule(functions)


def write_object(library: Any, path: Path) -> None:
    library.save(str(path))


def rewrite_expressions(body: Any, rules: Mapping[str, Callable[[Any], Any]]) -> Any:
    keys = [name if name == "FloatImm" else f"tir.{name}" for name in rules]
    return tir.stmt_functor.ir_transform(body, None, lambda node: rules[type(node).__name__](node), keys)


def dtype_of(expression: Any) -> str:
    return str(expression.dtype)


def source_of(library: Any, language: str) -> str:
    return str(library.get_source(language))


def _joined(parts: list[Any]) -> Any:
    if not parts:
        return tir.Evaluate(0)
    return tir.SeqStmt(parts) if len(parts) > 1 else parts[0]
