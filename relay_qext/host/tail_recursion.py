"""Recognizes the function that both hosts use for a loop: `loop(x) = loop(next(x)) if condition(x) else result(x)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay_qext.host import forms
from relay_qext.host.dialect import expressions


@dataclass(frozen=True)
class Loop:
    """The parts of such a function, as expressions of the host."""

    parameters: Sequence[Any]
    prelude: forms.BindingPairs  # the condition and both branches may use these
    condition: Any
    continues_if: bool  # the value of the condition on which the function calls itself
    body: forms.BindingPairs  # what one iteration computes before that call
    next_arguments: Sequence[Any]
    result: Any


def as_loop(name: str, function: forms.Function) -> Loop | None:
    """The function of this global name as a loop, or None if it is not one."""
    prelude, choice = _last_step(function.body)
    if not isinstance(choice, forms.If):
        return None
    branches = {True: choice.then_branch, False: choice.else_branch}
    for continues_if, branch in branches.items():
        body, call = _last_step(branch)
        if isinstance(call, forms.FunctionCall) and expressions.dissect(call.function) == forms.Global(name):
            result = branches[not continues_if]
            return Loop(function.parameters, prelude, choice.condition, continues_if, body, call.arguments, result)
    return None


def _last_step(expression: Any) -> tuple[forms.BindingPairs, forms.Form]:
    """Split an expression into its leading bindings, and the form of the last step, which gives its value."""
    pairs: list[tuple[Any, Any]] = []
    while True:
        form = expressions.dissect(expression)
        if isinstance(form, forms.Bindings):
            pairs.extend(form.pairs)
            expression = form.body
        elif pairs and hash(pairs[-1][0]) == hash(expression):  # the variable that was bound last
            expression = pairs.pop()[1]
        else:
            return pairs, form
