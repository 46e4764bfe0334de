"""Runs the code in an archive of format 1: TVM functions, on the runtime and the threads of the TVM that made them."""

from functools import partial
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ArchiveError
from relay_qext.runtime.executor.arena import Calls, Code
from relay_qext.runtime.executor.library import library_file
from relay_qext.runtime.executor.native import NativeExecutor
from relay_qext.runtime.manifest import RUN_FUNCTION, STEP_FUNCTION, Manifest

_TVM_OF_HOST = {"relax": "TVM 0.27 (Relax)", "relay": "TVM 0.19 (Relay)"}


class PackedExecutor(NativeExecutor):
    def _open(self, shared_object: bytes) -> Code:
        check_same_host(self.manifest)
        return _PackedLibrary(shared_object)


def check_same_host(manifest: Manifest) -> None:
    """Refuse code that needs another TVM than the one that is installed."""
    if not manifest.needs_tvm:
        return
    made_with = f"this archive of format 1 was compiled with {_TVM_OF_HOST.get(manifest.host, repr(manifest.host))}"
    try:
        host = _tvm_runtime().NAME
    except ImportError:
        raise ArchiveError(f"{made_with} and cannot be loaded without it; compile the model again") from None
    if manifest.host != host:
        raise ArchiveError(f"{made_with} and cannot be loaded with {_TVM_OF_HOST[host]}; compile the model again")


class _PackedLibrary:
    def __init__(self, content: bytes) -> None:
        self._tvm = _tvm_runtime()
        with library_file(content) as path:
            self._library = self._tvm.load_library(path)
            self._run, self._step = (
                self._tvm.get_function(self._library, name) for name in (RUN_FUNCTION, STEP_FUNCTION)
            )

    def prepare(self, arena: NDArray[np.uint8], constants: NDArray[np.uint8]) -> Calls:
        buffers = self._tvm.wrap_buffer(arena), self._tvm.wrap_buffer(constants)
        return Calls(self._tvm.bind(self._run, *buffers), partial(self._tvm.bind, self._step, *buffers))


def _tvm_runtime() -> ModuleType:
    from relay_qext.runtime import tvm_runtime  # only now, since it imports TVM

    return tvm_runtime
