"""Which of our passes a user may switch off. Each is named with or without the prefix `qext.`."""

from relay_qext.errors import UnsupportedError
from relay_qext.transform.passes import is_enabled
from relay_qext.transform.rewrite.table import REWRITES

_REQUIRED = {
    "CanonicalizeStockQnn": "it lowers the qnn operators that have no kernel",
    "SelectKernels": "it gives every operator its code; disable qext.TunedKernels for canonical forms alone",
    "Link": "it joins the kernels into a model",
}
_OPTIONAL = ("RemoveUnreachable", "FromStockQnn", "ConvertLayout", "Canonicalize", "Partition", "PlainNames", *REWRITES)

PASS_NAMES = (*_REQUIRED, *_OPTIONAL)


def check_required_passes() -> None:
    """Refuse a current PassContext that disables a pass without which there would be no model."""
    for name, reason in _REQUIRED.items():
        if not is_enabled(name):
            raise UnsupportedError(f"the pass qext.{name} cannot be disabled: {reason}")
