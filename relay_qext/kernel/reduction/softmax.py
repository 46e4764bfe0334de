"""The fixed-point softmax of 8-bit rows, by table lookups in registers.

An element's exponential and its result both depend only on its distance below the row's maximum. One kernel finds the
maxima and the sums of exponentials, and the operator's own steps invert those. A second kernel then works out each
row's result for every distance, and looks the row up in that table.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, shuffle
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.loops import counted_vectors, fold_lanes, tiles, vectors
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.reduction.byte_sums import add_counted, fold_rows, narrowest_dot
from relay_qext.op.normalization import Softmax
from relay_qext.quant.fixed_point import limits

_LONGEST_ROW = 4095  # whose sum fits int32
_DIGIT_BITS, _DIGITS = 7, 3  # a term has 20 bits, and a digit is the same as an int8 and as a uint8
_DISTANCES = 256
_SMALLEST_POWER = 2**21  # 2^-10: even in a row whose sum is 1, anything less rounds to a probability of 0
_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads


def takes_rows(machine: Machine, length: int) -> bool:
    """A shorter row does not repay its table."""
    return 4 * machine.lanes <= length <= _LONGEST_ROW


def softmax_of_rows(machine: Machine, layer: Softmax, rows: Array, dtype: str) -> Array:
    """[rows, length], into the quantization that is natural for the 8-bit `dtype`."""
    powers, terms = layer.exponentials()
    digits = (terms >> (_DIGIT_BITS * np.arange(_DIGITS)[:, None])) % 2**_DIGIT_BITS
    maxima, totals = _Sums(machine, rows.shape)(rows, digits.astype(np.int8))
    reciprocals, shifts = layer.invert(totals.astype(np.int64), rows.shape[1], dtype)
    kernel = _Probabilities(machine, rows.shape, dtype, int(np.flatnonzero(powers >= _SMALLEST_POWER)[-1]) + 1)
    return kernel(rows, maxima, reciprocals.astype(np.uint32), shifts.astype(np.int32), powers.astype(np.int64))


class _Pass(Kernel):
    tuned = True

    def __init__(self, machine: Machine, shape: tuple[int, ...]) -> None:
        self.name, self.machine, self.instructions = f"softmax {machine.name}", machine, machine.instructions
        self.rows, self.length = shape
        self.width = 4 * machine.lanes
        work = self.rows * self.length / machine.lanes * _INSTRUCTIONS_PER_VECTOR
        self.parallel = work > machine.parallel_instructions

    def distances(self, builder: Builder, elements: Pointer, maximum: Value) -> Value:
        """The subtraction wraps round to the distance as an unsigned byte."""
        return builder.bind((maximum.broadcast(self.width) - elements.load(self.width)).view("int8"))


class _Sums(_Pass):
    """Each row's maximum, and the sum of its terms. Those are looked up and added one digit at a time."""

    def infer(self, data: TensorType, digits: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType((self.rows,), data.dtype), TensorType((self.rows,), "int32")

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        (data, digits), (maxima, totals) = operands, results
        lanes, count = self.machine.lanes, min(self.rows, self.machine.lanes)
        with tiles(builder, self.rows, lanes, self.parallel) as (_, first):
            with builder.loop(count) as row:
                (maxima + first + row).store(self._maximum(builder, data + (first + row) * self.length))

            def totals_of(row: Index) -> Value:
                return self._totals(builder, data + (first + row) * self.length, (maxima + first + row).load(), digits)

            (totals + first).store(fold_rows(builder, lanes, count, totals_of).pick(range(count)))

    def _maximum(self, builder: Builder, row: Pointer) -> Value:
        largest = builder.variable(Value.constant(limits(row.dtype)[0], row.dtype, self.width))
        for offset, width in vectors(builder, self.length, self.width):
            largest.assign(largest.value.maximum((row + offset).load(width)))
        return fold_lanes(builder, Value.maximum, largest.value)

    def _totals(self, builder: Builder, row: Pointer, maximum: Value, digits: Pointer) -> Value:
        instructions, dot, maximum = self.instructions, narrowest_dot(self.instructions), builder.bind(maximum)
        totals = [builder.variable(Value.constant(0, "int32", instructions.lanes)) for _ in range(_DIGITS)]
        for offset, repeated in counted_vectors(builder, self.length, self.width):
            distances = self.distances(builder, row + offset, maximum)
            for place, total in enumerate(totals):
                found = instructions.look_up(builder, distances, digits + place * _DISTANCES)
                found = builder.bind(found.view(dot.data_dtype) if instructions.byte_dot else found)
                for piece in np.arange(self.width).reshape(-1, instructions.lanes * dot.depth):
                    total.assign(add_counted(builder, instructions, total.value, found.pick(piece), piece >= repeated))
        return reduce(lambda high, low: (high << _DIGIT_BITS) + low, [total.value for total in reversed(totals)])


class _Probabilities(_Pass):
    """The definition rounds reciprocal * power to 31 bits, and then shifts it with ties up. Together:

    probability = (reciprocal * power + 2^30 + 2^(30 + shift)) >> (31 + shift)
    """

    def __init__(self, machine: Machine, shape: tuple[int, ...], dtype: str, reach: int) -> None:
        """From the distance `reach` on, every probability is 0."""
        super().__init__(machine, shape)
        self.dtype, self.reach = dtype, reach

    def infer(self, data: TensorType, *others: TensorType) -> TensorType:
        return TensorType(data.shape, self.dtype)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, maxima, reciprocals, shifts, powers = operands
        with builder.loop(self.rows, self.parallel) as row:
            table = self._table(builder, (reciprocals + row).load(), (shifts + row).load(), powers)
            maximum = builder.bind((maxima + row).load())
            for offset, _ in vectors(builder, self.length, self.width):
                distances = self.distances(builder, data + row * self.length + offset, maximum)
                (results[0] + row * self.length + offset).store(self.instructions.look_up(builder, distances, table))

    def _table(self, builder: Builder, reciprocal: Value, shift: Value, powers: Pointer) -> Pointer:
        lanes, half, zero = self.machine.lanes, self.machine.lanes // 2, limits(self.dtype)[0]
        factor = builder.bind(reciprocal.astype("int64").broadcast(half))
        addend = builder.bind(((Value.constant(2**30, "int64") << shift.astype("int64")) + 2**30).broadcast(half))
        remaining_shift = builder.bind((shift - 1).broadcast(lanes))

        def probabilities(first: int) -> Value:
            if first >= self.reach:
                return Value.constant(0, "int32", lanes)
            # The masks change nothing. They show that a product of 32-bit halves will do.
            pair = [(powers + start).load(half) & (2**32 - 1) for start in (first, first + half)]
            sums = [builder.bind(power * (factor & (2**32 - 1)) + addend).view("int32") for power in pair]
            return shuffle(sums, range(1, 2 * lanes, 2)) >> remaining_shift

        table = builder.stack("int8", _DISTANCES)
        for first in range(0, _DISTANCES, self.width):
            group = [probabilities(start) for start in range(first, first + self.width, lanes)]
            (table + first).store(self.instructions.narrow(builder, group, zero, self.dtype))
        return table
