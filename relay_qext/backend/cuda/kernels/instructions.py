"""A GPU thread, seen as an instruction set whose vectors have one lane."""

from dataclasses import dataclass

from relay_qext.backend.cuda.builder import external
from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.isa import Dot, InstructionSet
from relay_qext.kernel.machine import Machine


@dataclass(frozen=True)
class Cuda(InstructionSet):
    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        return external("__fmaf_rn", "float32", left, right, addend)

    def truncating_multiply_add(self, builder: Builder, left: Value, right: Value, addend: Value) -> Value:
        return external("__float2int_rz", "int32", external("__fmaf_rz", "float32", left, right, addend))

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        return (table + builder.index(indices.view("uint8"), 256)).load()


# The dot instructions take data of either signedness as it is, which to `prepare_filters` is what int16 means.
CUDA = Cuda("cuda", 1, 255, Dot(4, "int16", "int16", 1), has_truncating_multiply_add=True, narrowed_vectors=1)


MACHINE = Machine(CUDA)
