"""Float reductions along rows. LLVM may not reorder a float sum, so it would leave the plain loop scalar."""

from collections.abc import Sequence
from functools import partial

from relay_qext.codegen import Builder, Kernel, Part, Pointer, Value, accumulate
from relay_qext.graph import TensorType, identity
from relay_qext.kernel.loops import fold_lanes, tiles
from relay_qext.kernel.machine import Machine

_ACCUMULATORS = 4  # independent totals, enough to hide an addition's latency
_INTERLEAVED_ROWS = 8  # likewise, where each row has one total


class RowFold(Kernel):
    """[rows, length] to [rows], for a length of one vector or more."""

    tuned = True

    def __init__(self, machine: Machine, function: str, rows: int, length: int) -> None:
        self.machine, self.function, self.rows, self.length = machine, function, rows, length
        self.name = f"row reduction {machine.name}"

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((self.rows,), data.dtype)

    def part(self, count: int) -> Part | None:
        if self.rows % count:
            return None
        return RowFold(self.machine, self.function, self.rows // count, self.length), [True]

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        combine, lanes, dtype = partial(accumulate, self.function), self.machine.lanes, operands[0].dtype
        vectors, rest = divmod(self.length, lanes)
        count = min(_ACCUMULATORS, vectors)
        neutral = Value.constant(identity(self.function, dtype), dtype, lanes)
        with builder.loop(self.rows, self.rows * vectors > self.machine.parallel_instructions) as row:
            source = operands[0] + row * self.length
            totals = [builder.variable(neutral) for _ in range(count)]
            with builder.loop(vectors // count) as step:
                for number, total in enumerate(totals):
                    total.assign(combine(total.value, (source + (step * count + number) * lanes).load(lanes)))
            terms = [total.value for total in totals]
            terms += [(source + number * lanes).load(lanes) for number in range(vectors // count * count, vectors)]
            if rest:  # the row's last vector, without the elements that are counted already
                is_new = Value.vector(range(lanes), "int32") >= lanes - rest
                terms.append(is_new.select((source + (self.length - lanes)).load(lanes), neutral))
            folded = builder.bind(terms[0])
            for term in terms[1:]:
                folded = builder.bind(combine(folded, term))
            (results[0] + row).store(fold_lanes(builder, combine, folded))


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
