"""Any function from 8 bits to 8 bits, as a table that stays in vector registers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from relay_qext.codegen import Builder, Kernel, Part, Pointer, Value
from relay_qext.graph import TensorType
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.isa import InstructionSet
from relay_qext.kernel.loops import load_partly, tile_lead, tiles
from relay_qext.kernel.machine import Machine

_INSTRUCTIONS_PER_VECTOR = 30  # roughly; it only decides whether to use threads


@dataclass(frozen=True)
class TableStep:
    """Looks up each output in a table. Its operand is the table, indexed by the raw byte."""

    instructions: InstructionSet

    name = "table"
    has_operand = True

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        width = self.instructions.narrowed_vectors * self.instructions.lanes
        indices = builder.bind(outputs.view("int8").pick(lane % outputs.lanes for lane in range(width)))
        entries = self.instructions.look_up(builder, indices, extra.view("int8"))
        return entries.view(extra.dtype).pick(range(outputs.lanes))


class Lookup(Kernel):
    tuned = True

    def __init__(self, machine: Machine, size: int) -> None:
        self.machine, self.size = machine, size
        self.step = TableStep(machine.instructions)
        self.name = f"table {machine.name}"
        self.width = machine.instructions.narrowed_vectors * machine.lanes
        self.count = min(self.width, 1 << (size.bit_length() - 1))  # the lanes that hold real elements

    def infer(self, data: TensorType, table: TensorType) -> TensorType:
        return TensorType(data.shape, table.dtype)

    @property
    def leads(self) -> Mapping[int, int]:
        return {0: tile_lead(self.size, self.count)} if self.machine.overwrites_operands else {}

    def part(self, count: int) -> Part | None:
        return None if self.size % count else (Lookup(self.machine, self.size // count), [True, False])

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        width, count = self.width, self.count
        parallel = self.size / width * _INSTRUCTIONS_PER_VECTOR > self.machine.parallel_instructions
        with tiles(builder, self.size, count, parallel) as (_, offset):
            indices = builder.bind(load_partly(builder, operands[0] + offset, count, width))
            (results[0] + offset).store(self.step.finish(builder, indices, (), operands[1]).pick(range(count)))
