"""Holds each large constant once, in pages of its own.

Signatures derive the same arrays from the same weights. And what `malloc` has handed out seldom goes back to the
system, so a model's unpacked weights would take up memory long after their last use.
"""

import gc
import hashlib
import mmap
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph.core import DTYPES, TensorType

_LARGE_BYTES = 2**18
_BYTES_WORTH_A_COLLECTION = 2**27

_Scalar = TypeVar("_Scalar", bound=np.generic)


class _Pages(mmap.mmap):
    """They are written once."""


_PAGES: WeakValueDictionary[bytes, _Pages] = WeakValueDictionary()  # by their content's SHA-256
_DERIVED: WeakValueDictionary[tuple[Any, ...], NDArray[Any]] = WeakValueDictionary()


def is_large(value: Any) -> bool:
    """For an array, or a tensor of TVM's runtime. Only a graph's own types count, and bool does not pass DLPack."""
    dtype = str(value.dtype)
    return dtype in DTYPES and dtype != "bool" and TensorType(tuple(value.shape), dtype).nbytes >= _LARGE_BYTES


def bytes_of(value: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def digest_of(value: NDArray[Any]) -> bytes:
    return hashlib.sha256(bytes_of(value).data).digest()


def held_once(value: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """If the array is large, an equal one that is read-only, contiguous and aligned. Otherwise itself."""
    if not is_large(value) or _is_held(value):
        return value
    content = bytes_of(value)
    digest = digest_of(content)
    if (pages := _PAGES.get(digest)) is None:
        try:
            pages = _Pages(-1, value.nbytes, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"cannot allocate {value.nbytes:,} bytes") from error
        pages.write(content.data)
        _PAGES[digest] = pages
    held: NDArray[_Scalar] = np.ndarray(value.shape, value.dtype, pages)
    held.flags.writeable = False
    return held


def derived_once(derive: Callable[[], NDArray[_Scalar]], recipe: str, *sources: NDArray[Any]) -> NDArray[_Scalar]:
    """`held_once(derive())`. It is not derived again from an equal recipe and equal sources while it is still held."""
    key = recipe, *((str(TensorType.of(source)), digest_of(source)) for source in sources)
    if (derived := _DERIVED.get(key)) is None:
        derived = _DERIVED[key] = held_once(derive())
    return derived


def writable_alias(value: NDArray[Any]) -> NDArray[Any]:
    """The same memory without the read-only mark, which DLPack refuses."""
    interface = value.__array_interface__ | {"data": (value.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=value))


def free_dead_graphs() -> None:
    """A node and its results refer to each other, so only the collector frees a graph's constants."""
    if sum(map(len, list(_PAGES.values()))) >= _BYTES_WORTH_A_COLLECTION:
        gc.collect()


def _is_held(value: NDArray[Any]) -> bool:
    owner: object = value
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, _Pages) and value.flags.c_contiguous and value.nbytes == len(owner)
