"""Depthwise convolution by `dp4a`. As on a CPU, four rows of one column and channel are gathered into one word."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_qext.backend.cuda.builder import CudaBuilder, external
from relay_qext.backend.cuda.kernels.finishing import GridFusibleKernel, Limit, Runs, inside
from relay_qext.backend.cuda.kernels.tiling import OUTPUT_INSTRUCTIONS
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.codegen import Index, Pointer, Value
from relay_qext.codegen.views import Position
from relay_qext.graph import Array
from relay_qext.kernel.convolution.band import Band
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.loops import count_tiles
from relay_qext.kernel.window import Window

WORD = 4  # bytes
_THREAD_INSTRUCTIONS = 60  # for a thread to find its position
_TOLERATED_EXCESS = 2  # a kernel may need this many times the budget of registers before it is refused


class GridDepthwise(GridFusibleKernel):
    """A thread computes a run of channels, for `columns` adjacent pixels in each row of a band."""

    def __init__(self, window: Window, filters: Filters) -> None:
        super().__init__("depthwise", window, filters)
        self.channels = np.arange(self.pitch)
        fits_bytes = filters.weights.min() >= -128 and filters.weights.max() <= 127
        self.weight_dtype = "int8" if fits_bytes else "int16"
        shapes = itertools.product((1, 2), (1, 2, 4, 7, 8), (4, 8) if self.pitch % 8 == 0 else (4,))
        rows, self.columns, self.run = min(shapes, key=lambda shape: self._cost(*shape))
        self.band = Band(window, rows, WORD)

    @property
    def fits_registers(self) -> bool:
        return self._registers(self.band, self.columns, self.run) <= _TOLERATED_EXCESS * MACHINE.operand_registers

    def apply(self, data: Array) -> Array:
        weights = self.band.pack(self.filters.weights.astype(self.weight_dtype)).transpose(1, 0, 2)
        return self(data, np.ascontiguousarray(weights), self.filters.table(self.channels))

    def emit_thread(self, builder: CudaBuilder, operands: Sequence[Pointer], result: Pointer) -> None:
        data, weights, table = operands[:3]
        window, band, run = self.window, self.band, self.run
        batch, height, width, _ = self.shape
        span = window.span(1, self.columns)
        dot = f"dot_{data.dtype}_{weights.dtype}"
        tiles = count_tiles(height, band.rows), count_tiles(width, self.columns), self.pitch // run
        with builder.work_items((batch, *tiles)) as (image, down, across, block):
            top, left, channel = down * band.rows, across * self.columns, block * run
            entries = self.entries(builder, table, channel)
            factors = builder.registers(weights.dtype, len(band.terms) * run * WORD)
            with builder.unrolled(len(band.terms)) as (term,):
                builder.read(factors + term * (run * WORD), weights + (term * self.pitch + channel) * WORD, run * WORD)
            builder.await_operands()
            words = self._interleaved(builder, data + channel, image, top, left)

            def pixel_at(y: int, position: Position) -> tuple[Index, list[Limit]]:
                row, column = top + y, left + position[0]
                return (image * height + row) * width + column, [(row, height), (column, width)]

            def sum_at(y: int, position: Position, index: Index) -> Value:
                total = self.epilogue.start(entries + index * self.epilogue.entry_bytes)
                for term, (tap, group, row) in enumerate(band.terms):
                    column = position[0] * window.strides[1] + tap * window.dilation[1]
                    word = (words + (column + group * span) * run + index).load()
                    if row == y:
                        total = external(dot, "int32", total, word, factors + (index + term * run) * WORD)
                return total

            for y in range(band.rows):
                runs = Runs((self.columns,), channel, partial(pixel_at, y), partial(sum_at, y))
                self.finish(builder, operands, result, entries, runs)

    def _interleaved(self, builder: CudaBuilder, data: Pointer, image: Index, top: Index, left: Index) -> Pointer:
        """The thread's data in registers, as [group of rows, column, channel]. Each word holds a group's rows."""
        window, run = self.window, self.run
        _, height, width, _ = window.data_shape
        span = window.span(1, self.columns)
        words = builder.registers("uint32", len(self.band.groups) * span * run)
        for number, group in enumerate(self.band.groups):
            with builder.unrolled(span) as (column,):
                x = left * window.strides[1] + column - window.padding[1]
                rows = []
                for offset in group:
                    y = top * window.strides[0] + offset - window.padding[0]
                    row = builder.registers(data.dtype, run)
                    builder.fill(row, int(self.filters.padding.number), run)
                    source = data + ((image * height + y) * width + x) * self.pitch
                    builder.read(row, source, run, inside(builder, (y, height), (x, width)))
                    rows.append(row.view("uint32"))
                rows += rows[-1:] * (WORD - len(rows))  # their weights are zero
                with builder.unrolled(run // WORD) as (part,):
                    target = words + (column + number * span) * run + part * WORD
                    builder.call("transpose_bytes", target, *((row + part).load() for row in rows))
        return words

    def _registers(self, band: Band, columns: int, run: int) -> int:
        weights = len(band.terms) * np.dtype(self.weight_dtype).itemsize
        return run * (len(band.groups) * self.window.span(1, columns) + weights + self.epilogue.entry_bytes // WORD)

    def _cost(self, rows: int, columns: int, run: int) -> tuple[int, float]:
        """Shapes are ranked by the registers they need beyond the budget, and then by their instructions.

        With too few threads to fill the GPU, the idle ones are counted as if they worked.
        """
        band = Band(self.window, rows, WORD)
        batch, height, width, channels = self.shape
        threads = math.prod((batch, count_tiles(height, rows), count_tiles(width, columns), channels // run))
        loads = sum(map(len, band.groups)) * self.window.span(1, columns)
        dots = len(band.terms) * np.dtype(self.weight_dtype).itemsize
        reading = loads * (4 + run / 2)  # the address and its test, and the interleaving of each word
        parameters = run * (dots + 4)  # loading each channel's weights and its entry in the table
        computing = columns * run * (dots + OUTPUT_INSTRUCTIONS * rows)
        instructions = _THREAD_INSTRUCTIONS + reading + parameters + computing
        registers = max(self._registers(band, columns, run), MACHINE.operand_registers)
        return registers, instructions * max(threads, MACHINE.busy_threads)
