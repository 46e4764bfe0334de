"""Instruction sets: all that differs between the tuned kernels of two CPUs."""

from relay_qext.host.target import Target
from relay_qext.kernel.isa.arm import ARM_SETS
from relay_qext.kernel.isa.portable import FLOAT_DOT, ORDERED_FLOAT_DOT, Dot, InstructionSet, conversion_offset, convert
from relay_qext.kernel.isa.x86 import X86_SETS

__all__ = [
    "FLOAT_DOT",
    "INSTRUCTION_SETS",
    "ORDERED_FLOAT_DOT",
    "Dot",
    "InstructionSet",
    "conversion_offset",
    "convert",
    "instruction_set_for",
]

INSTRUCTION_SETS = X86_SETS + ARM_SETS


def instruction_set_for(target: Target) -> InstructionSet | None:
    """The best set that the target has, or None if it takes the canonical forms."""
    present = target.features | {target.architecture}
    return next((instructions for needed, instructions in INSTRUCTION_SETS if needed <= present), None)
