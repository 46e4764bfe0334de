"""TIR statements, functions and code generation on TVM 0.27, where declarations are ordinary statements."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relay_qext.graph import TensorType

nodes = tirx
structural_hash = tvm_ffi.structural_hash
structural_equal = tvm_ffi.structural_equal

NO_ALIAS = "tirx.noalias"

_UNBOUNDED = 2**31 - 1  # the length declared for a buffer whose real length is unknown
_CPU_DEVICE_TYPE = 1  # DLPack's kDLCPU


def pointer_variable(name: str) -> Any:
    return tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType("uint8"), "global"))


def variable_for(address: Any) -> Any:
    return tirx.Var("address", address.ty)


def declare(address: Any, dtype: str) -> tuple[Any, Any]:
    buffer = tirx.decl_buffer((_UNBOUNDED,), dtype, "view", scope=address.ty.storage_scope, layout=None)
    return buffer, tirx.DeclBuffer(buffer, data=address)


def allocate(name: str, dtype: str, count: int, on_stack: bool = True) -> tuple[Any, Any]:
    """Without the annotation, even a buffer of local scope would come from the heap."""
    buffer = tirx.decl_buffer((count,), dtype, name, scope="local" if on_stack else "global", layout=None)
    annotations = {"disable_lower_builtin": tirx.const(True, "bool")} if on_stack else {}
    return buffer, tirx.AllocBuffer(buffer, annotations)


def let(variable: Any, value: Any) -> Any:
    return tirx.Bind(variable, value)


def choose_address(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """The result points to global bytes, as a pointer variable does, even if an address is on the stack."""
    pointer = pointer_variable("address").ty
    return tvm.ir.Call(tvm.ir.Op.get("prim.if_then_else"), [condition, chosen, otherwise], ret_ty=pointer)


def sequence(items: Sequence[Any]) -> Any:
    flat = [part for item in items for part in (item.seq if isinstance(item, tirx.SeqStmt) else [item])]
    if not flat:
        return tirx.Evaluate(0)
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0]


def llvm_intrinsic(dtype: str, name: str, arguments: Sequence[Any]) -> Any:
    return tirx.call_llvm_pure_intrin(dtype, name, *arguments)


def llvm_statement(name: str, arguments: Sequence[Any]) -> Any:
    return tirx.Evaluate(tirx.call_llvm_intrin("void", name, *arguments))


def assertion(condition: Any, message: str) -> Any:
    return tirx.AssertStmt(condition, tvm.ir.StringImm("RuntimeError"), [tvm.ir.StringImm(message)])


def private_function(parameters: Sequence[Any], body: Any, aliases: Sequence[Any] = ()) -> Any:
    """The compute scope is what keeps LLVM from inlining the body, and tells it that the pointers do not alias."""
    scope = tirx.AttrStmt(0, "compute_scope", tvm.ir.StringImm("kernel"), body)
    function = tirx.PrimFunc(list(parameters), sequence([*aliases, scope]), tvm.ir.PrimType("int32"))
    return function.with_attr(NO_ALIAS, not aliases)


def on_cpu(body: Any) -> Any:
    for key, value in {"device_id": 0, "device_type": _CPU_DEVICE_TYPE}.items():
        body = tirx.AttrStmt(0, key, tirx.const(value, "int32"), body)
    return body


def call(function: Any, arguments: Sequence[Any]) -> Any:
    return tirx.Evaluate(tvm.ir.Call(function, list(arguments), ret_ty="int32"))


def tensor_parameter(name: str, size: int) -> tuple[Any, Any]:
    buffer = tirx.decl_buffer((size,), "uint8", name, layout=None)
    return buffer, buffer.data


def argument_parameter(type: TensorType) -> tuple[Any, Any]:
    buffer = tirx.decl_buffer(type.shape, type.dtype, "tensor", data_alignment=1, layout=None)
    return buffer, buffer.data


def with_llvm_definitions(body: Any, source: str) -> Any:
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(source), body)


def packed_function(name: str, parameters: Sequence[Any], body: Any) -> Any:
    return tirx.PrimFunc(list(parameters), body).with_attr("global_symbol", name)


def ready_for_code_generation(module: Any) -> Any:
    return module


def write_object(library: Any, path: Path) -> None:
    library.write_to_file(str(path))


def rewrite_expressions(body: Any, rules: Mapping[str, Callable[[Any], Any]]) -> Any:
    callbacks = [(tvm.ir.Call if name == "Call" else getattr(tirx, name), rule) for name, rule in rules.items()]
    return tvm_ffi.structural_map(body, callbacks)


def dtype_of(expression: Any) -> str:
    return str(expression.ty.dtype)


def source_of(library: Any, language: str) -> str:
    return str(library.inspect_source(language))
