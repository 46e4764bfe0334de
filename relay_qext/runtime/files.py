"""Writing files so that a failure is an error, and leaves nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from relay_qext.errors import Error

__all__ = ["scratch_folder", "write_atomically"]


@contextmanager
def write_atomically(path: str | os.PathLike[str], error_type: type[Error] = Error) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` when the block succeeds, and vanishes when it fails or is interrupted."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Renaming over a pipe or a device would replace the node itself.
            with open(path, "wb") as file:
                yield file
        else:
            yield from _write_beside(Path(os.path.realpath(path)))
    except OSError as error:
        raise error_type(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from error


@contextmanager
def scratch_folder(error_type: type[Error] = Error, room: int = 0) -> Iterator[Path]:
    """A temporary folder, in which a failed write raises `error_type`.

    LLVM ends the process when one of its own writes fails, so `room` bytes are first written as a trial.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="qext-") as folder:
            if room:
                with tempfile.TemporaryFile(dir=folder) as probe:
                    probe.write(bytes(room))
            yield Path(folder)
    except OSError as error:
        place = f" in {tempfile.tempdir!r}" if tempfile.tempdir else ""
        raise error_type(f"cannot write temporary files{place}: {error.strerror or error}; see $TMPDIR") from error


def _write_beside(destination: Path) -> Iterator[BinaryIO]:
    """Yield a draft in the same folder, and rename it to `destination` once it is complete."""
    # `tempfile` would create the file with mode 0600 instead of following the umask.
    draft = destination.with_name(f".qext-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if destination.exists():
            shutil.copymode(destination, draft)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)
