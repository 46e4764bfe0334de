"""Visits every part of an expression once, without recursion."""

from collections.abc import Iterator, Sequence
from typing import Any

from relay_qext.host import forms
from relay_qext.host.dialect import expressions


def parts_of(form: forms.Form) -> Sequence[Any]:
    """Every subexpression, whether or not it is sure to be evaluated."""
    match form:
        case forms.Tuple(parts) | forms.OperatorCall(_, parts) | forms.Other(parts):
            return parts
        case forms.FunctionCall(function, arguments):
            return [function, *arguments]
        case forms.Item(part) | forms.Function(_, part):
            return [part]
        case forms.If(condition, then_branch, else_branch):
            return [condition, then_branch, else_branch]
        case forms.Bindings(pairs, body):
            return [*(value for _, value in pairs), body]
    return []


def walk(root: Any) -> Iterator[tuple[Any, forms.Form]]:
    """Each distinct subexpression with its form, in post-order: the parts come before the whole."""
    seen: set[int] = set()  # a TVM object's hash is its address
    pending: list[tuple[Any, forms.Form | None]] = [(root, None)]
    while pending:
        expression, form = pending.pop()
        if form is not None:
            yield expression, form
        elif hash(expression) not in seen:
            seen.add(hash(expression))
            form = expressions.dissect(expression)
            pending.append((expression, form))
            pending.extend((part, None) for part in reversed(parts_of(form)))
