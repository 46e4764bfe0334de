"""Compiles CUDA source with NVRTC, which takes seconds for a network, and keeps the result in the compile cache.

CuPy's `RawModule` has a cache too, but it flushes subnormal floats to zero whatever the options say.
"""

import hashlib
from typing import Any

from relay_qext.runtime.cache import Entry, cached

_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "-w")


def compile_for_gpu(cupy: Any, source: str, capability: int) -> bytes:
    """Code for the current GPU, which has this compute capability."""
    key = repr(("nvrtc", cupy.cuda.nvrtc.getVersion(), cupy.__version__, capability, _OPTIONS, source))

    def build() -> Entry:
        return Entry(cupy.cuda.compiler.compile_using_nvrtc(source, _OPTIONS)[0])

    code: bytes = cached(hashlib.sha256(key.encode()).hexdigest(), build, lambda: True).record
    return code
