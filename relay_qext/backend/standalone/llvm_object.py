"""The object file of a standalone library, from the LLVM IR that TVM has generated and optimized.

TIR can say neither that a symbol is local nor in which section it lies, so both are settled in the IR's text.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tvm

from relay_qext.backend.program import Program
from relay_qext.backend.standalone import stack
from relay_qext.backend.standalone.llvm_interface import write_interface
from relay_qext.host.dialect import statements
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import RUN_FUNCTION, STEP_FUNCTION
from relay_qext.target.parsing import Target

_SYMBOL = r'@"[^"]+"|@[\w.$]+'
_DEFINITION = re.compile(rf"^define [^@\n]*({_SYMBOL})\(.*?^}}\n", re.MULTILINE | re.DOTALL)
_LINKAGE = re.compile(r"^define (?:(?:private|internal|weak|dso_local|dllexport) )*")
# Where a definition's attributes end, and its section if it has one.
_END_OF_ATTRIBUTES = re.compile(r'( section "[^"]*")?((?: align \d+)?(?: !\w+ !\d+)* \{\n)')
_HALF_HELPERS = {"@__truncsfhf2", "@__extendhfsf2"}

# With this attribute, LLVM states the size of every frame in a warning. TVM offers no other way to learn them.
_REPORT_FRAME = '"warn-stack-size"="0"'
_FRAME_REPORT = re.compile(rb"^warning: .*stack frame size \((\d+)\) exceeds limit .*'(.*)'\n", re.MULTILINE)
_STANDARD_ERROR, _STANDARD_ERROR_LOCK = 2, threading.Lock()


def write_object(name: str, code: str, program: Program, target: Target) -> tuple[bytes, int]:
    """The object, and an upper bound on its stack."""
    code = _made_local(code) + write_interface(name, program, has_steps=f"@{STEP_FUNCTION}(" in code)
    code = _DEFINITION.sub(lambda match: _with_attributes(match[0], f"nounwind {_REPORT_FRAME}"), code)
    with scratch_folder(room=2 * len(code)) as folder:  # for the text, and for the object, which is shorter
        source, result = folder / "library.ll", folder / "library.o"
        source.write_text(code)
        with _reported_frames(folder / "warnings") as frames:
            statements.write_object(tvm.runtime.load_module(str(source)), result)
        content = result.read_bytes()
    return content, _own_stack(code, frames, target) + stack.allowance(content, target.is_microcontroller)


def _made_local(code: str) -> str:
    """Give every function internal linkage, and drop those that nothing calls, such as inlined kernels.

    LLVM itself emits calls to TVM's float16 helpers, so they stay if the code uses `half`. They are made internal
    too, or they would replace the C compiler's own helpers in the user's program.
    """
    definitions = {match[1]: match[0] for match in _DEFINITION.finditer(code)}
    bodies = "".join(text.partition("\n")[2] for symbol, text in definitions.items() if symbol not in _HALF_HELPERS)
    used = {f"@{RUN_FUNCTION}", f"@{STEP_FUNCTION}", *re.findall(_SYMBOL, bodies)}
    if re.search(r"\bhalf\b", bodies):
        used |= _HALF_HELPERS
    return _DEFINITION.sub(lambda match: _LINKAGE.sub("define internal ", match[0]) if match[1] in used else "", code)


def _with_attributes(definition: str, attributes: str) -> str:
    return _END_OF_ATTRIBUTES.sub(lambda end: f" {attributes}{end[2]}", definition, count=1)


@contextmanager
def _reported_frames(log: Path) -> Iterator[dict[str, int]]:
    """Yields a dictionary, which receives the frames that LLVM reports in the block. Other output is passed on."""
    frames: dict[str, int] = {}
    with _STANDARD_ERROR_LOCK, log.open("wb") as file, open(os.dup(_STANDARD_ERROR), "wb") as original:
        os.dup2(file.fileno(), _STANDARD_ERROR)
        try:
            yield frames
        finally:
            os.dup2(original.fileno(), _STANDARD_ERROR)
            printed = log.read_bytes()
            frames |= {function.decode(): int(size) for size, function in _FRAME_REPORT.findall(printed)}
            original.write(_FRAME_REPORT.sub(b"", printed))


def _own_stack(code: str, reported: dict[str, int], target: Target) -> int:
    """A function without a frame is not reported. One that realigns the stack may lose that much more."""
    assert reported, "the entry calls other functions, so LLVM must have reported its frame"
    bodies = {match[1]: match[0].partition("\n")[2] for match in _DEFINITION.finditer(code)}
    frames, callees = {}, {}
    for symbol, body in bodies.items():
        alignment = max(map(int, re.findall(r"= alloca .*?align (\d+)", body)), default=0)
        slack = alignment if target.is_microcontroller else alignment + stack.HOSTED_FRAME_SLACK
        frames[symbol] = reported.get(symbol.strip('@"'), 0) + slack
        implicit = _HALF_HELPERS if symbol not in _HALF_HELPERS else ()
        callees[symbol] = bodies.keys() & {*re.findall(_SYMBOL, body), *implicit}
    return stack.deepest_chain(frames, callees)
