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
from relay_qext.runtime.manifest import ARENA, CONSTANTS, RUN_FUNCTION, STEP_FUNCTION

_C_CALLING_CONVENTION = 1

Kernels = Mapping[str, Any]  # the GlobalVar of each kernel, by name
Entry = Callable[[Program, Kernels], Any]


def link_entries(program: Program, module: Any, entries: Mapping[str, Entry], prefix: str = "") -> Any:
    """A module of the named entries, and of those functions of `module` that the program calls.

    `prefix` begins the symbols of those functions, so that several programs can be linked into one library.
    """
    called = dict.fromkeys(step.function for step in program.steps if isinstance(step, Call))
    kernels = {name: tvm.ir.GlobalVar(prefix + name) for name in called}
    functions = {variable: module[name] for name, variable in kernels.items()}
    for name, entry in entries.items():
        functions[tvm.ir.GlobalVar(name)] = entry(program, kernels)
    return tvm.IRModule(functions)


@dataclass(frozen=True)
class StepWriter:
    """Writes a program's steps into a function that holds the addresses of the arena and the constants."""

    builder: Builder
    buffers: Mapping[str, Pointer]
    kernels: Kernels

    def write(self, step: Call | Copy) -> None:
        pointers = [self.buffers[buffer] + offset for buffer, offset in step.arguments]
        if isinstance(step, Call):
            addresses = [pointer.address() for pointer in pointers]
            self.builder.append(statements.call(self.kernels[step.function], addresses))
        else:
            source, destination = pointers
            with self.builder.loop(step.size) as byte:
                (destination + byte).store((source + byte).load())


def packed_run(program: Program, kernels: Kernels) -> Any:
    """One inference, called through TVM's runtime."""
    writer = _packed_writer(program, kernels)
    for step in program.steps:
        writer.write(step)
    return writer.builder.packed_function(RUN_FUNCTION)


def packed_step(program: Program, kernels: Kernels) -> Any:
    """Only the step whose number is given, for profiling."""
    writer = _packed_writer(program, kernels)
    chosen = writer.builder.scalar_parameter("step", "int32")
    for number, step in enumerate(program.steps):
        with writer.builder.when(chosen.equals(number)):
            writer.write(step)
    return writer.builder.packed_function(STEP_FUNCTION)


def plain_run(program: Program, kernels: Kernels) -> Any:
    """One inference, as a C function of two pointers."""
    builder = Builder()
    writer = StepWriter(builder, {name: builder.parameter(name, "uint8") for name in (ARENA, CONSTANTS)}, kernels)
    for step in program.steps:
        writer.write(step)
    # An explicit calling convention keeps TVM from packing the arguments.
    return builder.function().with_attr({"global_symbol": RUN_FUNCTION, "calling_conv": _C_CALLING_CONVENTION})


def _packed_writer(program: Program, kernels: Kernels) -> StepWriter:
    builder = Builder()
    sizes = {ARENA: program.arena_bytes, CONSTANTS: program.constants.size}
    return StepWriter(builder, {name: builder.tensor_parameter(name, size) for name, size in sizes.items()}, kernels)
