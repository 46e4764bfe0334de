"""A Relay module's functions: the references between them that `dissect` does not show, and their removal."""

from collections.abc import Iterable
from typing import Any

import tvm
from tvm import relay, tir


def hidden_references(expression: Any) -> list[Any]:
    """What a TIR function calls, or the shape function of a lowered call."""
    found: list[Any] = []

    def visit(node: Any) -> None:
        if not isinstance(node, tir.Call):
            return
        if isinstance(node.op, tvm.ir.GlobalVar):
            found.append(node.op)
        elif "call_" in node.op.name and node.args and isinstance(node.args[0], tir.StringImm):
            found.append(str(node.args[0].value))

    if isinstance(expression, tir.PrimFunc):
        tir.stmt_functor.post_order_visit(expression.body, visit)
    elif isinstance(expression, relay.Call) and getattr(expression.op, "name", "") == "call_lowered":
        found += [value for _, value in expression.attrs.metadata.items() if isinstance(value, tvm.ir.GlobalVar)]
    return found


def without(module: Any, variables: Iterable[Any]) -> Any:
    smaller = module.clone()
    remove = tvm.get_global_func("ir.Module_Remove")
    for variable in variables:
        remove(smaller, variable)
    return smaller
