"""Passes for modules that hold Relay's own `qnn.*` calls. On Relax, which has none, they change nothing."""

from typing import Any

from relay_qext.errors import OperatorError
from relay_qext.host.dialect import qnn
from relay_qext.op.regularity import only_regular
from relay_qext.transform.passes import Pass, module_pass
from relay_qext.transform.stock_qnn.rules import RULES
from relay_qext.transform.stock_qnn.site import Site

__all__ = ["CanonicalizeStockQnn", "FromStockQnn"]


def FromStockQnn() -> Pass:
    """Rewrite `qnn.*` calls into ours, with the bytes that `relay.build` gives them on plain `llvm`.

    A call that ours cannot reproduce stays. Bind the module's parameters first: scales and zero points must be
    constants, and a tuned kernel needs constant weights.
    """
    return module_pass("FromStockQnn", lambda module: qnn.rewrite(module, _translate))


def CanonicalizeStockQnn() -> Pass:
    """Lower `qnn.*` calls by Relay's own rules for plain `llvm`, and leave `qext.*` calls as they are."""
    return module_pass("CanonicalizeStockQnn", qnn.canonicalize)


def _translate(call: Any, rewriter: Any) -> Any:
    site = Site(call, rewriter)
    if site.name not in RULES:
        return None
    try:
        with only_regular():
            return site.replacement(RULES[site.name])
    except OperatorError:  # from a rule's own conditions, or from the type rule of one of our operators
        return None
