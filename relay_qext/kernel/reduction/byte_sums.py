"""Sums along rows of bytes, by the dot instruction with weights of one."""

from collections.abc import Callable, Sequence
from operator import add

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, shuffle
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.epilogue import Cell, Definition
from relay_qext.kernel.finishing import Output
from relay_qext.kernel.isa import Dot, InstructionSet, conversion_offset, convert
from relay_qext.kernel.loops import counted_vectors, tiles, widest_vector
from relay_qext.kernel.machine import Machine

SHORTEST_ROW = 8


def narrowest_dot(instructions: InstructionSet) -> Dot:
    return instructions.byte_dot or instructions.word_dot


def add_counted(
    builder: Builder, instructions: InstructionSet, total: Value, data: Value, is_counted: NDArray[np.bool_]
) -> Value:
    """`total` plus the counted elements, once they are converted for `narrowest_dot`. Any lane may get any of them."""
    dot = narrowest_dot(instructions)
    return instructions.dot(builder, total, convert(data, dot.data_dtype), Value.vector(is_counted, dot.weight_dtype))


def fold_rows(
    builder: Builder,
    lanes: int,
    count: int,
    totals_of: Callable[[Index], Value],
    combine: Callable[[Value, Value], Value] = add,
) -> Value:
    """Lane i combines the lanes of `totals_of(i)`, for the first `count` lanes.

    Neighbouring lanes of two vectors are combined at once, so a row costs three instructions, however wide a vector is.
    """
    totals = builder.stack("int32", count * lanes)
    with builder.loop(count) as row:
        (totals + row * lanes).store(totals_of(row))
    vectors = [builder.bind((totals + min(row, count - 1) * lanes).load(lanes)) for row in range(lanes)]
    even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.bind(combine(shuffle(pair, even), shuffle(pair, odd))) for pair in pairs]
    return vectors[0]


def sum_rows(
    builder: Builder, instructions: InstructionSet, rows: Pointer, count: int, length: int, pitch: int
) -> Value:
    """Lane i is the sum of row i, for `count` rows that begin `pitch` elements apart."""
    lanes, dot = instructions.lanes, narrowest_dot(instructions)
    places = np.arange(lanes * dot.depth)
    piece = widest_vector(length, len(places))

    def totals_of(number: Index) -> Value:
        row, total = rows + number * pitch, builder.variable(Value.constant(0, "int32", lanes))
        if piece < len(places):  # the row's first and last piece, which overlap, make one vector
            ends = shuffle([row.load(piece), (row + (length - piece)).load(piece)], places % (2 * piece))
            is_counted = (places < piece) | ((places >= 3 * piece - length) & (places < 2 * piece))
            return add_counted(builder, instructions, total.value, ends, is_counted)
        for offset, repeated in counted_vectors(builder, length, piece):
            total.assign(
                add_counted(builder, instructions, total.value, (row + offset).load(piece), places >= repeated)
            )
        return total.value

    return fold_rows(builder, lanes, count, totals_of) - length * conversion_offset(rows.dtype, dot.data_dtype)


class RowSum(Kernel):
    """[rows, length] to [rows]: sums each row, and applies one elementwise rule to every sum."""

    tuned = True

    def __init__(self, kind: str, machine: Machine, rows: int, length: int, rule: Callable[[Array], Array]) -> None:
        self.name, self.machine, self.rows, self.length = f"row {kind} {machine.name}", machine, rows, length
        self.epilogue = Definition.of(machine.instructions, rule, 1)

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((self.rows,), data.dtype)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        lanes, length = self.machine.lanes, self.length
        count, parallel = min(self.rows, lanes), self.rows * length / lanes > self.machine.parallel_instructions
        with tiles(builder, self.rows, lanes, parallel) as (_, first):
            sums = sum_rows(builder, self.machine.instructions, operands[0] + first * length, count, length, length)
            Output(self.epilogue, results[0]).store(builder, [Cell(sums, None, first, count)])
