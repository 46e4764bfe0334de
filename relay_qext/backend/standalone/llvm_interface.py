"""The LLVM IR of a standalone library's constants, and of the functions that its header declares.

Pointers are written `i8*`, which every LLVM reads.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from relay_qext.backend.program import Program
from relay_qext.backend.standalone.header import byte_count
from relay_qext.runtime.manifest import ALIGNMENT, RUN_FUNCTION, STEP_FUNCTION, Slot

_COPY = "llvm.memcpy.p0i8.p0i8.i32"


def write_constants(name: str, program: Program) -> str:
    escapes = np.array([f"\\{byte:02X}" for byte in range(256)], "S3")[program.constants].tobytes().decode()
    return f'@{name}_constants = internal constant [{program.constants.size} x i8] c"{escapes}", align {ALIGNMENT}'


def write_interface(name: str, program: Program, has_steps: bool) -> str:
    """With `has_steps` there is also `<name>_step(arena, &index)`, which runs one step, for profiling."""
    constants = f"bitcast ([{program.constants.size} x i8]* @{name}_constants to i8*)"
    lines = [
        f"declare void @{_COPY}(i8*, i8*, i32, i1)",
        *_reset(name, program, constants),
        *_invoke(name, program, constants),
        *_run(name, program),
        *(_step(name, constants) if has_steps else ()),
    ]
    return "\n".join([*lines, ""])


def _reset(name: str, program: Program, constants: str) -> Iterator[str]:
    yield f"define void @{name}_reset(i8* %arena) {{"
    for index, slot in enumerate(program.states):
        yield f"  %state{index} = getelementptr i8, i8* %arena, i32 {slot.offset}"
        yield f"  %initial{index} = getelementptr i8, i8* {constants}, i32 {slot.initial_offset}"
        yield _copy(f"%state{index}", f"%initial{index}", slot)
    yield "  ret void\n}"


def _invoke(name: str, program: Program, constants: str) -> Iterator[str]:
    yield f"define dso_local i32 @{name}_invoke(i8* %arena) {{"
    yield from _refusal_of_unusable_arena()
    yield f"  %status = call i32 @{RUN_FUNCTION}(i8* %arena, i8* {constants})"
    if program.status:
        yield f"  %failure.bytes = getelementptr i8, i8* %arena, i32 {program.status.offset}"
        yield "  %failure.word = bitcast i8* %failure.bytes to i32*"
        yield "  %failure = load i32, i32* %failure.word"
    yield f"  ret i32 {'%failure' if program.status else '%status'}\n}}"


def _run(name: str, program: Program) -> Iterator[str]:
    yield f"define i32 @{name}_run(i8* %arena, i8** %inputs, i8** %outputs) {{"
    yield from _refusal_of_unusable_arena()
    yield from _transfers("inputs", program.inputs)
    yield f"  %status = call i32 @{name}_invoke(i8* %arena)"
    yield "  %failed = icmp ne i32 %status, 0"
    yield "  br i1 %failed, label %fail, label %succeed"
    yield "fail:\n  ret i32 %status\nsucceed:"
    yield from _transfers("outputs", program.outputs)
    yield "  ret i32 0\n}"


def _step(name: str, constants: str) -> Iterator[str]:
    yield f"define i32 @{name}_step(i8* %arena, i8* %index) {{"
    yield f"  %status = call i32 @{STEP_FUNCTION}(i8* %arena, i8* {constants}, i8* %index)"
    yield "  ret i32 %status\n}"


def _refusal_of_unusable_arena() -> Iterator[str]:
    yield "  %address = ptrtoint i8* %arena to i32"
    yield f"  %excess = and i32 %address, {ALIGNMENT - 1}"
    yield "  %misaligned = icmp ne i32 %excess, 0"
    yield "  %absent = icmp eq i8* %arena, null"
    yield "  %unusable = or i1 %misaligned, %absent"
    yield "  br i1 %unusable, label %refuse, label %run"
    yield "refuse:\n  ret i32 1\nrun:"


def _transfers(table: str, slots: Sequence[Slot]) -> Iterator[str]:
    """Copies between the arena and the caller's buffers. `table` is the parameter `inputs` or `outputs`."""
    for index, slot in enumerate(slots):
        entry, theirs, ours = (f"%{table}{index}.{part}" for part in ("entry", "theirs", "ours"))
        yield f"  {entry} = getelementptr i8*, i8** %{table}, i32 {index}"
        yield f"  {theirs} = load i8*, i8** {entry}"
        yield f"  {ours} = getelementptr i8, i8* %arena, i32 {slot.offset}"
        yield _copy(ours, theirs, slot) if table == "inputs" else _copy(theirs, ours, slot)


def _copy(destination: str, source: str, slot: Slot) -> str:
    return f"  call void @{_COPY}(i8* {destination}, i8* {source}, i32 {byte_count(slot.tensor)}, i1 false)"
