"""The installed host's version of each module that differs between Relax and Relay. `protocol` documents them."""

from importlib import import_module
from typing import Any

from relay_qext.host import protocol
from relay_qext.runtime.tvm_runtime import NAME


def _load(module: str) -> Any:
    return import_module(f"relay_qext.host.{NAME}.{module}")


expressions: protocol.Expressions = _load("expressions")  # first, since Relay's `qnn` uses it through `walk`
stock: protocol.Stock = _load("stock")
registration: protocol.Registration = _load("registration")
layout: protocol.Layout = _load("layout")
foreign_code: protocol.ForeignCode = _load("foreign_code")
functions: protocol.Functions = _load("functions")
entry_points: protocol.EntryPoints = _load("entry_points")
regions: protocol.Regions = _load("regions")
qnn: protocol.Qnn = _load("qnn")
statements: protocol.Statements = _load("statements")
