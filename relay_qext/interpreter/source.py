"""A model's bytes, and what the compiler makes of them: from the cache, or else from the compiler's process."""

import hashlib
import os
import pickle
import platform
import sys
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import Error, ModelError
from relay_qext.interpreter.records import Compiled, FileDescription, Shape
from relay_qext.runtime.cache import Entry, cached
from relay_qext.target import this_cpu

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_SOURCE_SUFFIXES = (".py", ".c", ".h")


class Source:
    def __init__(self, content: bytes, arithmetic: str, keeps_inner_tensors: bool) -> None:
        self._content = content
        self._digest = hashlib.sha256(content).hexdigest()
        self._arithmetic = arithmetic
        self._keeps_inner_tensors = keeps_inner_tensors
        self.description: FileDescription = self._result("describe").record

    @cached_property
    def constants(self) -> list[dict[int, NDArray[Any]]]:
        """For each subgraph, its constant tensors by index. Few applications ask, so they are an entry of their own."""
        constants: list[dict[int, NDArray[Any]]] = self._result("constants").record
        for subgraph in constants:
            for array in subgraph.values():
                array.flags.writeable = False
        return constants

    def compiled(self, subgraph: int, shapes: tuple[Shape, ...]) -> tuple[Compiled, NDArray[np.uint8]]:
        return self._result("compile", subgraph, shapes, self._arithmetic, self._keeps_inner_tensors)

    def _result(self, *job: Any) -> Entry:
        cpu = this_cpu.architecture(), this_cpu.name(), sorted(this_cpu.features())
        versions = _version_at_start(), np.__version__, platform.libc_ver()
        key = hashlib.sha256(repr((self._digest, job, cpu, versions)).encode()).hexdigest()
        # The compiler's process runs the package as it is now, which an upgrade or an edit may have changed.
        return cached(key, partial(run_job, self._content, *job), lambda: package_version() == _version_at_start())


def read_file(path: str | bytes) -> bytes:
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device may never end
            raise OSError("it is not a regular file")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ModelError(f"cannot read {os.fsdecode(path)!r}: {error.strerror or error}") from None


def package_version() -> str:
    """A digest of the package's source, since a version number would not change with an edited checkout."""
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(_PACKAGE_FOLDER):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(_SOURCE_SUFFIXES) and not name.startswith("."):  # an editor's lock file is hidden
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(name.encode() + file.readall())
    return digest.hexdigest()


_version_at_start = cache(package_version)


def run_job(content: bytes, *job: Any) -> Entry:
    """Run one of `compiler.jobs.JOBS` in a new process, which takes TVM's memory and threads with it when it ends.

    No pass context or converter of this process reaches it, so its result depends on the cache's key alone.
    """
    import subprocess  # a start that finds everything in the cache saves the import

    command = [sys.executable, "-P", "-m", "relay_qext.interpreter.compiler"]
    path = os.pathsep.join([*map(os.path.abspath, sys.path), os.path.dirname(_PACKAGE_FOLDER)])
    try:
        process = subprocess.run(
            command, input=pickle.dumps((content, job)), stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": path}
        )
    except OSError as error:
        raise Error(f"cannot start the compiler with {sys.executable!r}: {error.strerror or error}") from None
    if process.returncode or not process.stdout:
        raise Error(f"the compiler's process ended with status {process.returncode}, and no result")
    result: Entry | Error = pickle.loads(process.stdout)
    if isinstance(result, Error):
        raise result
    return result
