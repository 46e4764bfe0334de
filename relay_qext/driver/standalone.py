"""`tvmc compile -f standalone`: a model as a C header and an object file, which need no TVM library."""

import os
import re
from dataclasses import dataclass
from typing import Any

from relay_qext import transform
from relay_qext.backend import backend_for
from relay_qext.backend.base import StandaloneRequest
from relay_qext.backend.program import Program
from relay_qext.driver.compiler import CompileOptions, prepare_module
from relay_qext.errors import InputError
from relay_qext.host.interruption import interruptible
from relay_qext.runtime.archive import write_tar
from relay_qext.runtime.manifest import RUN_FUNCTION
from relay_qext.transform.link import plan_program


@dataclass(frozen=True)
class StandaloneLibrary:
    files: dict[str, bytes]
    program: Program

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tar(path, self.files)


@interruptible()
def compile_standalone(
    source: Any, name: str, options: CompileOptions, compiler: str | None = None, compiler_options: str = ""
) -> StandaloneLibrary:
    """`name` is the prefix of the files, functions and macros. Only the `c` target needs a C compiler."""
    _check_name(name)
    backend = backend_for(options.target)
    select_kernels = transform.SelectKernels(backend, threads=False, interruptible=False, progress=options.progress)
    module = select_kernels(prepare_module(source, options))
    program = plan_program(module)
    request = StandaloneRequest(name, compiler, compiler_options)
    options.announce("generating machine code")
    return StandaloneLibrary(backend.link_standalone(program, module, request, options.offer_code), program)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the module name {name!r} must be a C identifier that begins with a letter")
    if f"{name}_run" == RUN_FUNCTION:
        raise InputError(f"the module name {name!r} is reserved")
