"""Registers the operators and hooks with TVM as soon as both are imported, in whichever order."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_REGISTERING_MODULES = ("relay_qext.op", "relay_qext.frontend", "relay_qext.transform")


def register_with_tvm() -> None:
    """Now if TVM is imported already, and otherwise when it is."""
    if sys.modules.get("tvm"):
        _register()
    else:
        sys.meta_path.insert(0, _Watcher())


def _register() -> None:
    if import_module("relay_qext.runtime.tvm_runtime").HAS_COMPILER:
        for name in _REGISTERING_MODULES:
            import_module(name)


class _Watcher(threading.local):
    """A finder that lets the others find each module, and notes when TVM's import has ended.

    One of this package's modules may be what imports TVM. It is then only half run, so registration waits for it too.
    """

    depth = 0  # of the watched imports that this thread is in

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "tvm" and not name.startswith("relay_qext."):
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Watcher))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._watch(execute, module)  # type: ignore[method-assign]
        return spec

    def _watch(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self.depth += 1
        try:
            execute(module)
        finally:
            self.depth -= 1
        if not self.depth and sys.modules.get("tvm") and self in sys.meta_path:
            sys.meta_path.remove(self)
            with suppress(ImportError):  # a TVM that we cannot use must still import; our own names will say why
                _register()
