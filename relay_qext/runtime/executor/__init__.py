"""One executor for each kind of code. To add one, write a module here and add a row to `EXECUTORS`."""

from relay_qext.runtime.executor.base import Executor, Workspace
from relay_qext.runtime.executor.cuda import CudaExecutor
from relay_qext.runtime.executor.native import NativeExecutor
from relay_qext.runtime.executor.opencl import OpenclExecutor
from relay_qext.runtime.executor.packed import PackedExecutor
from relay_qext.runtime.manifest import Manifest

__all__ = [
    "EXECUTORS",
    "CudaExecutor",
    "Executor",
    "NativeExecutor",
    "OpenclExecutor",
    "Workspace",
    "executor_for",
]

# By the target's kind. An archive for the `c` target holds a shared library, just as one for `llvm` does.
EXECUTORS: dict[str, type[Executor]] = {
    "llvm": NativeExecutor,
    "c": NativeExecutor,
    "opencl": OpenclExecutor,
    "cuda": CudaExecutor,
}


def executor_for(manifest: Manifest) -> type[Executor]:
    if manifest.kind not in EXECUTORS:
        raise ValueError(f"its target {manifest.target!r} is of no known kind")
    return PackedExecutor if manifest.needs_tvm else EXECUTORS[manifest.kind]
