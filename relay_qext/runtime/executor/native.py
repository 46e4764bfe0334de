"""Runs machine code in this process."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.executor.arena import CpuWorkspace, aligned_copy
from relay_qext.runtime.executor.base import CompilerOptions, Executor, Workspace
from relay_qext.runtime.executor.shared_object import (
    find_compiler,
    link_shared_object,
    open_shared_object,
    split_options,
)
from relay_qext.runtime.manifest import Manifest
from relay_qext.runtime.tvm_runtime import Library
from relay_qext.target import this_cpu


class NativeExecutor(Executor):
    """`library` comes straight from the code generator, or was opened from the bytes in `shared_object`."""

    code_member = "mod.so"
    device_name = "cpu"
    runs_on_cpu = True

    def __init__(
        self, manifest: Manifest, constants: NDArray[np.uint8], library: Library, shared_object: bytes | None = None
    ) -> None:
        super().__init__(manifest, aligned_copy(constants))
        self.library, self._shared_object = library, shared_object

    @classmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes) -> Self:
        _check_cpu(manifest)
        return cls(manifest, constants, open_shared_object(code), code)

    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        with self._lock:
            return self._shared_object or self._link(cross_compiler, cross_compiler_options)

    def check_runs_here(self) -> None:
        _check_cpu(self.manifest)

    def new_workspace(self) -> Workspace:
        self.check_runs_here()
        with self._lock:
            return CpuWorkspace(self.manifest, self._runnable_library(), self.constants)

    def _runnable_library(self) -> Library:
        return self.library

    def _link(self, cross_compiler: str | None, options: CompilerOptions) -> bytes:
        return link_shared_object(self.library, self.manifest, cross_compiler, options)


class CSourceExecutor(NativeExecutor):
    """`library` is C source, which the system's compiler builds when the first workspace is made."""

    _compiled: Library = None

    def _runnable_library(self) -> Library:
        self._compiled = self._compiled or open_shared_object(self._link(None, ()))
        return self._compiled

    def _link(self, cross_compiler: str | None, options: CompilerOptions) -> bytes:
        content = super()._link(cross_compiler, ["-O2", *split_options(options)])
        if this_cpu.is_for_other_architecture(content, self.manifest.architecture):
            raise TargetError(
                f"an archive for the c target is for this {self.manifest.architecture} machine, and "
                f"{find_compiler(cross_compiler)[0]} compiles for another; use an llvm target with -mtriple, "
                "or -f standalone"
            )
        return content


def _check_cpu(manifest: Manifest) -> None:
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
