"""What an object for a microcontroller needs, so that it links into any firmware for its core."""

import re
from pathlib import Path

from relay_qext.backend.standalone import llvm_text
from relay_qext.backend.standalone.elf import ElfFile
from relay_qext.errors import TargetError
from relay_qext.target.parsing import Target

# Tag_ABI_VFP_args says "compatible with both": the object passes no floats to code outside it.
ANY_FLOAT_ABI = 'module asm ".eabi_attribute 28, 3"\n'

# These take no floats, or take them in the core's registers under every ABI.
_ABI_FREE_ROUTINE = re.compile(r"mem\w+|__aeabi_\w+|__gnu_\w+|__\w+[sd]i[234]")
_FLOAT_TYPE = re.compile(r"(?<![\w%.])(half|float|double)\b")


def for_microcontroller(code: str, target: Target) -> str:
    bodies = "".join(llvm_text.bodies(code).values())
    if "@llvm.memmove" in bodies:
        code += Path(__file__).with_name("memmove.ll").read_text()
    # For GNU's variant of Arm's ABI, LLVM calls memcpy and memset rather than __aeabi_memcpy, which libgcc lacks.
    code = code.replace(target.triple, target.triple.replace("-eabi", "-gnueabi"))
    if "mclass" in target.features and "mve" not in target.features and not _FLOAT_TYPE.search(bodies):
        # LLVM would otherwise move integers through the FPU, which the firmware may have left switched off.
        code = llvm_text.edit_definitions(
            code, lambda _, text: llvm_text.with_attributes(text, '"use-soft-float"="true"')
        )
    return code


def without_stack_note(object_file: bytes) -> bytes:
    """GNU ld warns if only some objects say that the stack holds no code, and a bare-metal toolchain's own do not."""
    return ElfFile(object_file).without_section(".note.GNU-stack")


def check_float_abi(target: Target) -> None:
    """For code that calls libm. Without an FPU, LLVM would declare the hard ABI and then not follow it."""
    if target.triple.endswith("hf") and "fpregs" not in target.features:
        raise TargetError(
            f"the model passes floats to libm, and {target.text!r} has the hard float ABI but no FPU; "
            "name a core that has one with -mcpu, or use the soft ABI"
        )


def depends_on_float_abi(object_file: bytes) -> bool:
    """Whether it calls libm."""
    return not all(map(_ABI_FREE_ROUTINE.fullmatch, ElfFile(object_file).undefined_symbols))
