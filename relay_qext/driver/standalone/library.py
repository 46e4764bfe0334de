"""Compiles a model into the files of a standalone library."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from relay_qext import transform
from relay_qext.driver.compiler import CompileOptions, dump_code, prepare_module
from relay_qext.driver.standalone.header import write_header
from relay_qext.driver.standalone.llvm_object import write_object
from relay_qext.errors import InputError, UnsupportedError
from relay_qext.host.dialect import statements
from relay_qext.host.reader import read_module
from relay_qext.host.target import Target, parse_target
from relay_qext.host.tir import Builder
from relay_qext.runtime.archive import write_tar
from relay_qext.runtime.manifest import RUN_FUNCTION
from relay_qext.transform.link import StepWriter
from relay_qext.transform.passes import Module
from relay_qext.transform.program import Call, Copy, Program

_RUNTIME_CALL = re.compile(r"TVMBackend(AllocWorkspace|ParallelLaunch)")


@dataclass(frozen=True)
class Library:
    files: dict[str, bytes]
    program: Program

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tar(path, self.files)


def compile_standalone(source: Any, name: str, options: CompileOptions) -> Library:
    """`name` begins the names of the files, functions and macros."""
    _check_name(name)
    target, progress = parse_target(options.target), options.progress or (lambda stage, done, total: None)
    progress("converting", 0, 1)
    module = transform.SelectKernels(target, threads=False, progress=progress)(prepare_module(source, options))
    program = Program(read_module(module))
    linked = _link(module, program.steps)
    dump_code(options, ("tir",), lambda _: str(linked))
    progress("generating machine code", 0, 1)
    built = statements.generate_code(linked, target.native)
    dump_code(options, ("ll", "asm"), lambda language: statements.source_of(built, language))
    code = statements.source_of(built, "ll")
    if _RUNTIME_CALL.search(code):
        _refuse_runtime_calls(module, program, target)
    header = write_header(name, target.text, program)
    return Library({f"{name}.h": header.encode(), f"{name}.o": write_object(name, code, program)}, program)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the module name {name!r} must be a C identifier that begins with a letter")
    if f"{name}_run" == RUN_FUNCTION:
        raise InputError(f"the module name {name!r} is reserved")


def _link(module: Module, steps: Sequence[Call | Copy]) -> Module:
    """The kernels, and a C function of the arena and the constants that takes the steps."""
    kernels = {step.function: module.get_global_var(step.function) for step in steps if isinstance(step, Call)}
    builder = Builder()
    writer = StepWriter(builder, builder.parameter("arena", "uint8"), builder.parameter("constants", "uint8"), kernels)
    for step in steps:
        writer.write(step)
    # An explicit calling convention keeps TVM from packing the arguments.
    entry = builder.function().with_attr({"global_symbol": RUN_FUNCTION, "calling_conv": 1})
    functions = {variable: module[variable] for variable in kernels.values()}
    return tvm.IRModule({**functions, tvm.ir.GlobalVar(RUN_FUNCTION): entry})


def _refuse_runtime_calls(module: Module, program: Program, target: Target) -> None:
    """Only TVM's own lowering of a stock operator allocates, and only the generated code shows whether it does."""
    for step in {step.function: step for step in program.steps if isinstance(step, Call)}.values():
        built = statements.generate_code(_link(module, [step]), target.native)
        if _RUNTIME_CALL.search(statements.source_of(built, "ll" if target.kind == "llvm" else "c")):
            raise UnsupportedError(
                f"{step.step.kernel} needs TVM's runtime for its workspace, so the model cannot be a standalone "
                "library; compile it into an ordinary archive"
            )
