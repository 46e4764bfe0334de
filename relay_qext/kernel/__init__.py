"""Tuned kernels: TIR generated from Python, with weights packed and requantization proved at compile time."""

from relay_qext.kernel.gpu import tune_for_cuda
from relay_qext.kernel.isa import instruction_set_for
from relay_qext.kernel.selection import tune

__all__ = ["instruction_set_for", "tune", "tune_for_cuda"]
