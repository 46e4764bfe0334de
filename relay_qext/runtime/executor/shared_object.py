"""Links a model's code and the C support into a shared library, with the system's C compiler or a cross compiler."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from relay_qext.errors import ArchiveError, TargetError
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import Manifest
from relay_qext.target import this_cpu

__all__ = ["UnlinkedCode", "find_compiler", "link_shared_object", "run_compiler", "split_options"]

_SYSTEM_COMPILERS = ("cc", "gcc", "clang")
_FLAGS = ("-O2", "-fPIC", "-pthread", "-ffp-contract=off")
_QUOTED_LINES = 2  # of a failing compiler's output


@dataclass(frozen=True)
class UnlinkedCode:
    """An object file or C source that defines the model's two functions. Making it may take seconds."""

    file_name: str
    content: Callable[[], bytes]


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
    raise TargetError(f"linking a model needs a C compiler, and none of {', '.join(_SYSTEM_COMPILERS)} is on the PATH")


def link_shared_object(
    code: UnlinkedCode, manifest: Manifest, cross_compiler: str | None, options: str | Sequence[str] | None
) -> bytes:
    if not cross_compiler and not this_cpu.is_native(manifest.architecture):
        raise TargetError(
            f"linking {manifest.architecture} code on this {this_cpu.architecture()} machine "
            f"needs a cross compiler, such as --cross-compiler {manifest.architecture}-linux-gnu-gcc"
        )
    compiler, flags = tuple(find_compiler(cross_compiler)), tuple(split_options(options))
    job = f"link the code for {manifest.target!r}"
    with scratch_folder(ArchiveError) as folder:
        files = {code.file_name: code.content(), "support.o": _support_object(compiler, flags, job)}
        for name, content in files.items():
            (folder / name).write_bytes(content)
        paths = [str(folder / name) for name in files]
        run_compiler([*compiler, *_FLAGS, "-shared", "-o", str(folder / "mod.so"), *paths, *flags, "-lm"], job)
        library = (folder / "mod.so").read_bytes()
    if this_cpu.is_for_other_architecture(library, manifest.architecture):  # only C source can come out so
        raise TargetError(
            f"an archive for the c target is for this {manifest.architecture} machine, and {compiler[0]} compiles "
            "for another; use an llvm target with -mtriple, or -f standalone"
        )
    return library


@cache
def _support_object(compiler: tuple[str, ...], flags: tuple[str, ...], job: str) -> bytes:
    from relay_qext.runtime import support  # it reads its files, which loading a linked model does not need

    with scratch_folder(ArchiveError) as folder:
        source, result = folder / "support.c", folder / "support.o"
        source.write_text(support.SOURCE)
        run_compiler([*compiler, *_FLAGS, *flags, "-c", "-x", "c", str(source), "-o", str(result)], job)
        return result.read_bytes()


def split_options(options: str | Sequence[str] | None) -> list[str]:
    return _split(options) if isinstance(options, str) else list(options or ())


def run_compiler(command: list[str], job: str) -> str:
    """Returns what it prints. `job` completes the error message "<compiler> could not ..."."""
    import subprocess  # slow to import, and loading a linked model does not need it

    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise TargetError(f"{command[0]} could not {job}: {error.strerror or error}") from error
    if result.returncode:
        complaint = (result.stderr or result.stdout).strip().splitlines()[:_QUOTED_LINES]
        raise TargetError("\n".join([f"{command[0]} could not {job}", *complaint]))
    return result.stdout


def _split(words: str) -> list[str]:
    try:
        return shlex.split(words)
    except ValueError as error:
        raise TargetError(f"cannot split {words!r} into compiler arguments: {error}") from None
