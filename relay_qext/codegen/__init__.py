"""Building TIR: a builder for hand-written kernels, and plain loops for any graph of primitives."""

from relay_qext.codegen.builder import Builder, Pointer, Variable
from relay_qext.codegen.elements import SCALAR_FUNCTIONS, rounded
from relay_qext.codegen.grouping import PRIMITIVES, group_into_nests
from relay_qext.codegen.index import Index, Offset
from relay_qext.codegen.kernel import Kernel, Part, alias_offset
from relay_qext.codegen.value import Value, intrinsic, join, shuffle, size_of

__all__ = [
    "PRIMITIVES",
    "SCALAR_FUNCTIONS",
    "Builder",
    "Index",
    "Kernel",
    "Offset",
    "Part",
    "Pointer",
    "Value",
    "Variable",
    "alias_offset",
    "group_into_nests",
    "intrinsic",
    "join",
    "rounded",
    "shuffle",
    "size_of",
]
