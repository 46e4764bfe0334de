"""The object file of a standalone library, from the LLVM IR that TVM has generated and optimized.

TIR can say neither that a symbol is local nor that data is constant, so both are settled in the IR's text. Pointers
are written `i8*`, which every LLVM reads.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import tvm

from relay_qext.backend.program import Program
from relay_qext.backend.standalone.header import byte_count
from relay_qext.host.dialect import statements
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import ALIGNMENT, RUN_FUNCTION, Slot

_DEFINITION = re.compile(r'^define [^@\n]*(@"[^"]+"|@[^(]+)\(.*?^}\n', re.MULTILINE | re.DOTALL)
_LINKAGE = re.compile(r"^define (?:(?:private|internal|weak|dso_local|dllexport) )*")
_HALF_HELPERS = {"@__truncsfhf2", "@__extendhfsf2"}
_COPY = "llvm.memcpy.p0i8.p0i8.i32"


def write_object(name: str, code: str, program: Program) -> bytes:
    text = _made_local(code) + "\n".join(_interface(name, program))
    with scratch_folder(room=2 * len(text)) as folder:  # for the text, and for the object, which is shorter
        source, result = folder / "library.ll", folder / "library.o"
        source.write_text(text)
        statements.write_object(tvm.runtime.load_module(str(source)), result)
        return result.read_bytes()


def _made_local(code: str) -> str:
    """Give every function internal linkage, and drop those that nothing calls, such as inlined kernels.

    LLVM itself emits calls to TVM's float16 helpers, so they stay if the code uses `half`. They are made internal
    too, or they would replace the C compiler's own helpers in the user's program.
    """
    definitions = {match[1]: match[0] for match in _DEFINITION.finditer(code)}
    bodies = "".join(text.partition("\n")[2] for symbol, text in definitions.items() if symbol not in _HALF_HELPERS)
    used = {f"@{RUN_FUNCTION}", *re.findall(r'@"[^"]+"|@[\w.$]+', bodies)}
    if re.search(r"\bhalf\b", bodies):
        used |= _HALF_HELPERS
    return _DEFINITION.sub(lambda match: _LINKAGE.sub("define internal ", match[0]) if match[1] in used else "", code)


def _interface(name: str, program: Program) -> Iterator[str]:
    """The IR of the constants and of the two functions that the header declares."""
    constants = program.constants
    array = f"[{constants.size} x i8]"
    escapes = np.array([f"\\{byte:02X}" for byte in range(256)], "S3")[constants].tobytes().decode()
    base = f"  %constants = bitcast {array}* @{name}_constants to i8*"
    yield f'@{name}_constants = internal constant {array} c"{escapes}", align {ALIGNMENT}'
    yield f"declare void @{_COPY}(i8*, i8*, i32, i1)"

    yield f"define void @{name}_reset(i8* %arena) nounwind {{"
    yield base
    for index, slot in enumerate(program.states):
        yield f"  %state{index} = getelementptr i8, i8* %arena, i32 {slot.offset}"
        yield f"  %initial{index} = getelementptr i8, i8* %constants, i32 {slot.initial_offset}"
        yield _copy(f"%state{index}", f"%initial{index}", slot)
    yield "  ret void\n}"

    yield f"define i32 @{name}_run(i8* %arena, i8** %inputs, i8** %outputs) nounwind {{"
    yield "  %address = ptrtoint i8* %arena to i32"
    yield f"  %excess = and i32 %address, {ALIGNMENT - 1}"
    yield "  %misaligned = icmp ne i32 %excess, 0"
    yield "  %absent = icmp eq i8* %arena, null"
    yield "  %unusable = or i1 %misaligned, %absent"
    yield "  br i1 %unusable, label %refuse, label %run"
    yield "refuse:\n  ret i32 1\nrun:"
    yield base
    yield from _transfers("inputs", program.inputs)
    yield f"  %status = call i32 @{RUN_FUNCTION}(i8* %arena, i8* %constants)"
    if program.status:
        yield f"  %failure.bytes = getelementptr i8, i8* %arena, i32 {program.status.offset}"
        yield "  %failure.word = bitcast i8* %failure.bytes to i32*"
        yield "  %failure = load i32, i32* %failure.word"
        yield "  %failed = icmp ne i32 %failure, 0"
        yield "  br i1 %failed, label %fail, label %succeed"
        yield "fail:\n  ret i32 %failure\nsucceed:"
    yield from _transfers("outputs", program.outputs)
    yield "  ret i32 %status\n}\n"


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
