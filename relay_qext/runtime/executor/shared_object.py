"""Turning a built module into the bytes of a shared library, and those bytes into a loaded module."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from relay_qext.errors import ArchiveError, TargetError
from relay_qext.runtime import tvm_runtime
from relay_qext.runtime.executor import board_support
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import RUN_FUNCTION, Manifest
from relay_qext.target import this_cpu

__all__ = ["find_compiler", "link_shared_object", "open_shared_object", "run_compiler", "split_options"]

_SYSTEM_COMPILERS = ("cc", "gcc", "clang")
_QUOTED_LINES = 2  # of a failing compiler's output


def find_compiler(cross_compiler: str | None) -> list[str]:
    """The command that links: the cross compiler if there is one, else $CC, else the system's."""
    if requested := cross_compiler or os.environ.get("CC"):
        command = [requested] if shutil.which(requested) else _split(requested)
        if not command or not shutil.which(command[0]):
            role = "the cross compiler" if cross_compiler else "$CC, the C compiler"
            raise TargetError(f"cannot find {role} {requested!r}")
        return command
    for name in _SYSTEM_COMPILERS:
        if shutil.which(name):
            return [name]
    raise TargetError(f"saving a model needs a C compiler, and none of {', '.join(_SYSTEM_COMPILERS)} is on the PATH")


def link_shared_object(
    library: tvm_runtime.Library, manifest: Manifest, cross_compiler: str | None, options: str | Sequence[str] | None
) -> bytes:
    if not cross_compiler and not this_cpu.is_native(manifest.architecture):
        raise TargetError(
            f"linking {manifest.architecture} code on this {this_cpu.architecture()} machine "
            f"needs a cross compiler, such as --cross-compiler {manifest.architecture}-linux-gnu-gcc"
        )
    compiler = find_compiler(cross_compiler)
    flags = split_options(options)

    def link(output: str, files: list[str]) -> None:
        support = Path(output).with_name("board_support.c")
        support.write_text(board_support.SOURCE)
        command = [*compiler, "-shared", "-fPIC", "-o", output, *files, str(support), *flags, "-lm"]
        run_compiler(command, f"link the code for {manifest.target!r}")

    with scratch_folder(ArchiveError, tvm_runtime.export_size_bound(library)) as folder:
        tvm_runtime.export_library(library, folder / "mod.so", link)
        return (folder / "mod.so").read_bytes()


def split_options(options: str | Sequence[str] | None) -> list[str]:
    return _split(options) if isinstance(options, str) else list(options or ())


def run_compiler(command: list[str], job: str) -> None:
    """`job` completes the error message "<compiler> could not ..."."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise TargetError(f"{command[0]} could not {job}: {error.strerror or error}") from error
    if result.returncode:
        complaint = (result.stderr or result.stdout).strip().splitlines()[:_QUOTED_LINES]
        raise TargetError("\n".join([f"{command[0]} could not {job}", *complaint]))


def open_shared_object(content: bytes) -> tvm_runtime.Library:
    # The dynamic loader caches by path, so each library gets a folder of its own. Once loaded, it needs no file.
    try:
        with scratch_folder(ArchiveError) as folder:
            path = folder / "mod.so"
            path.write_bytes(content)
            library = tvm_runtime.load_library(path)
        tvm_runtime.get_function(library, RUN_FUNCTION)
    except (RuntimeError, AttributeError) as error:
        reason = str(error).strip().rpartition("mod.so: ")[2].splitlines()[-1]
        raise ArchiveError(f"cannot load the archive's mod.so: {reason}") from error
    return library


def _split(words: str) -> list[str]:
    try:
        return shlex.split(words)
    except ValueError as error:
        raise TargetError(f"cannot split {words!r} into compiler arguments: {error}") from None
