"""Joins a module's kernels into one native function over one arena."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray

from relay_qext.host import runtime
from relay_qext.host.dialect import expressions, statements
from relay_qext.host.reader import read_module
from relay_qext.host.target import parse_target
from relay_qext.host.tir import Builder, Pointer
from relay_qext.runtime.archive import decode_manifest
from relay_qext.runtime.manifest import RUN_FUNCTION, STEP_FUNCTION, Manifest
from relay_qext.transform.device_link import link_for_device
from relay_qext.transform.passes import Module, Pass, module_pass
from relay_qext.transform.program import Call, Copy, Place, Program

_MANIFEST, _CONSTANTS = "qext.manifest", "qext.constants"


def Link(target: Any = None) -> Pass:
    """Plan the memory of a module that has been through `SelectKernels`, and replace `main` by TIR.

    The result holds TIR functions alone. Its attributes carry the packed constants and the manifest. For a device
    there is no entry function, and the manifest lists the launches.
    """
    parsed = parse_target(target)

    def link(module: Module) -> Module:
        program = Program(read_module(module))
        constants = program.constants()
        manifest = Manifest(
            runtime.NAME,
            parsed.text,
            parsed.architecture,
            parsed.cpu_flags,
            program.arena_bytes,
            program.inputs,
            program.outputs,
            program.states,
            tuple(entry.step for entry in program.steps),
        )
        if parsed.is_device:
            linked, launches, constants = link_for_device(program, module, parsed)
            return _with_data(linked, replace(manifest, launches=launches), constants)
        called = dict.fromkeys(entry.function for entry in program.steps if isinstance(entry, Call))
        kernels = {name: module.get_global_var(name) for name in called}
        functions = {variable: module[variable] for variable in kernels.values()}
        for name in RUN_FUNCTION, STEP_FUNCTION:
            functions[tvm.ir.GlobalVar(name)] = _entry_function(name, program, constants.size, kernels)
        return _with_data(tvm.IRModule(functions), manifest, constants)

    return module_pass("Link", link)


def linked_data(module: Module) -> tuple[Manifest, NDArray[np.uint8]]:
    """What `Link` has left in a module's attributes."""
    return decode_manifest(json.loads(str(module.attrs[_MANIFEST]))), module.attrs[_CONSTANTS].numpy()


@dataclass(frozen=True)
class StepWriter:
    """Writes a program's steps into a function that has the two base addresses."""

    builder: Builder
    arena: Pointer
    constants: Pointer
    kernels: dict[str, Any]

    def write(self, step: Call | Copy) -> None:
        if isinstance(step, Call):
            addresses = [self.pointer(place).address() for place in step.arguments]
            self.builder.append(statements.call(self.kernels[step.function], addresses))
        else:
            with self.builder.loop(step.size) as byte:
                (self.pointer(step.destination) + byte).store((self.pointer(step.source) + byte).load())

    def pointer(self, place: Place) -> Pointer:
        return (self.arena if place.block else self.constants) + place.offset


def _with_data(module: Module, manifest: Manifest, constants: NDArray[np.uint8]) -> Module:
    module = module.with_attr(_MANIFEST, json.dumps(asdict(manifest)))
    return module.with_attr(_CONSTANTS, expressions.tensor(constants))


def _entry_function(name: str, program: Program, constant_bytes: int, kernels: dict[str, Any]) -> Any:
    builder = Builder()
    arena = builder.tensor_parameter("arena", program.arena_bytes)
    writer = StepWriter(builder, arena, builder.tensor_parameter("constants", constant_bytes), kernels)
    chosen = builder.scalar_parameter("step", "int32") if name == STEP_FUNCTION else None
    for number, step in enumerate(program.steps):
        if chosen is None:
            writer.write(step)
        else:
            with builder.when(chosen.equals(number)):
                writer.write(step)
    return builder.packed_function(name)
