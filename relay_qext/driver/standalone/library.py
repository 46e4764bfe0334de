"""Compiles a model into the files of a standalone library."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from relay_qext import transform
from relay_qext.driver.compiler import CompileOptions, dump_code, prepare_module
from relay_qext.driver.standalone.c_object import compile_source, write_source
from relay_qext.driver.standalone.header import write_header
from relay_qext.driver.standalone.llvm_object import write_object
from relay_qext.errors import InputError, TargetError, UnsupportedError
from relay_qext.host.c_source import print_module
from relay_qext.host.code_generation import generate_code
from relay_qext.host.dialect import statements
from relay_qext.host.interruption import interruptible
from relay_qext.host.reader import read_module
from relay_qext.host.target import Target, parse_target
from relay_qext.host.tir import Builder
from relay_qext.runtime.archive import write_tar
from relay_qext.runtime.manifest import RUN_FUNCTION
from relay_qext.runtime.shared_object import find_compiler
from relay_qext.transform.link import StepWriter
from relay_qext.transform.passes import Module
from relay_qext.transform.program import Call, Copy, Program

_RUNTIME_CALL = re.compile(r"TVMBackend(AllocWorkspace|ParallelLaunch)|= malloc\(")


@dataclass(frozen=True)
class Library:
    files: dict[str, bytes]
    program: Program

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tar(path, self.files)


@interruptible()
def compile_standalone(
    source: Any, name: str, options: CompileOptions, compiler: str | None = None, compiler_options: str = ""
) -> Library:
    """`name` begins the names of the files, functions and macros. Only the `c` target needs a C compiler."""
    _check_name(name)
    target, progress = parse_target(options.target), options.progress or (lambda stage, done, total: None)
    if target.kind not in ("llvm", "c"):
        raise TargetError(f"a standalone library needs an llvm or c target, not {target.kind}")
    progress("converting", 0, 1)
    module = transform.SelectKernels(target, threads=False, progress=progress)(prepare_module(source, options))
    program = Program(read_module(module))
    progress("generating machine code", 0, 1)
    code = _generate(module, program.steps, target, options)
    if _RUNTIME_CALL.search(code):
        _refuse_runtime_calls(module, program, target)
    files = {f"{name}.h": write_header(name, target.text, program).encode()}
    if target.kind == "c":
        files[f"{name}.c"] = write_source(name, code, program).encode()
        files[f"{name}.o"] = compile_source(name, files, find_compiler(compiler), compiler_options)
    else:
        files[f"{name}.o"] = write_object(name, code, program)
    return Library(files, program)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the module name {name!r} must be a C identifier that begins with a letter")
    if f"{name}_run" == RUN_FUNCTION:
        raise InputError(f"the module name {name!r} is reserved")


def _generate(module: Module, steps: Sequence[Call | Copy], target: Target, options: CompileOptions) -> str:
    """LLVM IR or C for the kernels, and for a function of the arena and the constants that takes the steps."""
    kernels = {step.function: module.get_global_var(step.function) for step in steps if isinstance(step, Call)}
    builder = Builder()
    writer = StepWriter(builder, builder.parameter("arena", "uint8"), builder.parameter("constants", "uint8"), kernels)
    for step in steps:
        writer.write(step)
    # An explicit calling convention keeps TVM from packing the arguments.
    entry = builder.function().with_attr({"global_symbol": RUN_FUNCTION, "calling_conv": 1})
    functions = {variable: module[variable] for variable in kernels.values()}
    functions[tvm.ir.GlobalVar(RUN_FUNCTION)] = entry
    dump_code(options, ("tir",), lambda _: str(tvm.IRModule(functions)))
    if target.kind == "c":
        return print_module({variable.name_hint: function for variable, function in functions.items()})
    built = generate_code(tvm.IRModule(functions), target.native)
    dump_code(options, ("ll", "asm"), lambda language: statements.source_of(built, language))
    return str(statements.source_of(built, "ll"))


def _refuse_runtime_calls(module: Module, program: Program, target: Target) -> None:
    """Only TVM's own lowering of a stock operator allocates, and only the generated code shows whether it does."""
    for step in {step.function: step for step in program.steps if isinstance(step, Call)}.values():
        if _RUNTIME_CALL.search(_generate(module, [step], target, CompileOptions())):
            raise UnsupportedError(
                f"{step.step.kernel} allocates a workspace at run time, so the model cannot be a standalone "
                "library; compile it into an ordinary archive"
            )
