"""`tvmc compile -f standalone`: a model as a C header and an object file, which need no TVM library."""

import re
from typing import Any

from relay_qext import transform
from relay_qext.backend import backend_for
from relay_qext.backend.base import StandaloneRequest
from relay_qext.backend.standalone.emulator import LIBRARY_NAME, Board, EmulatedExecutor
from relay_qext.backend.standalone.library import StandaloneLibrary
from relay_qext.driver.compiler import CompileOptions, prepare_module
from relay_qext.errors import InputError
from relay_qext.host.interruption import interruptible
from relay_qext.runtime.manifest import RUN_FUNCTION
from relay_qext.transform.link import plan_program


def compile_standalone(
    source: Any, name: str, options: CompileOptions, compiler: str | None = None, compiler_options: str = ""
) -> StandaloneLibrary:
    """`name` is the prefix of the files, functions and macros. Only the `c` target needs a C compiler."""
    _check_name(name)
    return _compile(source, StandaloneRequest(name, compiler, compiler_options), options)


def compile_for_board(source: Any, options: CompileOptions, board: Board, with_steps: bool = False) -> EmulatedExecutor:
    """The standalone library, ready to run in QEMU."""
    board.require()
    backend = backend_for(options.target)
    library = _compile(source, StandaloneRequest(LIBRARY_NAME, with_steps=with_steps), options)
    return EmulatedExecutor(backend.describe(library.program), library, backend.target, board)


@interruptible()
def _compile(source: Any, request: StandaloneRequest, options: CompileOptions) -> StandaloneLibrary:
    backend = backend_for(options.target)
    select_kernels = transform.SelectKernels(backend, threads=False, interruptible=False, progress=options.progress)
    module = select_kernels(prepare_module(source, options))
    program = plan_program(module)
    options.announce("generating machine code")
    return backend.link_standalone(program, module, request, options.offer_code)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the module name {name!r} must be a C identifier that begins with a letter")
    if f"{name}_run" == RUN_FUNCTION:
        raise InputError(f"the module name {name!r} is reserved")
