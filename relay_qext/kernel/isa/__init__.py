"""Instruction sets: the vector width, the registers and the few primitives against which kernels are written."""

from relay_qext.kernel.isa.portable import FLOAT_DOT, ORDERED_FLOAT_DOT, Dot, InstructionSet, conversion_offset, convert

__all__ = ["FLOAT_DOT", "ORDERED_FLOAT_DOT", "Dot", "InstructionSet", "conversion_offset", "convert"]
