"""Makes ordinary TVM passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import tvm

from relay_qext.errors import UnsupportedError

Pass: TypeAlias = Any
Module: TypeAlias = Any


def module_pass(name: str, transform: Callable[[Module], Module], opt_level: int = 0) -> Pass:
    """A `Sequential` skips the pass below `opt_level`, or if `qext.<name>` is among the disabled passes."""
    run = within_memory()(lambda module, _: transform(module))
    return tvm.transform.module_pass(run, opt_level=opt_level, name=f"qext.{name}")


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn MemoryError into our own. A model within the limits can still cause one, by a table made at compile time."""
    try:
        yield
    except MemoryError as error:
        raise UnsupportedError(f"compiling the model passes this process's memory limit: {error}") from None


def is_enabled(name: str, opt_level: int = 0) -> bool:
    """Whether the current PassContext would run a pass of this name and level. The prefix `qext.` is optional there."""
    context = tvm.transform.PassContext.current()
    return context.opt_level >= opt_level and {name, f"qext.{name}"}.isdisjoint(map(str, context.disabled_pass))
