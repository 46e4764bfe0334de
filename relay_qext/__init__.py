"""Quantized operators, a TFLite converter and tuned kernels for Apache TVM, exact to the byte.

Importing the package is cheap: TVM is imported only by the names that need it. The operators and hooks are registered
with TVM as soon as both are imported.
"""

import threading
from importlib import import_module
from typing import TYPE_CHECKING, Any

from relay_qext.errors import (
    ArchiveError,
    Error,
    InputError,
    ModelError,
    OperatorError,
    RunError,
    TargetError,
    UnsupportedError,
)
from relay_qext.registration import register_with_tvm
from relay_qext.runtime import Model, TensorInfo, load

if TYPE_CHECKING:
    from relay_qext import frontend, op, testing, transform
    from relay_qext.driver.compare import Comparison, compare
    from relay_qext.driver.compiler import compile
    from relay_qext.driver.inspection import format_tensor, inspect
    from relay_qext.driver.verify import Difference, Report, verify
    from relay_qext.frontend import install, installed, uninstall

__all__ = [
    "ArchiveError",
    "Comparison",
    "Difference",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "OperatorError",
    "Report",
    "RunError",
    "TargetError",
    "TensorInfo",
    "UnsupportedError",
    "compare",
    "compile",
    "format_tensor",
    "frontend",
    "inspect",
    "install",
    "installed",
    "load",
    "op",
    "testing",
    "transform",
    "uninstall",
    "verify",
]

# The module of each name that needs TVM's compiler. A subpackage is its own module.
_COMPILER_NAMES = {
    "Comparison": "relay_qext.driver.compare",
    "Difference": "relay_qext.driver.verify",
    "Report": "relay_qext.driver.verify",
    "compare": "relay_qext.driver.compare",
    "compile": "relay_qext.driver.compiler",
    "format_tensor": "relay_qext.driver.inspection",
    "frontend": "relay_qext.frontend",
    "inspect": "relay_qext.driver.inspection",
    "install": "relay_qext.frontend",
    "installed": "relay_qext.frontend",
    "op": "relay_qext.op",
    "testing": "relay_qext.testing",
    "transform": "relay_qext.transform",
    "uninstall": "relay_qext.frontend",
    "verify": "relay_qext.driver.verify",
}
_IMPORTING = threading.RLock()  # threads that import one cycle of modules at once could each see a half-run one


def __getattr__(name: str) -> Any:
    if name not in _COMPILER_NAMES:
        raise AttributeError(f"relay_qext.{name} does not exist")
    with _IMPORTING:
        if not import_module("relay_qext.runtime.tvm_runtime").HAS_COMPILER:
            raise AttributeError(f"relay_qext.{name} needs TVM's compiler library, and only its runtime is installed")
        module = import_module(_COMPILER_NAMES[name])
    globals()[name] = module if module.__name__ == f"relay_qext.{name}" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_with_tvm()
