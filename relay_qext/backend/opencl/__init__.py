"""OpenCL C, which the device's driver builds when the model first runs."""

from relay_qext.backend.opencl.backend import OpenclBackend

__all__ = ["OpenclBackend"]
