"""CUDA: building kernels as TIR, mapping any kernel onto threads, and printing the result as exact CUDA C++."""

from relay_qext.host.cuda.builder import WARP, CudaBuilder, GridKernel, external
from relay_qext.host.cuda.mapping import cuda_function
from relay_qext.host.cuda.source import generate_source, uses_tensor_cores

__all__ = ["WARP", "CudaBuilder", "GridKernel", "cuda_function", "external", "generate_source", "uses_tensor_cores"]
