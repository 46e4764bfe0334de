"""Depthwise convolution, with a window of columns sliding through registers.

A dot instruction sums within a lane, so several rows of one column are interleaved into one vector of channels.
That vector serves every horizontal tap and, where their windows overlap, two rows of the output.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, splat
from relay_qext.graph import Array
from relay_qext.kernel.convolution.band import Band
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.isa import conversion_offset
from relay_qext.kernel.loops import count_tiles, load_partly, tile_members, tile_start, tiles
from relay_qext.kernel.window import Window

_CELLS = 4  # output vectors in a step: four vectors of sums narrow into one of bytes
_EPILOGUE_INSTRUCTIONS = 4  # for each output vector, roughly

Column = list[Value]  # one vector for each group of rows


class SlidingDepthwise(FusibleKernel):
    kind = "depthwise"

    def __init__(self, window: Window, filters: Filters) -> None:
        self.window, self.filters, self.epilogue = window, filters, filters.epilogue
        self.dtype, self.pitch = filters.out_dtype, window.data_shape[3]
        self.shape = (window.data_shape[0], *window.positions, self.pitch)
        self.channels = tile_members(self.pitch, filters.instructions.lanes)
        self.multiply_adds = window.data_shape[0] * int(np.prod(window.positions)) * filters.weights.size
        heights = (1, 2) if window.positions[0] > 1 else (1,)
        self.rows = min(heights, key=self._instructions_per_output)
        self.columns = min(_CELLS // self.rows, window.positions[1])
        self.band = Band(window, self.rows, filters.dot.depth, filters.dot.in_order)
        self.window_vectors = len(self.band.groups) * max(window.span(1, self.columns), window.size[1] * self.rows)
        outputs = self.multiply_adds / filters.weights[0].size / filters.instructions.lanes
        self.parallel = outputs * self._instructions_per_output(self.rows) > filters.machine.parallel_instructions

    def apply(self, data: Array) -> Array:
        padding_row = np.full(data.shape[2:], self.filters.padding.number, data.dtype)
        weights = self.band.pack(self.filters.weights)[self.channels].transpose(0, 2, 1, 3)
        return self(data, np.ascontiguousarray(weights), self.filters.table(self.channels), padding_row)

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
        window, filters, lanes = self.window, self.filters, self.filters.instructions.lanes
        _, height, width, channels = window.data_shape
        rows = {}
        for offset in chain.from_iterable(self.band.groups):
            row = y * window.strides[0] + offset - window.padding[0]
            rows[offset] = data + row * (width * channels)
            if row.bounds()[0] < 0 or row.bounds()[1] >= height:
                inside = (builder.value(row) >= 0) & (builder.value(row) < height)
                rows[offset] = builder.choose(inside, rows[offset], padding_row)
        with tiles(builder, channels, lanes) as (block, channel):
            self._sweep(
                builder,
                {offset: pointer + channel for offset, pointer in rows.items()},
                weights + block * (len(self.band.terms) * lanes * filters.dot.depth),
                table + block * filters.epilogue.entry_bytes,
                self.output(operands, result),
                first + channel,
            )

    def _sweep(
        self, builder: Builder, rows: dict[int, Pointer], weights: Pointer, table: Pointer, output: Output, first: Index
    ) -> None:
        """One vector of channels, from the left edge of a band to the right."""
        window, filters = self.window, self.filters
        instructions, dot, channels = filters.instructions, filters.dot, window.data_shape[3]
        stride, left = window.strides[1], window.padding[1]
        padding = builder.number_of(filters.padding) + conversion_offset(
            next(iter(rows.values())).dtype, dot.data_dtype
        )

        def read(x: Offset, is_data: bool) -> Column:
            if not is_data:
                return [splat(padding, dot.data_dtype, instructions.lanes * dot.depth)] * len(self.band.groups)
            loads = [[rows[row] + (x - left) * channels for row in group] for group in self.band.groups]
            parts = [[load_partly(builder, row, channels, instructions.lanes) for row in group] for group in loads]
            return [builder.bind(instructions.interleave(builder, group, dot)) for group in parts]

        # The columns that one step shares with the next are carried in registers, and are not read again.
        kept = max(0, window.span(1, 1) - stride)
        carried = [[builder.variable(vector) for vector in read(x, self._is_data(x))] for x in range(kept)]
        for x, count, are_data in self._steps(builder, kept):
            columns = {
                offset: [builder.bind(vector.value) for vector in column] for offset, column in enumerate(carried)
            }

            def column_at(offset: int, x: Index = x, are_data: Any = are_data, known: Any = columns) -> Column:
                if offset not in known:
                    known[offset] = read(x * stride + offset, are_data[offset - kept])
                column: Column = known[offset]
                return column

            self._step(builder, column_at, count, weights, table, output, first + x * self.pitch)
            for offset, column in enumerate(carried):
                for vector, value in zip(column, column_at(count * stride + offset), strict=True):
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
        window, instructions, epilogue = self.window, self.filters.instructions, self.filters.epilogue
        width, channels = instructions.lanes * self.filters.dot.depth, window.data_shape[3]
        sums = dict.fromkeys(np.ndindex(self.rows, count), builder.bind(epilogue.start(table)))
        for number, (tap, group, y) in enumerate(self.band.terms):
            factors = builder.bind((weights + number * width).load(width))
            for x in range(count):
                vector = column_at(x * window.strides[1] + tap * window.dilation[1])[group]
                sums[y, x] = builder.bind(self.filters.accumulate(builder, sums[y, x], vector, factors))
        targets = {(y, x): first + (y * window.positions[1] + x) * self.pitch for y, x in sums}
        output.store(builder, [Cell(sums[at], table, targets[at], min(channels, instructions.lanes)) for at in sums])

    def _steps(self, builder: Builder, kept: int) -> Iterator[tuple[Index, int, tuple[bool, ...]]]:
        """Yields each step's first output column, its width, and which of its new data columns are not padding.

        Adjacent steps that are alike share a loop, so that no test for padding is left for run time.
        """
        out_width, stride = self.window.positions[1], self.window.strides[1]

        def pattern(x: int) -> tuple[int, tuple[bool, ...]]:
            count = min(self.columns, out_width - x)
            return count, tuple(
                self._is_data(x * stride + offset) for offset in range(kept, self.window.span(1, count))
            )

        for (count, are_data), members in groupby(range(0, out_width, self.columns), pattern):
            starts = list(members)
            with builder.loop(len(starts)) as step:
                yield step * self.columns + starts[0], count, are_data

    def _is_data(self, padded_column: int) -> bool:
        return 0 <= padded_column - self.window.padding[1] < self.window.data_shape[2]

    def _instructions_per_output(self, rows: int) -> float:
        band, height = Band(self.window, rows, self.filters.dot.depth), self.window.positions[0]
        # Each new column costs a load for each row, and about one instruction for each group to interleave them.
        loads = sum(len(group) + 1 for group in band.groups) * self.window.strides[1]
        dots = len(band.terms) * self.filters.dot.instructions
        return (dots + loads + _EPILOGUE_INSTRUCTIONS * rows) * count_tiles(height, rows) / height
