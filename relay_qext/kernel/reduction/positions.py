"""The position of the largest byte in each row.

An element and its position make one key, element * 2^16 - position. The largest key belongs to the first of the
largest elements, so one maximum finds it, and vectors may overlap.
"""

from collections.abc import Sequence
from functools import partial, reduce

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value
from relay_qext.graph import TensorType
from relay_qext.kernel.loops import tiles, vectors
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.reduction.byte_sums import fold_rows

_POSITION_BITS = 16
LONGEST_ROW = 2**_POSITION_BITS


class LargestPosition(Kernel):
    """[rows, length] to [rows]."""

    tuned = True

    def __init__(self, machine: Machine, rows: int, length: int) -> None:
        self.name, self.machine, self.rows, self.length = f"arg max {machine.name}", machine, rows, length
        self.count = min(rows, machine.lanes)  # the rows of a tile

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((self.rows,), "int32")

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        lanes = self.machine.lanes
        parallel = self.rows * self.length / lanes > self.machine.parallel_instructions
        with tiles(builder, self.rows, lanes, parallel) as (_, first):
            rows = operands[0] + first * self.length
            if self.length < lanes:
                keys = self._by_columns(builder, rows)
            else:
                keys = fold_rows(builder, lanes, self.count, partial(self._along_row, builder, rows), Value.maximum)
            (results[0] + first).store((-keys & (LONGEST_ROW - 1)).pick(range(self.count)))

    def _by_columns(self, builder: Builder, rows: Pointer) -> Value:
        """A row cannot fill a vector, so each gets a lane."""
        block = builder.bind(rows.load(self.count * self.length))
        columns = (block.pick(range(column, block.lanes, self.length)) for column in range(self.length))
        return reduce(Value.maximum, (_raised(column) - position for position, column in enumerate(columns)))

    def _along_row(self, builder: Builder, rows: Pointer, row: Index) -> Value:
        lanes = self.machine.lanes
        largest = builder.variable(Value.constant(-(2**31), "int32", lanes))
        for offset, _ in vectors(builder, self.length, lanes):
            positions = Value.vector(range(lanes), "int32") + builder.value(offset).broadcast(lanes)
            largest.assign(largest.value.maximum(_raised((rows + row * self.length + offset).load(lanes)) - positions))
        return largest.value


def _raised(elements: Value) -> Value:
    return elements.astype("int32") << _POSITION_BITS
