"""A model's shared library in this process, called through ctypes, which releases the GIL."""

import _ctypes
import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ArchiveError
from relay_qext.runtime.executor.arena import Calls
from relay_qext.runtime.files import scratch_folder


class Library:
    """It is unloaded, and its threads end, once it and every call that it has prepared are dropped."""

    def __init__(self, content: bytes, threads: int) -> None:
        with library_file(content) as path:
            self._native = ctypes.CDLL(str(path))
            self._native.qext_prepare_call.restype = ctypes.c_void_p
        self._native.qext_call.restype = None
        self._native.qext_set_threads(threads)
        weakref.finalize(self, _unload, self._native).atexit = False  # a daemon thread may be in a run at exit

    def prepare(self, arena: NDArray[np.uint8], constants: NDArray[np.uint8]) -> Calls:
        addresses = (ctypes.c_void_p(buffer.ctypes.data) for buffer in (arena, constants))
        call = ctypes.c_void_p(self._native.qext_prepare_call(*addresses))
        if not call:
            raise MemoryError("there is no room for the model's stack")
        weakref.finalize(call, self._free, call.value, (arena, constants)).atexit = False
        step: Callable[[int], Callable[[], object]] = partial(partial, self._native.qext_call_step, call)
        return Calls(partial(self._native.qext_call, call), step)

    def _free(self, call: int | None, buffers: object) -> None:
        """As the call's finalizer, this holds the library and the buffers for as long as the call lives."""
        self._native.qext_free_call(ctypes.c_void_p(call))


@contextmanager
def library_file(content: bytes) -> Iterator[Path]:
    """A file to load a library from. The loader caches by path, so each is new; once loaded, a library needs none."""
    try:
        with scratch_folder(ArchiveError) as folder:
            (folder / "mod.so").write_bytes(content)
            try:
                yield folder / "mod.so"
            except OSError as error:  # the loader's, which `scratch_folder` would take for a failed write
                raise RuntimeError(error) from error
    except (RuntimeError, AttributeError) as error:
        reason = str(error).strip().rpartition("mod.so: ")[2].splitlines()[-1]
        raise ArchiveError(f"cannot load the archive's mod.so: {reason}") from error


def _unload(native: ctypes.CDLL) -> None:
    native.qext_stop_threads()
    _ctypes.dlclose(native._handle)
