"""The entry of a region: a packed function that TVM's own executors call with the inputs and then the outputs.

The arena comes from TVM's workspace pool, which each thread has for itself, so several instances can run at once. The
constants lie in the library, which therefore needs nothing but TVM's runtime.
"""

import hashlib
from dataclasses import replace
from typing import Any

from relay_qext.backend.cpu.entries import Callees, StepWriter
from relay_qext.backend.program import Call, Program
from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.graph import TensorType
from relay_qext.host.dialect import statements
from relay_qext.runtime.manifest import ALIGNMENT, ARENA, CONSTANTS, FIRST_FAILURE, Slot

# TVM would put a smaller temporary on the stack, with less alignment than the kernels need.
_LEAST_WORKSPACE_BYTES = 1024


def region_symbol(program: Program, module: Any, target: str) -> str:
    """A name that follows from the region's content, so that regions of any modules can be linked together."""
    code = [statements.structural_hash(module[step.function]) for step in program.steps if isinstance(step, Call)]
    digest = hashlib.sha256(
        repr((target, code, program.steps, program.inputs, program.outputs, program.failures)).encode()
    )
    digest.update(program.constants.data)
    return f"qext_region_{digest.hexdigest()[:12]}"


def region_entry(symbol: str, program: Program, callees: Callees) -> Any:
    """A failure is raised only once the arena has gone back to the pool, since raising returns at once."""
    entry = Builder()
    arguments = [statements.argument_parameter(_type_of(slot)) for slot in (*program.inputs, *program.outputs)]
    entry.parameters += [parameter for parameter, _ in arguments]
    status = entry.variable(Value.constant(0, "int32"))

    run = Builder()
    addresses = [address for _, address in arguments] + [statements.nodes.call_extern("handle", f"{symbol}_constants")]
    *tensors, constants = [_pointer_to(run, entry, address) for address in addresses]
    arena = run.temporary("uint8", max(program.arena_bytes, _LEAST_WORKSPACE_BYTES))
    for slot, tensor in zip(program.inputs, tensors, strict=False):
        run.copy(tensor, arena + slot.offset, _type_of(slot).nbytes)
    StepWriter(run, {ARENA: arena, CONSTANTS: constants}, callees).write(program.steps)
    for slot, tensor in zip(program.outputs, tensors[len(program.inputs) :], strict=True):
        run.copy(arena + slot.offset, tensor, _type_of(slot).nbytes)
    if program.status:
        replace(status, builder=run).assign((arena + program.status.offset).view("int32").load())

    entry.append(statements.on_cpu(run.body()))
    for code, message in enumerate(program.failures, FIRST_FAILURE):
        entry.append(statements.assertion((~status.value.equals(code)).expression, message))
    body = statements.with_llvm_definitions(entry.body(), _constants_source(symbol, program))
    return statements.packed_function(symbol, entry.parameters, body)


def _pointer_to(run: Builder, entry: Builder, address: Any) -> Pointer:
    variable = statements.variable_for(address)
    entry.append(statements.let(variable, address))
    return run.pointer(variable, "uint8")


def _constants_source(symbol: str, program: Program) -> str:
    """As LLVM IR, since TIR's own constants cannot state their alignment."""
    escapes = program.constants.tobytes().hex("\\")
    data = f'@{symbol}_data = internal constant [{program.constants.size} x i8] c"\\{escapes}", align {ALIGNMENT}'
    return f"{data}\ndefine ptr @{symbol}_constants() {{ ret ptr @{symbol}_data }}\n"


def _type_of(slot: Slot) -> TensorType:
    return TensorType(slot.tensor.shape, slot.tensor.dtype)
