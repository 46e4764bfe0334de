"""A Relax module's functions: the references between them that `dissect` does not show, and changes to them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx


def hidden_references(expression: Any) -> list[Any]:
    """What a TIR function calls, or the symbol that an external function names."""
    found: list[Any] = []
    seen: set[int] = set()

    def visit(call: Any) -> Any:
        if hash(call) in seen:  # the walk itself would visit a shared call once for each path to it
            return tvm_ffi.WalkResult.SKIP
        seen.add(hash(call))
        if isinstance(call.op, tvm.ir.GlobalVar):
            found.append(call.op)
        elif "call_" in getattr(call.op, "name", "") and call.args and isinstance(call.args[0], tvm.ir.StringImm):
            found.append(str(call.args[0].value))
        return tvm_ffi.WalkResult.ADVANCE

    if isinstance(expression, tirx.PrimFunc):
        tvm_ffi.structural_walk(expression.body, (tvm.ir.Call, visit), order="pre")
    elif isinstance(expression, relax.ExternFunc):
        found.append(str(expression.global_symbol))
    return found


def without(module: Any, variables: Iterable[Any]) -> Any:
    smaller = module.clone()
    for variable in variables:
        del smaller[variable]
    return smaller


def with_calls_inlined(function: Any, callees: Mapping[Any, Any]) -> Any:
    return function.inline_functions({name: body for name, body in callees.items() if name is not body})


def with_parameter_names(function: Any, names: Sequence[str]) -> Any:
    renamed = {old: relax.Var(name, old.ty) for old, name in zip(function.params, names, strict=True)}
    return tvm_ffi.structural_map(function, (relax.Var, lambda variable: renamed.get(variable, variable)))
