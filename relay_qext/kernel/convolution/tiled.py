"""Convolution and dense layers, as a matrix product over a staged strip of the data.

A strip of rows is padded and converted once, onto the stack. A tile of pixels by vectors of output channels then
accumulates in registers: each step broadcasts one lane's worth of data per pixel against packed weights.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Self

import numpy as np

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, size_of
from relay_qext.graph import Array, is_constant, take
from relay_qext.kernel.convolution.accumulation import Accumulators, with_shares
from relay_qext.kernel.convolution.crossing import accumulators, crossed_weights
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.convolution.staging import Strip
from relay_qext.kernel.convolution.tiling import ISSUED_PER_CYCLE, choose_strip, choose_tile
from relay_qext.kernel.convolution.window_sums import window_sum
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.lookahead import Fetch, Lookahead
from relay_qext.kernel.loops import count_tiles, tile_members, tile_start, tiles
from relay_qext.kernel.window import Window


class TiledConvolution(FusibleKernel):
    """A panel is the output channels of one tile, and a step is one dot instruction for each of a tile's sums.

    With `weight_sets`, each image of the batch has its own filters, which makes this a batched matrix product.
    With `shares`, one panel holds all channels; see `Accumulators`.
    With a `pool`, `window` covers the windows of all the sums that make one output.
    """

    def __init__(self, kind: str, window: Window, filters: Filters, weight_sets: int = 1, shares: int = 1) -> None:
        instructions, dot, batch = filters.instructions, filters.dot, window.data_shape[0]
        self.kind, self.window, self.filters, self.weight_sets = kind, window, filters, weight_sets
        self.sum_window = window
        count, height, width, depth = filters.weights.shape
        self.epilogue, self.dtype = filters.epilogue, filters.out_dtype
        self.pitch = count // weight_sets
        self.shape = (batch, *window.positions, self.pitch)
        self.multiply_adds = math.prod(self.shape) * height * width * depth
        self.groups = window.data_shape[3] // depth
        self.group_size = self.pitch // self.groups
        # A run is a stretch of the window that is contiguous in memory.
        self.runs_per_row = 1 if window.dilation[1] == 1 and self.groups == 1 else width
        self.run_length = width * depth // self.runs_per_row
        self.shares, self.run_steps = shares, count_tiles(self.run_length, shares * dot.depth) * shares
        self.sum_steps = height * self.runs_per_row * self.run_steps
        layer = window.positions, self.group_size, self.sum_steps
        self.tile = choose_tile(filters.machine, dot, *layer, shares, pairs_steps=self.run_steps % 2 == 0)
        self.panel = self.tile.vectors * instructions.lanes
        members = tile_members(self.group_size, self.panel)
        self.channels = np.concatenate([members + group * self.group_size for group in range(self.groups)])
        self.cycles = self.tile.cycles * self.groups * batch
        self.parallel = ISSUED_PER_CYCLE * self.cycles > filters.machine.parallel_instructions
        self.weight_bytes = filters.weights.size // weight_sets * filters.weights.dtype.itemsize
        self.panel_weights = self.sum_steps * self.panel * dot.depth
        self._shape_strips(self.parallel)

    def _shape_strips(self, parallel: bool) -> None:
        """Choose the strip and the lookahead, which depend on the window and the tile."""
        window, filters, machine, dot = self.window, self.filters, self.filters.machine, self.filters.dot
        batch, height, width, _ = self.shape
        row_bytes = window.span(1, width) * window.data_shape[3] * size_of(dot.data_dtype)
        rows = choose_strip(machine, window, self.tile, self.pitch, row_bytes, self.weight_bytes, parallel)
        reads_past_runs = self.run_length < self.run_steps * dot.depth
        self.strip = Strip(window, rows, dot.data_dtype, filters.padding, 4 * machine.lanes, reads_past_runs)
        self.panel_tiles = count_tiles(rows, self.tile.rows) * count_tiles(width, self.tile.columns)
        panel_bytes = self.panel_weights * filters.weights.dtype.itemsize
        work = batch * count_tiles(height, rows), len(self.channels), panel_bytes, self.panel_tiles, self.sum_steps
        self.lookahead = Lookahead.of(machine, self.cycles, *work) if is_constant(filters.weights) else Lookahead()

    def apply(self, data: Array) -> Array:
        return self(data, self._packed_weights(), self.filters.table(self.channels))

    @property
    def data_size(self) -> int:
        return math.prod(self.window.data_shape)

    def for_rows(self, parts: int, total: int) -> Self | None:
        """For a 1x1 convolution: the kernel for `parts` of the image's `total` rows, with the same packed operands."""
        batch, height, width, depth = self.window.data_shape
        rows, rest = divmod(height, total)
        if not self.window.is_pointwise or (batch, width) != (1, 1) or rest or rows * parts < self.tile.rows:
            return None
        part = copy.copy(self)
        part.window = replace(self.window, data_shape=(1, rows * parts, 1, depth))
        part.shape = (1, rows * parts, 1, self.shape[3])
        part._shape_strips(parallel=False)
        part.lookahead = Lookahead()
        return part

    def max_pooled(self, pool: Window) -> Self | None:
        window, columns = self.window, self.tile.rows * self.tile.columns // math.prod(pool.size)
        if not (columns and (pooled := self._pooled_copy(pool))):
            return None
        size = window.span(0, pool.size[0]), window.span(1, pool.size[1])
        strides = window.strides[0] * pool.size[0], window.strides[1] * pool.size[1]
        pooled.window = replace(window, size=size, strides=strides, dilation=(1, 1))
        pooled.tile = replace(self.tile, rows=1, columns=min(columns, pool.positions[1]))
        pooled._shape_strips(self.parallel)
        return pooled

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table = operands[:3]
        batch, height, width, _ = self.shape
        rows = self.strip.rows
        strips, panels = batch * count_tiles(height, rows), len(self.channels)
        # Threads share out the strips, so that rows stay on one core. If none is copied, they can split a strip too.
        shares_panels = self.parallel and not self.filters.weight_offset and self.strip.is_in_place(data.dtype)
        pieces = panels if shares_panels else 1
        with builder.loop(strips * pieces, self.parallel and strips * pieces > 1) as position:
            builder.align_spills()
            strip, piece = divmod(position, pieces)
            image, number = divmod(strip, count_tiles(height, rows))
            first_row = tile_start(builder, number, height, rows)
            staged = self.strip.stage(builder, data, image, first_row)
            offset_terms = self._offset_terms(builder, staged) if self.filters.weight_offset else None
            if self.weight_sets > 1:
                weights += image * (panels * self.panel_weights)
            # The last strip is moved back, and skips the tiles that its neighbour has computed.
            done = self._repeated_tiles(builder, number)
            with builder.loop(panels // pieces, self.parallel and strips == 1) as within:
                panel = piece + within
                group, number = divmod(panel, panels // self.groups)
                channel = group * self.group_size + tile_start(builder, number, self.group_size, self.panel)
                with (
                    builder.loop(count_tiles(rows, self.tile.rows) - done) as down,
                    tiles(builder, width, self.tile.columns) as (across, x),
                ):
                    y = tile_start(builder, down + done, rows, self.tile.rows)
                    tile = down * count_tiles(width, self.tile.columns) + across
                    self._emit_tile(
                        builder,
                        self.lookahead.begin_tile(weights, (strip * panels + panel) * self.panel_tiles + tile),
                        staged + self._corner(y, x) + group * self.filters.weights.shape[3],
                        offset_terms and offset_terms + y * width + x,
                        weights + panel * self.panel_weights,
                        table + panel * (self.tile.vectors * self.filters.entry_bytes),
                        self.output(operands, results[0]),
                        ((image * height + first_row + y) * width + x) * self.pitch + channel,
                    )

    def _repeated_tiles(self, builder: Builder, strip: Index) -> Index:
        """How many of a strip's first rows of tiles lie within the strip before it."""
        strips = count_tiles(self.shape[1], self.strip.rows)
        repeated = (strips * self.strip.rows - self.shape[1]) // self.tile.rows
        return (
            builder.index(builder.value(strip).equals(strips - 1).astype("int32"), 2) * repeated
            if repeated
            else Index()
        )

    def _corner(self, y: Offset, x: Offset) -> Index:
        """Where the window of an output pixel begins in the staged strip."""
        return self._sum_corner(y * self.pool[0], x * self.pool[1])

    def _sum_corner(self, y: Offset, x: Offset) -> Index:
        """Where the window of one sum begins. With a pool, an output pixel has several."""
        strides = self.sum_window.strides
        return Index.of(y) * (strides[0] * self.strip.pitch) + x * (strides[1] * self.window.data_shape[3])

    @property
    def _run_strides(self) -> tuple[int, int]:
        """The strides in the staged strip between a window's rows, and between the runs of a row."""
        dilation = self.sum_window.dilation
        return dilation[0] * self.strip.pitch, dilation[1] * self.window.data_shape[3]

    def _offset_terms(self, builder: Builder, staged: Pointer) -> Pointer:
        """For each pixel of a strip, the weight offset times the sum of the data in its window."""
        rows, width = self.strip.rows, self.shape[2]
        offset_terms = builder.stack("int32", rows * width)
        runs = list(zip((self.window.size[0], self.runs_per_row), self._run_strides, strict=True))
        with builder.nest((rows, width)) as (y, x):
            total = window_sum(builder, self.filters.instructions, runs, staged + self._corner(y, x), self.run_length)
            (offset_terms + y * width + x).store(total * self.filters.weight_offset)
        return offset_terms

    def _emit_tile(
        self,
        builder: Builder,
        fetch: Fetch,
        staged: Pointer,
        offset_terms: Pointer | None,
        weights: Pointer,
        table: Pointer,
        output: Output,
        first: Index,
    ) -> None:
        instructions, dot = self.filters.instructions, self.filters.dot
        lanes, vectors = instructions.lanes, range(self.tile.vectors)
        row_stride, run_stride = self._run_strides
        pixels = list(np.ndindex(self.tile.rows, self.tile.columns))
        entries = [table + vector * self.filters.entry_bytes for vector in vectors]
        starts = [builder.bind(self.epilogue.start(entry)) for entry in entries]
        within = [self._sum_corner(*place) for place in np.ndindex(self.pool)]
        corners = [staged + self._corner(*pixel) + offset for pixel in pixels for offset in within]
        sums = accumulators(builder, self.filters, self.tile, len(corners), starts, self.run_steps, self.shares)
        turns = self.sum_window.size[0], self.runs_per_row, self.run_steps // sums.unroll
        with builder.nest(turns) as (row, run, turn):
            tap = row * row_stride + run * run_stride
            step = (row * self.runs_per_row + run) * self.run_steps + turn * sums.unroll
            start = tap + self._step_start(builder, turn * sums.unroll)
            sums.advance([corner + start for corner in corners], weights + step * (self.panel * dot.depth))
            fetch(step, sums.unroll)
        self._after_last_step(sums, corners, weights)
        cells, results = [], iter(sums.results())
        for y, x in pixels:
            pixel = y * self.shape[2] + x
            for vector, totals in enumerate(zip(*islice(results, len(within)), strict=True)):
                total = reduce(Value.maximum, totals)
                if offset_terms:
                    total = self.filters.with_offset_term(total, offset_terms + pixel, entries[vector])
                offset = first + pixel * self.pitch + vector * lanes
                cells.append(Cell(total, entries[vector], offset, min(lanes, self.group_size - vector * lanes)))
        output.store(builder, cells)

    def _after_last_step(self, sums: Accumulators, corners: Sequence[Pointer], weights: Pointer) -> None:
        """For a subclass with further products. `corners` are those of the pixels' windows."""

    def _step_start(self, builder: Builder, step: Index) -> Index:
        """Where in its run a step's data begins."""
        return step * self.filters.dot.depth

    def _weights_by_step(self, runs: Array) -> Array:
        """The weights of each run, which is the last axis, padded by zeros to whole steps."""
        return np.pad(runs, [(0, 0), (0, 0), (0, 0), (0, self.run_steps * self.filters.dot.depth - self.run_length)])

    def _as_steps(self, weights: Array) -> Array:
        """From OHWI to [set, channel, step, depth]."""
        runs = weights.reshape(self.weight_sets, self.shape[3], self.sum_steps // self.run_steps, -1)
        return self._weights_by_step(runs).reshape(self.weight_sets, self.shape[3], self.sum_steps, -1)

    def _steps(self) -> Array:
        return self._as_steps(self.filters.weights)

    def _packed_weights(self) -> Array:
        """[set, panel, step, channel, depth]."""
        weights = take(self._steps(), self.channels, axis=1).transpose(0, 1, 3, 2, 4)
        if self.tile.is_crossed:
            return crossed_weights(weights)
        return with_shares(weights, self.filters.instructions.lanes, self.shares) if self.shares > 1 else weights
