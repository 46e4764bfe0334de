"""The compile cache: one file for each entry, in a folder that only its user can write.

An entry holds native code and a pickle, so the folder and the file are each checked for their owner and mode once they
are open, and files are opened through the folder's descriptor. Readers take no lock, since an entry appears by a rename
and never changes. A writer holds a lock that the system releases if it is killed.
"""

import fcntl
import os
import pickle
import stat
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.runtime.executor.arena import aligned_zeros

DEFAULT_LIMIT = 2**30

# A file is the constants, the pickled record and this trailer: the constants' size, and a CRC-32 of the key and both.
_TRAILER = struct.Struct("<QI")


class Entry(NamedTuple):
    record: Any
    constants: NDArray[np.uint8] = np.zeros(0, np.uint8)  # kept out of the pickle, so that loading does not copy them


def cache_folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "relay_qext")


def cached(key: str, build: Callable[[], Entry], is_current: Callable[[], bool]) -> Entry:
    """The entry of `key`, which is built if it is missing or damaged, and then kept if the key `is_current` still."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(_open_folder())
            if entry := folder.read(key):
                return entry
            stack.enter_context(folder.lock(key))
        except OSError as error:
            _warn_not_kept(error)
        else:
            return folder.read(key) or _build_and_keep(folder, key, build, is_current)
    return build()


def _build_and_keep(folder: "_Folder", key: str, build: Callable[[], Entry], is_current: Callable[[], bool]) -> Entry:
    entry = build()
    try:
        if is_current():
            folder.write(key, entry)
    except OSError as error:
        _warn_not_kept(error)
    return entry


def _warn_not_kept(error: OSError) -> None:
    warnings.warn(
        f"relay_qext cannot keep compiled models in {cache_folder()!r}, so each start compiles again: "
        f"{error.strerror or error}",
        RuntimeWarning,
        stacklevel=1,
    )


@contextmanager
def _open_folder() -> Iterator["_Folder"]:
    path = cache_folder()
    if not os.path.isabs(path):
        raise OSError("the user has no home; set XDG_CACHE_HOME")
    os.makedirs(path, 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(descriptor)):
            raise OSError("another user can write to it")
        yield _Folder(descriptor)
    finally:
        os.close(descriptor)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class _Folder:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._opener = partial(os.open, mode=0o600, dir_fd=descriptor)

    def read(self, key: str) -> Entry | None:
        try:
            with open(key, "rb", opener=self._opener) as file:
                status = os.fstat(file.fileno())
                if not _is_private(status) or status.st_size < _TRAILER.size:
                    return None
                content = aligned_zeros(status.st_size)
                file.readinto(content.data)
        except OSError:
            return None
        body = content[: -_TRAILER.size]
        size, checksum = _TRAILER.unpack(content[-_TRAILER.size :].data)
        if checksum != _checksum(key, size, body.data):
            return None
        with suppress(OSError):  # the folder may be read-only
            os.utime(key, dir_fd=self._descriptor)
        return Entry(pickle.loads(body[size:].data), body[:size])

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Wait for whoever builds this entry. Keys share 256 empty lock files, so that none need ever be removed."""
        with open(f"{key[:2]}.lock", "ab", opener=self._opener) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough, if this process has forked meanwhile

    def write(self, key: str, entry: Entry) -> None:
        """The caller holds the lock. A draft that a killed writer leaves is overwritten, or evicted like an entry."""
        parts = [entry.constants.data, memoryview(pickle.dumps(entry.record))]
        trailer = _TRAILER.pack(entry.constants.size, _checksum(key, entry.constants.size, *parts))
        self._make_room(sum(part.nbytes for part in parts) + len(trailer))
        draft = f"{key}.draft"
        try:
            with open(draft, "wb", opener=self._opener) as file:
                file.writelines([*parts, trailer])
            os.replace(draft, key, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        finally:
            self._remove(draft)

    def _make_room(self, size: int) -> None:
        """Evict the files that were used longest ago, until `size` more bytes fit the limit."""
        setting = os.environ.get("QEXT_CACHE_BYTES", "")
        room = (int(setting) if setting.isdecimal() else DEFAULT_LIMIT) - size
        if room < 0:
            raise OSError(f"an entry of {size} bytes is over the limit; raise QEXT_CACHE_BYTES")
        files = {}
        for name in os.listdir(self._descriptor):
            with suppress(FileNotFoundError):  # another process is evicting too
                files[name] = os.stat(name, dir_fd=self._descriptor)
        for name, status in sorted(files.items(), key=lambda file: file[1].st_mtime_ns, reverse=True):
            room -= status.st_size
            if room < 0 and not name.endswith(".lock"):
                self._remove(name)

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)


def _checksum(key: str, constants_size: int, *parts: memoryview) -> int:
    checksum = zlib.crc32(f"{key} {constants_size}".encode())
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum
