"""CUDA: building kernels as TIR, mapping any kernel onto threads, and printing the result as exact CUDA C++."""

from relay_qext.backend.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
