"""Recognizes the function that both hosts use for a loop: `loop(x) = loop(next(x)) if condition(x) else result(x)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay_qext.host import forms
from relay_qext.host.dialect import expressions

Pairs = Sequence[tuple[Any, Any]]


@dataclass(frozen=True)
class Loop:
    parameters: Sequence[Any]
    prelude: Pairs  # bindings that the condition and both branches may use
    condition: Any
    continues_if: bool
    round: Pairs
    arguments: Sequence[Any]  # of the next round
    result: Any


def as_loop(name: str, function: forms.Function) -> Loop | None:
    prelude, choice = _last_step(function.body)
    if not isinstance(choice, forms.If):
        return None
    branches = {True: choice.then_branch, False: choice.else_branch}
    for truth, branch in branches.items():
        pairs, call = _last_step(branch)
        if isinstance(call, forms.FunctionCall) and expressions.dissect(call.function) == forms.Global(name):
            return Loop(
                function.parameters, prelude, choice.condition, truth, pairs, call.arguments, branches[not truth]
            )
    return None


def _last_step(expression: Any) -> tuple[Pairs, forms.Form]:
    """The step that gives an expression's value, and the bindings before it."""
    pairs: list[tuple[Any, Any]] = []
    while True:
        form = expressions.dissect(expression)
        if isinstance(form, forms.Bindings):
            pairs.extend(form.pairs)
            expression = form.body
        elif pairs and hash(pairs[-1][0]) == hash(expression):
            expression = pairs.pop()[1]
        else:
            return pairs, form
