"""Tuned kernels for CUDA. They share the CPU's filters, proved epilogues, tables and fusion."""

from relay_qext.kernel.gpu.selection import tune_for_cuda

__all__ = ["tune_for_cuda"]
