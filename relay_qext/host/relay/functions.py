"""A Relay module's functions: the references between them that `dissect` does not show, and changes to them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relay, tir

from relay_qext.host.relay.expressions import Mutator
from relay_qext.host.walk import walk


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


def with_calls_inlined(function: Any, callees: Mapping[Any, Any]) -> Any:
    mutator = Mutator()
    for expression, _ in walk(function):
        result = mutator.visit(expression)
        if isinstance(expression, relay.Call) and (callee := callees.get(expression.op)) is not None:
            mutator.memo_map[expression] = relay.bind(callee.body, dict(zip(callee.params, result.args, strict=True)))
    return result


def with_parameter_names(function: Any, names: Sequence[str]) -> Any:
    renamed = {old: relay.Var(name, old.type_annotation) for old, name in zip(function.params, names, strict=True)}
    return relay.function.FunctionWithFields(function, list(renamed.values()), relay.bind(function.body, renamed))
