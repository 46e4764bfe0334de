"""Graph to TIR, for no particular target.

`builder`, `value` and `index` write TIR, for the tuned kernels and for the generated ones alike. `lowering` takes any
graph down to kernels: `grouping` gathers its primitives into loop nests, `loop_nest` and `elements` write their code,
`inline` puts several kernels into one function, and `control` a loop or a branch. `key` tells which kernels have the
same code, and `machine_code` hands the TIR to TVM.
"""

from relay_qext.codegen.builder import Builder, Pointer, Variable
from relay_qext.codegen.elements import SCALAR_FUNCTIONS, accumulate, apply_function, rounded, unfused
from relay_qext.codegen.grouping import PRIMITIVES, group_into_nests
from relay_qext.codegen.index import Index, Offset
from relay_qext.codegen.kernel import Kernel, Part, alias_offset
from relay_qext.codegen.key import Packed
from relay_qext.codegen.value import Operand, Setting, Value, intrinsic, join, shuffle, size_of, splat

__all__ = [
    "PRIMITIVES",
    "SCALAR_FUNCTIONS",
    "Builder",
    "Index",
    "Kernel",
    "Offset",
    "Operand",
    "Packed",
    "Part",
    "Pointer",
    "Setting",
    "Value",
    "Variable",
    "accumulate",
    "alias_offset",
    "apply_function",
    "group_into_nests",
    "intrinsic",
    "join",
    "rounded",
    "shuffle",
    "size_of",
    "splat",
    "unfused",
]
