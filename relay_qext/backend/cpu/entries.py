"""The link for a CPU: a module of the kernels, and of entry functions that call them in the program's order.

An archive, a standalone library and a region of TVM's own build differ only in their entries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tvm

from relay_qext.backend.program import Call, Copy, Program
from relay_qext.codegen import Builder, Pointer
from relay_qext.host.dialect import statements
from relay_qext.kernel.restraints import anchored, define_restraints
from relay_qext.runtime.manifest import ARENA, CONSTANTS

_C_CALLING_CONVENTION = 1
_LONGEST_OFFSET = 2**30  # TIR's offsets are int32, so a far address is reached in several such moves

Kernels = Mapping[str, Any]  # the GlobalVar of each kernel, by name
Entry = Callable[[str, Program, Kernels], Any]  # takes its own symbol first


def link_entries(program: Program, module: Any, entries: Mapping[str, Entry], prefix: str = "") -> Any:
    """A module of the named entries, and of those functions of `module` that the program calls.

    `prefix` begins the symbols of those functions, so that several programs can be linked into one library.
    """
    called = dict.fromkeys(step.function for step in program.steps if isinstance(step, Call))
    kernels = {name: tvm.ir.GlobalVar(prefix + name) for name in called}
    functions = {variable: module[name] for name, variable in kernels.items()}
    for name, entry in entries.items():
        functions[tvm.ir.GlobalVar(name)] = entry(name, program, kernels)
    return tvm.IRModule(functions)


@dataclass(frozen=True)
class StepWriter:
    """Writes a program's steps into a function that holds the addresses of the arena and the constants."""

    builder: Builder
    buffers: Mapping[str, Pointer]
    kernels: Kernels
    spares_stack: bool = False  # LLVM would keep on the stack each address that a later step uses again

    def write(self, step: Call | Copy) -> None:
        pointers = [self._pointer(*address) for address in step.arguments]
        if isinstance(step, Call):
            if self.spares_stack:
                pointers = [anchored(self.builder, pointer) for pointer in pointers]
            addresses = [pointer.address() for pointer in pointers]
            self.builder.append(statements.call(self.kernels[step.function], addresses))
        else:
            source, destination = pointers
            with self.builder.loop(step.size) as byte:
                (destination + byte).store((source + byte).load())

    def _pointer(self, buffer: str, offset: int) -> Pointer:
        pointer = self.buffers[buffer]
        for _ in range(offset // _LONGEST_OFFSET):
            pointer = self.builder.rebased(pointer + _LONGEST_OFFSET)
        return pointer + offset % _LONGEST_OFFSET


def whole_run(symbol: str, program: Program, kernels: Kernels, spares_stack: bool = False) -> Any:
    """One inference, as a C function of the arena and the constants."""
    writer = _new_writer(kernels, spares_stack)
    for step in program.steps:
        writer.write(step)
    return _c_function(symbol, writer.builder)


def one_step(symbol: str, program: Program, kernels: Kernels) -> Any:
    """For profiling: only the step whose number a third argument points to."""
    writer = _new_writer(kernels)
    chosen = writer.builder.bind(writer.builder.parameter("step", "int32").load())
    for number, step in enumerate(program.steps):
        with writer.builder.when(chosen.equals(number)):
            writer.write(step)
    return _c_function(symbol, writer.builder)


def _new_writer(kernels: Kernels, spares_stack: bool = False) -> StepWriter:
    builder = Builder()
    buffers = {name: builder.parameter(name, "uint8") for name in (ARENA, CONSTANTS)}
    if spares_stack:
        define_restraints(builder)
    return StepWriter(builder, buffers, kernels, spares_stack)


def _c_function(symbol: str, builder: Builder) -> Any:
    """An explicit calling convention keeps TVM from packing the arguments."""
    return builder.function().with_attr({"global_symbol": symbol, "calling_conv": _C_CALLING_CONVENTION})
