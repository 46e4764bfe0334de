"""Attention for a few queries. Its time goes into reading the keys and values, so vectors run along their memory."""

from collections.abc import Callable, Sequence

from relay_qext.codegen import Builder, Offset, Pointer, Value, accumulate, shuffle
from relay_qext.codegen.float_functions import falling_exp
from relay_qext.kernel.attention.base import COLUMN, HIDDEN_SCORE, LOWEST, ROW, AttentionKernel, floats, zeros
from relay_qext.kernel.loops import count_tiles, counted_vectors, fold_lanes, tile_start, widest_vector, without_repeats

_KEY_UNIT = 64  # hidden keys are dropped in multiples of this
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
        attention, pitch = self.attention, self.key_count
        queries, keys, values, *masks = operands
        per_batch = count_tiles(self.query_count, self.rows)
        with builder.loop(self.batch * per_batch, self.parallel) as job:
            batch, number = divmod(job, per_batch)
            first = tile_start(builder, number, self.query_count, self.rows)
            weights = builder.stack("float32", self.rows * pitch)

            def masks_of(row: Offset) -> list[Pointer]:
                return [
                    mask + view.offset(batch, first + row, 0) for mask, view in zip(masks, attention.masks, strict=True)
                ]

            count = self._visible_keys(builder, masks_of)
            self._multiply(
                builder,
                lambda row: queries + attention.queries.offset(batch, first + row, 0),
                keys + attention.keys.offset(batch, 0, 0),
                (self.depth, count),
                (attention.keys.stride(COLUMN), attention.keys.stride(ROW)),
                lambda row: weights + row * pitch,
            )
            with builder.loop(self.rows) as row:
                self._weigh(builder, weights + row * pitch, masks_of(row), count)
            self._multiply(
                builder,
                lambda row: weights + row * pitch,
                values + attention.values.offset(batch, 0, 0),
                (count, self.features),
                (attention.values.stride(ROW), attention.values.stride(COLUMN)),
                lambda row: results[0] + attention.outputs.offset(batch, first + row, 0),
            )

    def _visible_keys(self, builder: Builder, masks_of: Callable[[Offset], list[Pointer]]) -> Offset:
        """How many keys count, given that a decoder's masks hide the part of its cache that is not filled yet.

        A query from which all are hidden weighs them all alike, and so needs them all.
        """
        units, rest = divmod(self.key_count, _KEY_UNIT)
        if not self.attention.can_hide or rest or units == 1:
            return self.key_count
        lanes, most = self.machine.lanes, builder.variable(Value.constant(0, "int32"))
        with builder.loop(self.rows if any(view.stride(ROW) != 0 for view in self.attention.masks) else 1) as row:
            last = builder.variable(Value.constant(0, "int32", lanes))  # by lane, the units up to its last visible key
            with builder.loop(units) as unit, builder.loop(_KEY_UNIT // lanes) as vector:
                loaded = self._load_masks(masks_of(row), unit * _KEY_UNIT + vector * lanes, lanes)
                is_hidden = self.attention.ceilings(builder, loaded) <= HIDDEN_SCORE
                last.assign(is_hidden.select(last.value, builder.value(unit + 1).broadcast(lanes)))
            needed = fold_lanes(builder, Value.maximum, last.value)
            most.assign(most.value.maximum(needed.equals(0).select(needed.like(units), needed)))
        return builder.index(most.value, units + 1) * _KEY_UNIT

    def _load_masks(self, rows: Sequence[Pointer], key: Offset, lanes: int) -> list[Value]:
        return [
            (row + key).load(lanes) if view.stride(COLUMN) else row.load().broadcast(lanes)
            for row, view in zip(rows, self.attention.masks, strict=True)
        ]

    def _weigh(self, builder: Builder, row: Pointer, masks: Sequence[Pointer], count: Offset) -> None:
        """Turn one query's products into weights. No pass works in place, since its last vector may repeat elements."""
        lanes = widest_vector(self.key_count, self.machine.lanes)
        largest, total = builder.variable(floats(LOWEST, lanes)), builder.variable(floats(0, lanes))
        scratch, exponentials = (builder.stack("float32", self.key_count) for _ in range(2))
        for key, _ in counted_vectors(builder, count, lanes):
            loaded = self._load_masks(masks, key, lanes)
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
        shape: tuple[Offset, Offset],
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
        self,
        builder: Builder,
        left: Rows,
        row_at: Callable[[Offset], Pointer],
        shape: tuple[Offset, Offset],
        target: Rows,
    ) -> None:
        depth, columns = shape
        lanes = widest_vector(_least(columns), self.machine.lanes)
        vectors = min(_least(columns) // lanes, self.machine.instructions.registers // (2 * self.rows), 8)
        for first, _ in counted_vectors(builder, columns, vectors * lanes):
            sums = zeros(builder, self.rows, vectors, lanes)
            with builder.loop(depth) as step:
                self.add_outer_product(
                    builder, sums, [left(row) + step for row in range(self.rows)], row_at(step) + first
                )
            for row, totals in enumerate(sums):
                for vector, total in enumerate(totals):
                    (target(row) + first + vector * lanes).store(total.value)

    def _dot_columns(
        self,
        builder: Builder,
        left: Rows,
        column_at: Callable[[Offset], Pointer],
        shape: tuple[Offset, Offset],
        target: Rows,
    ) -> None:
        depth, columns = shape
        lanes, multiply_add = widest_vector(_least(depth), self.machine.lanes), self.machine.instructions.multiply_add
        group = widest_vector(_least(columns), min(self.machine.instructions.registers // (2 * self.rows), 8))
        for first, _ in counted_vectors(builder, columns, group):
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


def _least(extent: Offset) -> int:
    """The most that a tile may take of an extent. One that is known only at run time is a multiple of the unit."""
    return extent if isinstance(extent, int) else _KEY_UNIT
