"""Float sums whose order is fixed."""

from collections.abc import Sequence

from relay_qext.codegen import Builder, Kernel, Part, Pointer, Value
from relay_qext.graph import TensorType
from relay_qext.kernel.loops import tiles
from relay_qext.kernel.machine import Machine

_INTERLEAVED_ROWS = 8  # independent totals, enough to hide an addition's latency


class OrderedRowSum(Kernel):
    """[rows, length] to [rows], adding each row's floats one by one. Several rows advance together."""

    tuned = True

    def __init__(self, machine: Machine, rows: int, length: int) -> None:
        self.machine, self.rows, self.length = machine, rows, length
        self.name = f"ordered row sum {machine.name}"

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((self.rows,), data.dtype)

    def part(self, count: int) -> Part | None:
        return None if self.rows % count else (OrderedRowSum(self.machine, self.rows // count, self.length), [True])

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        count = min(_INTERLEAVED_ROWS, self.rows)
        parallel = self.rows * self.length > self.machine.parallel_instructions
        with tiles(builder, self.rows, count, parallel) as (_, first):
            totals = [builder.variable(Value.constant(0, operands[0].dtype)) for _ in range(count)]
            with builder.loop(self.length) as column:
                for row, total in enumerate(totals):
                    total.assign(total.value + (operands[0] + (first + row) * self.length + column).load())
            for row, total in enumerate(totals):
                (results[0] + first + row).store(total.value)
