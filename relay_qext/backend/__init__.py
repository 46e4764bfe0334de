"""All that one target needs at compile time. A back end is a folder here, and a row of `BACKENDS`."""

from typing import Any

from relay_qext.backend.base import Backend, Capability, Dump
from relay_qext.backend.c import CBackend
from relay_qext.backend.cpu import CpuBackend
from relay_qext.backend.cuda import CudaBackend
from relay_qext.backend.opencl import OpenclBackend
from relay_qext.target.parsing import parse_target

__all__ = ["BACKENDS", "Backend", "Capability", "Dump", "backend_for"]

BACKENDS: dict[str, type[Backend]] = {"llvm": CpuBackend, "c": CBackend, "opencl": OpenclBackend, "cuda": CudaBackend}


def backend_for(target: Any = None) -> Backend:
    """The back end for a target, in any spelling that `parse_target` reads. A `Backend` is returned as it is."""
    if isinstance(target, Backend):
        return target
    parsed = parse_target(target, kinds=tuple(BACKENDS))
    return BACKENDS[parsed.kind](parsed)
