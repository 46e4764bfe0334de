"""Finds Relay's own `qnn` calls, to rewrite them by a rule or to lower them by Relay's."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from relay_qext.host import forms
from relay_qext.host.relay.expressions import Mutator, with_types
from relay_qext.host.walk import parts_of, walk


class Rewriter(Mutator):
    """Rewrites one typed function. The rule is given each original operator call, and may return None to keep it."""

    def __init__(self, function: Any, rule: Callable[[Any, "Rewriter"], Any]) -> None:
        super().__init__()
        self.rule = rule
        self.order = list(walk(function))
        self.uses = Counter(hash(part) for _, form in self.order for part in parts_of(form))

    def run(self) -> Any:
        """The mutator remembers what it has visited. So visiting in post-order keeps its recursion shallow."""
        for expression, _ in self.order:
            result = self.visit(expression)
        return result

    def rewritten(self, expression: Any) -> Any:
        return self.visit(expression)

    def is_shared(self, expression: Any) -> bool:
        return self.uses[hash(expression)] > 1

    def will_be_folded(self, expression: Any) -> bool:
        return not relay.analysis.free_vars(expression)

    def requantize_defaults(self) -> tuple[str, str]:
        """The rounding and compute type that "None" stands for: the current configuration's, or plain llvm's."""
        config = relay.qnn.op.current_requantize_config()
        return str(config.rounding) or "UPWARD", str(config.compute_dtype) or "int64"

    def visit_call(self, call: Any) -> Any:
        replacement = self.rule(call, self) if isinstance(call.op, tvm.ir.Op) else None
        return super().visit_call(call) if replacement is None else replacement


def rewrite(module: Any, rule: Callable[[Any, Rewriter], Any]) -> Any:
    """Apply a rule in every function that has `qnn` calls."""
    names = [variable.name_hint for variable, function in module.functions.items() if _has_qnn_calls(function)]
    if not names:
        return module
    module = with_types(module).clone()
    for name in names:
        module[name] = Rewriter(module[name], rule).run()
    return with_types(module)


def canonicalize(module: Any) -> Any:
    """Relay's passes would lower our operators too if they saw the whole module, so they get one call at a time."""
    return rewrite(module, _lower_alone)


def _has_qnn_calls(function: Any) -> bool:
    return any(isinstance(form, forms.OperatorCall) and form.name.startswith("qnn.") for _, form in walk(function))


def _lower_alone(call: Any, rewriter: Rewriter) -> Any:
    """Lower a `qnn` call in a module of its own, where variables stand in for all operands but constants."""
    if not call.op.name.startswith("qnn."):
        return None
    arguments = {}

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, relay.Tuple):
            return relay.Tuple([stand_in(field) for field in argument.fields])
        if isinstance(rewritten := rewriter.rewritten(argument), relay.Constant):
            return rewritten
        variable = relay.Var("operand", argument.checked_type)
        arguments[variable] = rewritten
        return variable

    body = relay.Call(call.op, [stand_in(argument) for argument in call.args], call.attrs)
    alone = tvm.IRModule.from_expr(relay.Function(list(arguments), body))
    # For a CPU with vector extensions Relay would requantize in float32, and choose saturating int8 products.
    with tvm.target.Target("llvm"):
        for step in relay.qnn.transform.Legalize(), relay.qnn.transform.CanonicalizeOps():
            alone = step(with_types(alone))
    return relay.bind(alone["main"].body, dict(zip(alone["main"].params, arguments.values(), strict=True)))
