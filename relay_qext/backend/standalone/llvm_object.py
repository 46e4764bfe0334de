"""The object file of a standalone library, from the LLVM IR that TVM has generated and optimized.

TIR can say neither that a symbol is local nor in which section it lies, so both are settled in the IR's text.
"""

import re

import tvm

from relay_qext.backend.program import Program
from relay_qext.backend.standalone import bare_metal, llvm_text, stack
from relay_qext.backend.standalone.llvm_interface import write_constants, write_interface
from relay_qext.backend.standalone.llvm_messages import intercepted
from relay_qext.host.dialect import statements
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import RUN_FUNCTION, STEP_FUNCTION
from relay_qext.target.parsing import Target

# LLVM itself emits the calls of these, so the IR shows none.
_HALF_HELPERS = {"__truncsfhf2", "__extendhfsf2"}
_IMPLICIT_CALLEES = {*_HALF_HELPERS, "memmove"}

# `nounwind` keeps the C++ unwinder out of the user's program. With the other attribute, LLVM states the size of every
# frame in a warning; TVM offers no other way to learn them.
_ATTRIBUTES = 'nounwind "warn-stack-size"="0"'
_FRAME_REPORT = r"warning: .*stack frame size \((\d+)\) exceeds limit .*'(.*)'"


def write_object(name: str, code: str, program: Program, target: Target) -> tuple[bytes, int]:
    """The object, and an upper bound on its stack."""
    code = _made_local(code)
    code += write_interface(name, program, has_steps=f"@{STEP_FUNCTION}(" in code)
    if target.is_microcontroller:
        code = bare_metal.for_microcontroller(code, target)
    code = llvm_text.edit_definitions(code, lambda _, text: llvm_text.with_attributes(text, _ATTRIBUTES))
    constants = write_constants(name, program)
    if target.has_elf_objects:
        code = llvm_text.edit_definitions(code, lambda function, text: _in_own_section(name, function, text))
        constants += f', section ".rodata.{name}_constants"'

    may_suit_any_abi = "mclass" in target.features
    content, frames = _generate(f"{code}{constants}\n{bare_metal.ANY_FLOAT_ABI if may_suit_any_abi else ''}")
    if may_suit_any_abi and bare_metal.depends_on_float_abi(content):  # only the object shows that
        bare_metal.check_float_abi(target)
        content, frames = _generate(f"{code}{constants}\n")
    if target.is_microcontroller:
        content = bare_metal.without_stack_note(content)
    return content, _own_stack(code, frames, target) + stack.allowance(content, target.is_microcontroller)


def _made_local(code: str) -> str:
    """Give every function internal linkage, and drop those that nothing calls, such as inlined kernels.

    TVM's float16 helpers stay if the code uses `half`. They are made internal too, or they would replace the C
    compiler's own helpers in the user's program.
    """
    bodies = "".join(body for function, body in llvm_text.bodies(code).items() if function not in _HALF_HELPERS)
    used = {RUN_FUNCTION, STEP_FUNCTION, *llvm_text.symbols_in(bodies)}
    if re.search(r"\bhalf\b", bodies):
        used |= _HALF_HELPERS
    return llvm_text.edit_definitions(code, lambda name, text: llvm_text.made_internal(text) if name in used else "")


def _in_own_section(library: str, function: str, definition: str) -> str:
    """So that `--gc-sections` drops what the program does not call. The kernels are needed all or none."""
    part = f"{library}_kernels" if definition.startswith("define internal") else function
    return llvm_text.in_section(definition, f".text.{part}")


def _generate(code: str) -> tuple[bytes, dict[str, int]]:
    """The object, and the size of the frame of each function that has one."""
    with scratch_folder(room=2 * len(code)) as folder:  # for the text, and for the object, which is shorter
        source, result = folder / "library.ll", folder / "library.o"
        source.write_text(code)
        with intercepted(_FRAME_REPORT) as reports:
            statements.write_object(tvm.runtime.load_module(str(source)), result)
        assert reports, "the entry calls other functions, so LLVM must have reported its frame"
        return result.read_bytes(), {report[2]: int(report[1]) for report in reports}


def _own_stack(code: str, reported: dict[str, int], target: Target) -> int:
    """A function that realigns the stack for its buffers may lose that much more than its frame."""
    bodies = llvm_text.bodies(code)
    frames, callees = {}, {}
    for function, body in bodies.items():
        alignment = max(map(int, re.findall(r"= alloca .*?align (\d+)", body)), default=0)
        slack = alignment if target.is_microcontroller else alignment + stack.HOSTED_FRAME_SLACK
        frames[function] = reported.get(function, 0) + slack
        called = () if function in _IMPLICIT_CALLEES else (*llvm_text.symbols_in(body), *_IMPLICIT_CALLEES)
        callees[function] = bodies.keys() & called
    return stack.deepest_chain(frames, callees)
