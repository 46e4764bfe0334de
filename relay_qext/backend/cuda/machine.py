"""A GPU as a `Machine`. Its instruction set is that of one thread, whose vectors have one lane."""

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

    def round_to_even(self, builder: Builder, value: Value) -> Value:
        return external("__float2int_rn", "int32", value)

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        return (table + builder.index(indices.view("uint8"), 256)).load()


@dataclass(frozen=True)
class GpuMachine(Machine):
    """The budgets of a large GPU. As for a CPU, they are not read from the device."""

    processors: int = 128  # streaming multiprocessors
    resident_warps: int = 48  # the most that one processor holds
    lane_registers: int = 2048  # of one processor for each lane, shared by its resident warps
    operand_registers: int = 112  # what one thread may spend on its sums and on the loads in flight
    run_bytes: int = 256  # the most of one operand that an elementwise thread keeps in registers
    busy_threads: int = 1 << 15  # enough to keep all processors busy
    load_latency: int = 500  # cycles


# The dot instructions take both int8 and uint8 data unconverted. Declaring int16 tells `prepare_filters` that.
_DOT = Dot(depth=4, data_dtype="int16", weight_dtype="int16", instructions=1)

MACHINE = GpuMachine(
    Cuda("cuda", lanes=1, registers=255, word_dot=_DOT, has_truncating_multiply_add=True, narrowed_vectors=1)
)
