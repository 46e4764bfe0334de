"""Quantized operators, a TFLite converter and tuned kernels for Apache TVM, exact to the byte.

Importing the package registers its operators and hooks with whichever TVM is installed.
"""

from typing import Any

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
from relay_qext.runtime import Model, TensorInfo, load
from relay_qext.runtime.tvm_runtime import HAS_COMPILER

if HAS_COMPILER:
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

if not HAS_COMPILER:
    # Export only what was imported, and tell whoever asks for the rest why it is missing.
    _COMPILER_NAMES = [name for name in __all__ if name not in globals()]
    __all__ = [name for name in __all__ if name in globals()]

    def __getattr__(name: str) -> Any:
        if name in _COMPILER_NAMES:
            raise AttributeError(f"relay_qext.{name} needs TVM's compiler library, and only its runtime is installed")
        raise AttributeError(f"relay_qext.{name} does not exist")
