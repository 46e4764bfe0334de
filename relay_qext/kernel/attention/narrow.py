"""Attention for a few queries. Its time goes into reading the keys and values, so vectors run along their memory."""

from collections.abc import Callable, Sequence

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, accumulate, shuffle
from relay_qext.codegen.float_functions import falling_exp
from relay_qext.kernel.attention.base import COLUMN, LOWEST, ROW, AttentionKernel, floats, zeros
from relay_qext.kernel.loops import counted_vectors, fold_lanes, tiles, widest_vector, without_repeats

_MOST_QUERIES = 4  # that share one pass over the keys and values

Rows = Callable[[int], Pointer]  # the address of each query's row


class NarrowAttention(AttentionKernel):
    @property
    def rows(self) -> int:
        return widest_vector(self.query_count, _MOST_QUERIES)

    @property
    def stack_bytes(self) -> int:
        return 4 * (self.rows + 2) * self.key_count

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        attention, count = self.attention, self.key_count
        queries, keys, values, *masks = operands
        with (
            builder.loop(self.batch, self.parallel) as batch,
            tiles(builder, self.query_count, self.rows) as (_, first),
        ):
            weights = builder.stack("float32", self.rows * count)
            self._multiply(
                builder,
                lambda row: queries + attention.queries.offset(batch, first + row, 0),
                keys + attention.keys.offset(batch, 0, 0),
                (self.depth, count),
                (attention.keys.stride(COLUMN), attention.keys.stride(ROW)),
                lambda row: weights + row * count,
            )
            scores = builder.stack("float32", count)
            with builder.loop(self.rows) as row:
                rows = [
                    mask + view.offset(batch, first + row, 0) for mask, view in zip(masks, attention.masks, strict=True)
                ]
                self._weigh(builder, weights + row * count, rows, scores)
            self._multiply(
                builder,
                lambda row: weights + row * count,
                values + attention.values.offset(batch, 0, 0),
                (count, self.features),
                (attention.values.stride(ROW), attention.values.stride(COLUMN)),
                lambda row: results[0] + attention.outputs.offset(batch, first + row, 0),
            )

    def _weigh(self, builder: Builder, row: Pointer, masks: Sequence[Pointer], scratch: Pointer) -> None:
        """Turn one query's products into weights. No pass works in place, since its last vector may repeat elements."""
        count, lanes = self.key_count, widest_vector(self.key_count, self.machine.lanes)
        largest, total = builder.variable(floats(LOWEST, lanes)), builder.variable(floats(0, lanes))
        strides = [view.stride(COLUMN) for view in self.attention.masks]
        exponentials = builder.stack("float32", count)
        for key, _ in counted_vectors(builder, count, lanes):
            loaded = [
                (mask + key).load(lanes) if stride else mask.load().broadcast(lanes)
                for mask, stride in zip(masks, strides, strict=True)
            ]
            scores = builder.bind(self.attention.scores(builder, (row + key).load(lanes), loaded))
            (scratch + key).store(scores)
            largest.assign(accumulate("maximum", largest.value, scores))
        maximum = fold_lanes(builder, Value.maximum, largest.value).broadcast(lanes)
        for key, repeated in counted_vectors(builder, count, lanes):
            weight = builder.bind(falling_exp(builder, (scratch + key).load(lanes) - maximum, self.attention.beta))
            (exponentials + key).store(weight)
            total.assign(total.value + without_repeats(weight, repeated, floats(0, lanes)))
        inverse = builder.bind(floats(1, 1).combine("Div", fold_lanes(builder, Value.__add__, total.value)))
        for key, _ in counted_vectors(builder, count, lanes):
            (row + key).store((exponentials + key).load(lanes) * inverse.broadcast(lanes))

    def _multiply(
        self,
        builder: Builder,
        left: Rows,
        right: Pointer,
        shape: tuple[int, int],
        strides: tuple[int | None, int | None],
        target: Rows,
    ) -> None:
        """The rows by a matrix of this shape and these strides, along whichever of its axes is contiguous."""
        down, across = (stride or 0 for stride in strides)
        if across == 1 or shape[1] == 1:
            self._add_rows(builder, left, lambda step: right + step * down, shape, target)
        else:
            self._dot_columns(builder, left, lambda column: right + column * across, shape, target)

    def _add_rows(
        self, builder: Builder, left: Rows, row_at: Callable[[Offset], Pointer], shape: tuple[int, int], target: Rows
    ) -> None:
        depth, columns = shape
        lanes = widest_vector(columns, self.machine.lanes)
        vectors = min(columns // lanes, self.machine.instructions.registers // (2 * self.rows), 8)
        with tiles(builder, columns, vectors * lanes) as (_, first):
            sums = zeros(builder, self.rows, vectors, lanes)
            with builder.loop(depth) as step:
                self.add_outer_product(
                    builder, sums, [left(row) + step for row in range(self.rows)], row_at(step) + first
                )
            for row, totals in enumerate(sums):
                for vector, total in enumerate(totals):
                    (target(row) + first + vector * lanes).store(total.value)

    def _dot_columns(
        self, builder: Builder, left: Rows, column_at: Callable[[Index], Pointer], shape: tuple[int, int], target: Rows
    ) -> None:
        depth, columns = shape
        lanes, multiply_add = widest_vector(depth, self.machine.lanes), self.machine.instructions.multiply_add
        group = widest_vector(columns, min(self.machine.instructions.registers // (2 * self.rows), 8))
        with tiles(builder, columns, group) as (_, first):
            sums = zeros(builder, self.rows, group, lanes)
            for step, repeated in counted_vectors(builder, depth, lanes):

                def loaded(source: Pointer, step: Offset = step, repeated: int = repeated) -> Value:
                    return builder.bind(without_repeats((source + step).load(lanes), repeated, floats(0, lanes)))

                factors = [loaded(left(row)) for row in range(self.rows)]
                for column in range(group):
                    vector = loaded(column_at(first + column))
                    for totals, factor in zip(sums, factors, strict=True):
                        totals[column].assign(multiply_add(factor, vector, totals[column].value))
            folded = _fold_each(builder, [total.value for totals in sums for total in totals])
            for row in range(self.rows):
                (target(row) + first).store(shuffle(folded, range(row * group, (row + 1) * group)))


def _fold_each(builder: Builder, vectors: list[Value]) -> list[Value]:
    """The sum of each vector's lanes, in order, as a few vectors. Their number is a power of two.

    Each round adds the two halves of every partial sum, and so packs two vectors into one.
    """
    size = vectors[0].lanes  # of one partial sum
    while size > 1:
        pairs = [vectors[first : first + 2] for first in range(0, len(vectors), 2)]
        size //= 2
        lower = [lane for lane in range(len(pairs[0]) * vectors[0].lanes) if not lane & size]
        vectors = [
            builder.bind(shuffle(pair, lower) + shuffle(pair, [lane + size for lane in lower])) for pair in pairs
        ]
    return vectors
