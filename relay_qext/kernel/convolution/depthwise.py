"""Depthwise convolution, with a window of columns sliding through registers.

A dot instruction sums within a lane, so several rows of one column are interleaved into one vector of channels.
That vector serves every horizontal tap and, where their windows overlap, two rows of the output.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value
from relay_qext.graph import Array
from relay_qext.kernel.convolution.depthwise_blocks import Block
from relay_qext.kernel.convolution.filters import Filters, byte_parts
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.loops import count_tiles, tile_start, tiles
from relay_qext.kernel.restraints import define_restraints, hidden_zero

Column = list[list[Value]]  # for each group of rows, the block's vectors
Presence = tuple[bool, ...]  # of a column in each segment: whether it is data, and not padding


class SlidingDepthwise(FusibleKernel):
    kind = "depthwise"

    def __init__(self, filters: Filters, block: Block) -> None:
        window = block.band.window
        self.window, self.filters, self.epilogue, self.block = window, filters, filters.epilogue, block
        self.dtype, self.pitch, self.rows = filters.out_dtype, window.data_shape[3], block.band.rows
        self.shape = (window.data_shape[0], *window.positions, self.pitch)
        self.channels = block.members(self.pitch)
        self.multiply_adds = math.prod(self.shape[:3]) * filters.weights.size
        self.parallel = self.shape[0] * block.cost > filters.machine.parallel_instructions
        self.terms = [term for term, _ in self._weighted_terms()]

    @property
    def can_be_placed(self) -> bool:
        return super().can_be_placed and not self.block.takes_turns

    def apply(self, data: Array) -> Array:
        padding_row = np.full(data.shape[2:], self.filters.padding.number, data.dtype)
        weights = np.stack([weights[self.channels] for _, weights in self._weighted_terms()], 2)
        return self(data, weights, self.filters.table(self.channels.reshape(len(weights), -1)), padding_row)

    def _weighted_terms(self) -> Iterator[tuple[tuple[int, int, int], NDArray[Any]]]:
        """The band's terms, each with its [channel, row] weights. A term whose weights exceed bytes is repeated."""
        band = self.block.band
        for term, weights in zip(band.terms, band.pack(self.filters.weights).transpose(1, 0, 2), strict=True):
            for part in byte_parts(weights) if self.filters.are_split else [weights]:
                yield term, part

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        batch, *image_shape = self.window.data_shape
        out_height, out_width = self.window.positions
        bands = count_tiles(out_height, self.rows)
        with builder.loop(batch * bands, self.parallel) as band:
            image, number = divmod(band, bands)
            y = tile_start(builder, number, out_height, self.rows)
            data = operands[0] + image * math.prod(image_shape)
            first = (image * out_height + y) * (out_width * self.pitch)
            self.emit_band(builder, [data, *operands[1:]], results[0], y, first)

    def emit_band(self, builder: Builder, operands: Sequence[Pointer], result: Pointer, y: Index, first: Index) -> None:
        """`rows` rows of one image's output, from row `y` on. They begin at element `first` of the result."""
        data, weights, table, padding_row = operands[:4]
        window, filters, block = self.window, self.filters, self.block
        _, height, width, channels = window.data_shape
        builder.align_spills()
        if block.reloads_constants:
            define_restraints(builder)
        rows = {}
        for offset in chain.from_iterable(block.band.groups):
            row = y * window.strides[0] + offset - window.padding[0]
            rows[offset] = data + row * (width * channels)
            if row.bounds()[0] < 0 or row.bounds()[1] >= height:
                inside = (builder.value(row) >= 0) & (builder.value(row) < height)
                rows[offset] = builder.choose(inside, rows[offset], padding_row)
        block_weights = block.vectors * len(self.terms) * filters.instructions.lanes * filters.dot.depth
        with tiles(builder, channels, block.channels) as (number, channel):
            self._sweep(
                builder,
                {offset: pointer + channel for offset, pointer in rows.items()},
                weights + number * block_weights,
                table + number * (block.vectors * filters.epilogue.entry_bytes),
                self.output(operands, result),
                first + channel,
            )

    def _sweep(
        self, builder: Builder, rows: dict[int, Pointer], weights: Pointer, table: Pointer, output: Output, first: Index
    ) -> None:
        """One block of channels, from the left edge of each segment of a band to the right."""
        window, block, kept = self.window, self.block, self.block.kept_columns
        stride, channels = block.stride, window.data_shape[3]
        padding, dtype = builder.number_of(self.filters.padding), next(iter(rows.values())).dtype

        def read(x: Offset, presence: Presence) -> Column:
            if not any(presence):
                return [block.padding(padding, dtype)] * len(block.band.groups)
            offsets = [(x + start * window.strides[1] - window.padding[1]) * channels for start in block.segment_starts]
            pixels = {
                row: [pointer + offset if is_data else None for offset, is_data in zip(offsets, presence, strict=True)]
                for row, pointer in rows.items()
            }
            return [block.read(builder, [pixels[row] for row in group], padding) for group in block.band.groups]

        # The columns that one step shares with the next are carried in registers, and are not read again.
        carried = [[list(map(builder.variable, group)) for group in read(x, self._presence(x))] for x in range(kept)]
        for x, count, presences in self._steps(builder):
            columns = {
                offset: [[builder.bind(vector.value) for vector in group] for group in column]
                for offset, column in enumerate(carried)
            }

            def column_at(offset: int, x: Index = x, presences: Any = presences, known: Any = columns) -> Column:
                if offset not in known:
                    known[offset] = read(x * stride + offset, presences[offset - kept])
                column: Column = known[offset]
                return column

            self._step(builder, column_at, count, weights, table, output, first + x * (block.spacing * self.pitch))
            for offset, column in enumerate(carried):
                for vector, value in zip(chain(*column), chain(*column_at(count * stride + offset)), strict=True):
                    vector.assign(value)

    def _step(
        self,
        builder: Builder,
        column_at: Callable[[int], Column],
        count: int,
        weights: Pointer,
        table: Pointer,
        output: Output,
        first: Index,
    ) -> None:
        """`count` adjacent outputs in each row of the band."""
        window, block, lanes = self.window, self.block, self.filters.instructions.lanes
        width, outputs = lanes * self.filters.dot.depth, list(np.ndindex(self.rows, count))
        if block.reloads_constants:
            zero = hidden_zero(builder)
            weights, table = weights + zero, table + zero
        cells: dict[tuple[int, ...], list[Cell]] = {at: [] for at in outputs}
        for vector in range(block.vectors):
            entry = table + vector * self.epilogue.entry_bytes
            sums = dict.fromkeys(outputs, builder.bind(self.epilogue.start(entry)))
            for number, (tap, group, y) in enumerate(self.terms, vector * len(self.terms)):
                factors = builder.bind((weights + number * width).load(width))
                for x in range(count):
                    data = column_at(x * window.strides[1] + tap * window.dilation[1])[group][vector]
                    sums[y, x] = builder.bind(self.filters.accumulate(builder, sums[y, x], data, factors))
            segment, channel = divmod(vector * lanes, block.channels)
            for y, x in outputs:
                offset = first + (y * window.positions[1] + block.segment_starts[segment] + x) * self.pitch + channel
                cells[y, x].append(Cell(sums[y, x], entry, offset, min(block.spacing * window.data_shape[3], lanes)))
        output.store(builder, list(chain(*cells.values())), block.order)

    def _steps(self, builder: Builder) -> Iterator[tuple[Index, int, tuple[Presence, ...]]]:
        """Yields each step's first output column, its width, and the presence of its new data columns.

        Adjacent steps that are alike share a loop, so that no test for padding is left for run time.
        """
        block, stride = self.block, self.block.stride

        def pattern(x: int) -> tuple[int, tuple[Presence, ...]]:
            count = min(block.columns, block.segment_width - x)
            offsets = range(block.kept_columns, self.window.span(1, count))
            return count, tuple(self._presence(x * stride + offset) for offset in offsets)

        for (count, presences), members in groupby(range(0, block.segment_width, block.columns), pattern):
            starts = list(members)
            with builder.loop(len(starts)) as step:
                yield step * block.columns + starts[0], count, presences

    def _presence(self, padded_column: int) -> Presence:
        window = self.window
        columns = (padded_column + start * window.strides[1] - window.padding[1] for start in self.block.segment_starts)
        return tuple(0 <= column < window.data_shape[2] for column in columns)
