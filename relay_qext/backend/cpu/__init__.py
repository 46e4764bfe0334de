"""Machine code for a CPU, through LLVM."""

from relay_qext.backend.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
