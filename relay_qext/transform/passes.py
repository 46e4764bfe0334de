"""Makes ordinary TVM passes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tvm

Pass: TypeAlias = Any
Module: TypeAlias = Any


def module_pass(name: str, transform: Callable[[Module], Module], opt_level: int = 0) -> Pass:
    """A `Sequential` skips the pass below `opt_level`, or if `qext.<name>` is among the disabled passes."""
    return tvm.transform.module_pass(lambda module, _: transform(module), opt_level=opt_level, name=f"qext.{name}")


def is_enabled(name: str, opt_level: int) -> bool:
    """Whether the current PassContext would run a pass of this name and level."""
    context = tvm.transform.PassContext.current()
    return context.opt_level >= opt_level and f"qext.{name}" not in list(context.disabled_pass)
