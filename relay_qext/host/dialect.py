"""The installed host's version of each module that differs between Relax and Relay."""

from importlib import import_module
from typing import Any

from relay_qext.runtime.tvm_runtime import NAME


def _load(module: str) -> Any:
    return import_module(f"relay_qext.host.{NAME}.{module}")


expressions = _load("expressions")  # build and take apart graph expressions
stock = _load("stock")  # primitives as stock operators, and back
registration = _load("registration")  # attach rules to an operator
layout = _load("layout")  # hooks for ConvertLayout
foreign_code = _load("foreign_code")  # the host's own code for a stock operator
functions = _load("functions")  # references between a module's functions, and their removal
entry_points = _load("entry_points")  # TVM's own converter and command line
qnn = _load("qnn")  # Relay's own quantized operators
statements = _load("statements")  # TIR statements and functions
