"""Attention for many queries, which lie in the lanes of a few vectors.

Keys and values are then read one element at a time, so any layout of them serves, and the softmax needs no sums
across lanes. The keys come in blocks. Each block is weighed against the largest score so far, m, and what has been
summed is rescaled when m rises:

    weights = exp(scores - m),   total = total * exp(m_old - m) + Σ weights,   sums likewise with weights * values
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, Variable, accumulate, join
from relay_qext.codegen.float_functions import falling_exp
from relay_qext.codegen.views import View
from relay_qext.kernel.attention.base import (
    COLUMN,
    HIDDEN_SCORE,
    LOWEST,
    ROW,
    Attention,
    AttentionKernel,
    floats,
    has_queries_in_lanes,
    zeros,
)
from relay_qext.kernel.loops import count_tiles, fill, fold_lanes, tile_start, tiles, widest_vector
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.movement.transposition import transposed

_MOST_ROWS = 12  # of a tile
_BLOCK_KEYS = 128

Address = Callable[[Offset, Offset], Pointer]  # of an element, by its row and column
Loader = Callable[[Index, int], Value]  # of a mask's vector, by the key within the block and the vector's number


def widest_tile(machine: Machine) -> int:
    """The most queries that share one pass over the keys and values."""
    return machine.instructions.registers // 8 * machine.lanes


@dataclass(frozen=True)
class _Block:
    """The keys from `first` on. `count` differs by one between blocks."""

    first: Index
    count: Index

    def tile_start(self, builder: Builder, number: Index, size: int) -> Index:
        if not self.count.terms:
            return tile_start(builder, number, self.count.constant, size)
        start = builder.value(number * size).minimum(builder.value(self.count - size))
        return builder.index(start, self.count.bounds()[1] - size + 1)


class WideAttention(AttentionKernel):
    """All scratch is transposed: a row of it holds one element for each query of the tile."""

    def __init__(self, machine: Machine, attention: Attention) -> None:
        super().__init__(machine, attention)
        self.lanes, registers = machine.lanes, machine.instructions.registers
        counts = range(1, min(widest_tile(machine), self.query_count) // self.lanes + 1)
        # Fewer vectors need more loads for each product.
        self.vectors = min(counts, key=lambda count: count_tiles(self.query_count, count * self.lanes) * (count + 0.5))
        self.width = self.vectors * self.lanes
        self.rows = min((registers - self.vectors - 2) // self.vectors, _MOST_ROWS)
        self.blocks = count_tiles(self.key_count, _BLOCK_KEYS)
        self.block_keys = count_tiles(self.key_count, self.blocks)  # the most

    @property
    def stack_bytes(self) -> int:
        return 4 * self.width * (self.depth + self.features + self.block_keys * (1 + len(self.attention.masks)))

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        attention, width, per_batch = self.attention, self.width, count_tiles(self.query_count, self.width)
        queries, keys, values, *masks = operands
        with builder.loop(self.batch * per_batch, self.parallel) as job:
            batch, number = divmod(job, per_batch)
            first = tile_start(builder, number, self.query_count, width)
            staged, sums, weights = (
                builder.stack("float32", rows * width) for rows in (self.depth, self.features, self.block_keys)
            )
            every = _Block(Index(), Index(self.depth))
            self._stage(
                builder, lambda row, x: queries + attention.queries.offset(batch, first + row, x), every, staged
            )
            fill(builder, sums, self.features * width, 0, self.lanes)
            largest, totals = (
                [builder.variable(floats(start, self.lanes)) for _ in range(self.vectors)] for start in (LOWEST, 0)
            )
            with builder.loop(self.blocks) as number:
                block = self._block(builder, number)
                loaders = self._masks(builder, block, masks, batch, first)
                with self._unless_hidden(builder, block, loaders, largest):
                    before = [builder.bind(maximum.value) for maximum in largest]
                    key = keys + attention.keys.offset(batch, block.first, 0)
                    self._score(builder, block, key, staged, loaders, largest, weights)
                    value = values + attention.values.offset(batch, block.first, 0)
                    next_key = key + block.count * (attention.keys.stride(ROW) or 0)
                    upcoming = (value, attention.values), (next_key, attention.keys)
                    factors = self._weigh(builder, block, weights, before, largest, totals, upcoming)
                    self._multiply_values(builder, block, value, weights, factors, sums)
            self._store(
                builder, sums, totals, lambda row, x: results[0] + attention.outputs.offset(batch, first + row, x)
            )

    def _block(self, builder: Builder, number: Index) -> _Block:
        least, longer = divmod(self.key_count, self.blocks)  # the first blocks have one key more
        if not longer:
            return _Block(number * least, Index(least))
        before = builder.index(builder.value(number).minimum(longer), longer + 1)
        return _Block(
            number * least + before, builder.index((builder.value(number) < longer).astype("int32"), 2) + least
        )

    def _stage(self, builder: Builder, source: Address, columns: _Block, target: Pointer) -> None:
        """Transpose these columns of the tile's rows, in squares."""
        least, most = columns.count.bounds()
        side = widest_vector(least, min(self.lanes, 8))
        with builder.loop(self.width // side) as group, builder.loop(count_tiles(most, side)) as number:
            start = columns.tile_start(builder, number, side)
            square = [source(group * side + row, columns.first + start).load(side) for row in range(side)]
            for column, vector in enumerate(transposed(builder, square)):
                (target + (start + column) * self.width + group * side).store(vector)

    def _masks(
        self, builder: Builder, block: _Block, masks: Sequence[Pointer], batch: Index, first: Index
    ) -> list[Loader]:
        """A mask that differs between queries is staged, unless it lies transposed already."""

        def loader(number: int) -> Loader:
            mask, view = masks[number], self.attention.masks[number]
            if view.stride(ROW) == 0:
                return lambda key, _: (mask + view.offset(batch, 0, block.first + key)).load().broadcast(self.lanes)
            if has_queries_in_lanes(view, self.lanes):
                return lambda key, vector: (
                    mask + view.offset(batch, first + vector * self.lanes, block.first + key)
                ).load(self.lanes)
            staged = builder.stack("float32", self.block_keys * self.width)
            self._stage(builder, lambda row, key: mask + view.offset(batch, first + row, key), block, staged)
            return lambda key, vector: (staged + key * self.width + vector * self.lanes).load(self.lanes)

        return [loader(number) for number in range(len(masks))]

    @contextmanager
    def _unless_hidden(
        self, builder: Builder, block: _Block, masks: Sequence[Loader], largest: Sequence[Variable]
    ) -> Iterator[None]:
        """Skip a block that the masks hide, once each query has seen a key. Its weights would all be 0."""
        if not self.attention.can_hide or self.blocks == 1:
            yield
            return
        seen = builder.bind(reduce(Value.minimum, (maximum.value for maximum in largest)))
        least_seen = fold_lanes(builder, Value.minimum, seen)

        def ceiling(key: Index) -> Value:
            loaded = ([mask(key, number) for mask in masks] for number in range(self.vectors))
            return reduce(Value.maximum, [self.attention.ceilings(builder, elements) for elements in loaded])

        highest = builder.variable(accumulate("maximum", floats(LOWEST, self.lanes), ceiling(Index())))

        def is_needed() -> Value:
            return (fold_lanes(builder, Value.maximum, highest.value) > HIDDEN_SCORE) | (least_seen <= HIDDEN_SCORE)

        with builder.when(~is_needed()), builder.loop(block.count) as key:  # mostly the first key settles it
            highest.assign(accumulate("maximum", highest.value, ceiling(key)))
        with builder.when(is_needed()):
            yield

    def _score(
        self,
        builder: Builder,
        block: _Block,
        keys: Pointer,
        queries: Pointer,
        masks: Sequence[Loader],
        largest: Sequence[Variable],
        target: Pointer,
    ) -> None:
        """Store the block's scores, and raise the largest."""
        least, most = block.count.bounds()
        rows = min(range(1, min(self.rows, least) + 1), key=lambda rows: count_tiles(most, rows) * (rows + 1))
        down, across = (self.attention.keys.stride(axis) or 0 for axis in (ROW, COLUMN))
        with builder.loop(count_tiles(most, rows)) as number:
            first = block.tile_start(builder, number, rows)
            sums = zeros(builder, rows, self.vectors, self.lanes)
            with builder.loop(self.depth) as step:
                scalars = [keys + (first + row) * down + step * across for row in range(rows)]
                self.add_outer_product(builder, sums, scalars, queries + step * self.width)
            for row, vector in np.ndindex(rows, self.vectors):
                loaded = [mask(first + row, vector) for mask in masks]
                scores = self.attention.scores(builder, sums[row][vector].value, loaded)
                (target + (first + row) * self.width + vector * self.lanes).store(scores)
                largest[vector].assign(accumulate("maximum", largest[vector].value, scores))

    def _weigh(
        self,
        builder: Builder,
        block: _Block,
        weights: Pointer,
        before: Sequence[Value],
        largest: Sequence[Variable],
        totals: Sequence[Variable],
        upcoming: Sequence[tuple[Pointer, View]],
    ) -> list[Value]:
        """Turn the block's scores into weights. Returns the factors by which earlier sums are to be rescaled.

        This leaves the load ports idle, so it also fetches the `upcoming` blocks of values and keys.
        """
        lanes, beta = self.lanes, self.attention.beta
        factors = [
            builder.bind(falling_exp(builder, old - new.value, beta)) for old, new in zip(before, largest, strict=True)
        ]
        for total, factor in zip(totals, factors, strict=True):
            total.assign(total.value * factor)
        with builder.loop(block.count) as key:  # as one wide vector, so that its parts do not wait in a row
            place, highest = weights + key * self.width, join([maximum.value for maximum in largest])
            row = builder.bind(falling_exp(builder, place.load(self.width) - highest, beta))
            place.store(row)
            for first, view in upcoming:
                self._prefetch(first, view, key)
            for vector, total in enumerate(totals):
                total.assign(total.value + row.pick(range(vector * lanes, (vector + 1) * lanes)))
        return factors

    def _prefetch(self, first: Pointer, view: View, key: Index) -> None:
        """One key's share of a block's cache lines. In a transposed block, a line holds a column of several keys."""
        line = self.machine.cache_line_bytes // 4
        down, across = (view.stride(axis) or 0 for axis in (ROW, COLUMN))
        group, member = divmod(key, line)
        for column in range(0, view.shape[COLUMN], line):
            place = key * down if across == 1 else group * (line * down) + member * across
            (first + place + column * across).prefetch()

    def _multiply_values(
        self,
        builder: Builder,
        block: _Block,
        values: Pointer,
        weights: Pointer,
        factors: Sequence[Value],
        sums: Pointer,
    ) -> None:
        down, across = (self.attention.values.stride(axis) or 0 for axis in (ROW, COLUMN))

        def add(first: Offset, rows: int) -> None:
            target = sums + first * self.width
            tile = [
                [
                    builder.variable((target + row * self.width + vector * self.lanes).load(self.lanes) * factor)
                    for vector, factor in enumerate(factors)
                ]
                for row in range(rows)
            ]
            with builder.loop(block.count) as key:
                scalars = [values + key * down + (first + row) * across for row in range(rows)]
                self.add_outer_product(builder, tile, scalars, weights + key * self.width)
            for row, vector in np.ndindex(rows, self.vectors):
                (target + row * self.width + vector * self.lanes).store(tile[row][vector].value)

        whole, rest = divmod(self.features, self.rows)
        if whole:
            with builder.loop(whole) as number:
                add(number * self.rows, self.rows)
        if rest:
            add(whole * self.rows, rest)

    def _store(self, builder: Builder, sums: Pointer, totals: Sequence[Variable], target: Address) -> None:
        """Divide by the totals, and transpose back."""
        inverses = builder.stack("float32", self.width)
        for vector, total in enumerate(totals):
            (inverses + vector * self.lanes).store(floats(1, self.lanes).combine("Div", total.value))
        side = widest_vector(self.features, min(self.lanes, 8))
        with builder.loop(self.width // side) as group, tiles(builder, self.features, side) as (_, start):
            inverse = builder.bind((inverses + group * side).load(side))
            square = [(sums + (start + row) * self.width + group * side).load(side) * inverse for row in range(side)]
            for row, outputs in enumerate(transposed(builder, square)):
                target(group * side + row, start).store(outputs)
