"""The link for a CPU: a module of the kernels, and of entry functions that call them in the program's order.

An archive, a standalone library and a region of TVM's own build differ only in their entries.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import tvm

from relay_qext.backend.program import Call, Copy, Program
from relay_qext.codegen import Builder, Pointer
from relay_qext.host.dialect import statements
from relay_qext.kernel.restraints import anchored, define_restraints
from relay_qext.runtime.manifest import ARENA, CONSTANTS

PART_PREFIX = "qext_steps_"  # of the functions that lie between a long entry and its kernels

_C_CALLING_CONVENTION = 1
_STEP = "step"  # a buffer beside the arena and the constants, with the number of the only step to run
_MOST_STEPS_PER_FUNCTION = 256  # LLVM's time grows faster than a function's length
_LONGEST_OFFSET = 2**30  # TIR's offsets are int32, so a far address is reached in several such moves


class Callees:
    """The private functions of a library. `prefix` begins their symbols."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.variables: dict[str, Any] = {}  # the GlobalVar of each, by name
        self.functions: dict[Any, Any] = {}

    def add(self, name: str, function: Any) -> None:
        self.variables[name] = tvm.ir.GlobalVar(self.prefix + name)
        self.functions[self.variables[name]] = function


Entry = Callable[[str, Program, Callees], Any]  # takes its own symbol first


def link_entries(program: Program, module: Any, entries: Mapping[str, Entry], prefix: str = "") -> Any:
    """A module of the named entries, and of those functions of `module` that the program calls.

    `prefix` begins the symbols of those functions, so that several programs can be linked into one library.
    """
    callees = Callees(prefix)
    for name in dict.fromkeys(step.function for step in program.steps if isinstance(step, Call)):
        callees.add(name, module[name])
    public = {tvm.ir.GlobalVar(name): entry(name, program, callees) for name, entry in entries.items()}
    return tvm.IRModule(callees.functions | public)


@dataclass(frozen=True)
class StepWriter:
    """Writes a program's steps into a function that holds the addresses of the arena and the constants."""

    builder: Builder
    buffers: Mapping[str, Pointer]
    callees: Callees
    spares_stack: bool = False  # LLVM would keep on the stack each address that a later step uses again

    def write(self, steps: Sequence[Call | Copy]) -> None:
        """A long program is cut into parts, each a function that takes the same buffers."""
        if len(steps) <= _MOST_STEPS_PER_FUNCTION:
            return self._write_part(steps, 0)
        for first in range(0, len(steps), _MOST_STEPS_PER_FUNCTION):
            part = _new_writer(self.callees, self.buffers, self.spares_stack)
            part._write_part(steps[first : first + _MOST_STEPS_PER_FUNCTION], first)
            self.callees.add(name := f"{PART_PREFIX}{len(self.callees.functions)}", part.builder.function())
            self._call(name, self.buffers.values())

    def _write_part(self, steps: Sequence[Call | Copy], first: int) -> None:
        chosen = self.builder.bind(self.buffers[_STEP].view("int32").load()) if _STEP in self.buffers else None
        for number, step in enumerate(steps, first):
            with self.builder.when(chosen.equals(number)) if chosen else nullcontext():
                self._write_step(step)

    def _call(self, name: str, pointers: Iterable[Pointer]) -> None:
        addresses = [pointer.address() for pointer in pointers]
        self.builder.append(statements.call(self.callees.variables[name], addresses))

    def _write_step(self, step: Call | Copy) -> None:
        pointers = [self._pointer(*address) for address in step.arguments]
        if isinstance(step, Call):
            if self.spares_stack:
                pointers = [anchored(self.builder, pointer) for pointer in pointers]
            self._call(step.function, pointers)
        else:
            source, destination = pointers
            with self.builder.loop(step.size) as byte:
                (destination + byte).store((source + byte).load())

    def _pointer(self, buffer: str, offset: int) -> Pointer:
        pointer = self.buffers[buffer]
        for _ in range(offset // _LONGEST_OFFSET):
            pointer = self.builder.rebased(pointer + _LONGEST_OFFSET)
        return pointer + offset % _LONGEST_OFFSET


def whole_run(symbol: str, program: Program, callees: Callees, spares_stack: bool = False) -> Any:
    """One inference, as a C function of the arena and the constants."""
    writer = _new_writer(callees, (ARENA, CONSTANTS), spares_stack)
    writer.write(program.steps)
    return _c_function(symbol, writer.builder)


def one_step(symbol: str, program: Program, callees: Callees) -> Any:
    """For profiling: only the step whose number a third argument points to."""
    writer = _new_writer(callees, (ARENA, CONSTANTS, _STEP))
    writer.write(program.steps)
    return _c_function(symbol, writer.builder)


def _new_writer(callees: Callees, names: Iterable[str], spares_stack: bool = False) -> StepWriter:
    builder = Builder()
    buffers = {name: builder.parameter(name, "uint8") for name in names}
    if spares_stack:
        define_restraints(builder)
    return StepWriter(builder, buffers, callees, spares_stack)


def _c_function(symbol: str, builder: Builder) -> Any:
    """An explicit calling convention keeps TVM from packing the arguments."""
    return builder.function().with_attr({"global_symbol": symbol, "calling_conv": _C_CALLING_CONVENTION})
