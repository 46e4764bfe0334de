"""Which TVM is installed, and the part of it that loads and calls native code without the compiler library."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.runtime.manifest import ALIGNMENT

__all__ = [
    "HAS_COMPILER",
    "NAME",
    "Function",
    "Library",
    "Tensor",
    "bind",
    "get_function",
    "global_function_names",
    "load_library",
    "wrap_buffer",
]

Library: TypeAlias = Any
Function: TypeAlias = Any
Tensor: TypeAlias = Any


_HOSTS = {"0.27": "relax", "0.19": "relay"}
_REQUIREMENT = "relay_qext needs Apache TVM 0.27 (pip install 'apache-tvm==0.27.*') or your own build of TVM 0.19"

try:
    import tvm
except ModuleNotFoundError as error:
    if error.name != "tvm":
        raise
    raise ImportError(f"{_REQUIREMENT}, but no TVM is installed") from None


def _identify_host() -> str:
    version = str(getattr(tvm, "__version__", "of an unknown version"))
    release = ".".join(version.split(".")[:2])
    if release not in _HOSTS:
        raise ImportError(f"{_REQUIREMENT}, but found TVM {version}")
    return _HOSTS[release]


NAME: str = _identify_host()  # of the host: "relax" or "relay"
HAS_COMPILER: bool = not (tvm.base if NAME == "relax" else tvm._ffi.base)._RUNTIME_ONLY


def load_library(path: Path) -> Library:
    """Open a shared library. It is closed again when the last of its functions is dropped."""
    if NAME == "relay":
        return tvm.runtime.load_module(str(path))
    import tvm_ffi

    return tvm_ffi.load_module(str(path), keep_module_alive=False)


def get_function(library: Library, name: str) -> Function:
    """Look a function up. On a module straight from the build, the first look-up generates the machine code."""
    return library.get_function(name)


def global_function_names() -> list[str]:
    if NAME == "relay":
        return list(tvm._ffi.registry.list_global_func_names())
    import tvm_ffi

    return list(tvm_ffi.registry.list_global_func_names())


def wrap_buffer(buffer: NDArray[np.uint8]) -> Tensor:
    """A TVM tensor over the memory of a flat, writable, aligned array, which it keeps alive."""
    if buffer.ctypes.data % ALIGNMENT:
        raise ValueError(f"a buffer must be aligned to {ALIGNMENT} bytes")
    return tvm.runtime.from_dlpack(buffer) if NAME == "relax" else tvm.nd.from_dlpack(buffer)


def bind(function: Function, *arguments: Tensor | int) -> Callable[[], object]:
    """The cheapest way to call `function(*arguments)` again and again, from one thread at a time."""
    if NAME == "relay" and getattr(type(function).__call__, "__module__", "").startswith("tvm._ffi._ctypes"):
        return _bind_through_ctypes(function, arguments)
    return functools.partial(function, *arguments)


def _bind_through_ctypes(function: Function, arguments: tuple[Tensor | int, ...]) -> Callable[[], None]:
    """TVM 0.19 built without Cython packs arguments in Python on every call, so pack them once."""
    from tvm._ffi._ctypes.packed_func import TVMValue, _make_tvm_args
    from tvm._ffi.base import _LIB, raise_last_ffi_error

    values, type_codes, count = _make_tvm_args(arguments, [])
    result, result_code = ctypes.byref(TVMValue()), ctypes.byref(ctypes.c_int())
    packed_call = functools.partial(_LIB.TVMFuncCall, function.handle, values, type_codes, count, result, result_code)

    # The packed values are raw pointers into the function and its arguments, so the default keeps those alive.
    def call(_owners: object = (function, arguments)) -> None:
        if packed_call():
            raise_last_ffi_error()

    return call
