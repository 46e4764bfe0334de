"""Runs machine code in this process. It needs NumPy alone."""

import os
from typing import Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.executor.arena import Code, CpuWorkspace, aligned
from relay_qext.runtime.executor.base import CompilerOptions, Executor, Workspace
from relay_qext.runtime.executor.library import Library
from relay_qext.runtime.executor.shared_object import UnlinkedCode, link_shared_object
from relay_qext.runtime.manifest import Manifest
from relay_qext.target import this_cpu


class NativeExecutor(Executor):
    """`code` is the bytes of a shared library, or comes from the back end and is linked when it is first needed."""

    code_member = "mod.so"
    device_name = "cpu"
    runs_on_cpu = True

    def __init__(self, manifest: Manifest, constants: NDArray[np.uint8], code: bytes | UnlinkedCode) -> None:
        super().__init__(manifest, aligned(constants))
        self._code = code
        self._linked_here = code if isinstance(code, bytes) else None
        self._library: Code | None = None

    @classmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes, num_threads: int | None) -> Self:
        executor = cls(manifest, constants, code)
        executor.num_threads = num_threads
        executor.library()  # so that `load` itself refuses what cannot run here
        return executor

    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        with self._lock:
            if isinstance(self._code, UnlinkedCode) and (cross_compiler or cross_compiler_options):
                return link_shared_object(self._code, self.manifest, cross_compiler, cross_compiler_options)
            return self._shared_object()

    def check_runs_here(self) -> None:
        check_cpu(self.manifest)

    def new_workspace(self) -> Workspace:
        return CpuWorkspace(self.manifest, self.library(), self.constants)

    def workspace_beside(self, other: Workspace) -> Workspace:
        assert isinstance(other, CpuWorkspace)
        return CpuWorkspace(self.manifest, self.library(), self.constants, other.arena)

    def library(self) -> Code:
        self.check_runs_here()
        with self._lock:
            self._library = self._library or self._open(self._shared_object())
            return self._library

    def _open(self, shared_object: bytes) -> Code:
        return Library(shared_object, _thread_count(self.num_threads))

    def _shared_object(self) -> bytes:
        if self._linked_here is None:
            assert isinstance(self._code, UnlinkedCode)
            self._linked_here = link_shared_object(self._code, self.manifest, None, ())
        return self._linked_here


def _thread_count(requested: int | None) -> int:
    """The default follows TVM's own variable. More threads than this process has cores would only take turns."""
    cores, variable = this_cpu.usable_cores(), os.environ.get("TVM_NUM_THREADS", "")
    return min(requested or (int(variable) if variable.isdecimal() else 0) or cores, cores)


def check_cpu(manifest: Manifest) -> None:
    """Refuse code that would end the process with an illegal instruction."""
    if not this_cpu.is_native(manifest.architecture):
        raise TargetError(
            f"the model was compiled for {manifest.architecture} (target {manifest.target!r}) "
            f"and cannot run on this {this_cpu.architecture()} machine"
        )
    if missing := sorted(set(manifest.cpu_features) - this_cpu.features()):
        raise TargetError(
            f"the model was compiled for {manifest.target!r} and needs {', '.join(missing)}, "
            f"which this CPU ({this_cpu.name()}) does not report; compile it again for this machine"
        )
