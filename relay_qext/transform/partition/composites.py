"""Composite functions, which Relay's MergeComposite and Relax's FuseOpsByPattern make from the matches of a pattern.

One that holds our operators is inlined before regions are chosen. Its weights are parameters, and a kernel needs them
as constants.
"""

from typing import Any

from relay_qext.graph.registered import REGISTERED
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, functions
from relay_qext.host.walk import walk
from relay_qext.transform.call_graph import CallGraph
from relay_qext.transform.passes import Module

_MARKS_OF_OTHER_GENERATORS = "Compiler", "Codegen", "Extern"


def with_composites_inlined(module: Module) -> Module:
    """A function that another code generator has claimed keeps its composites."""
    definitions = dict(module.functions.items())
    inlined = set()
    for variable, function in definitions.items():
        if not is_open(function):
            continue
        callees = {form.function for _, form in walk(function) if isinstance(form, forms.FunctionCall)}
        chosen = {callee: body for callee in callees if _is_ours(body := definitions.get(callee, callee))}
        if chosen:
            module = module.clone()
            module[variable] = functions.with_calls_inlined(function, chosen)
            inlined |= {callee for callee in chosen if callee in definitions}
    if not inlined:
        return module
    calls = CallGraph(module)
    return functions.without(module, [callee for callee in inlined if not calls.callers(str(callee.name_hint))])


def is_open(function: Any) -> bool:
    """Whether this is a function of a graph that no other code generator has claimed."""
    is_function = isinstance(expressions.dissect(function), forms.Function)
    return is_function and not any(mark in (function.attrs or {}) for mark in _MARKS_OF_OTHER_GENERATORS)


def holds_our_operators(function: Any) -> bool:
    return any(isinstance(form, forms.OperatorCall) and form.name in REGISTERED for _, form in walk(function))


def _is_ours(callee: Any) -> bool:
    return is_open(callee) and "Composite" in (callee.attrs or {}) and holds_our_operators(callee)
