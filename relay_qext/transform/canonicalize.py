"""Lowers `qext.*` operators to their definitions."""

from relay_qext.host.dialect import registration
from relay_qext.transform.passes import Pass, module_pass


def Canonicalize() -> Pass:
    """Replace every `qext.*` call by stock operators. TVM's own pipelines do this without being asked."""
    return module_pass("Canonicalize", registration.canonicalize_module)
