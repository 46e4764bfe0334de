"""Convolution and dense layers, as a matrix product over a staged strip of the data.

A strip of rows is padded and converted once, onto the stack. A tile of pixels by vectors of output channels then
accumulates in registers: each step broadcasts one lane's worth of data per pixel against packed weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.host.graph import Array, TensorType
from relay_qext.host.tir import Builder, Index, Kernel, Pointer, Value, size_of
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.filters import Filters
from relay_qext.kernel.isa import convert
from relay_qext.kernel.loops import PARALLEL_INSTRUCTIONS, count_tiles, tile_members, tile_start, tiles
from relay_qext.kernel.staging import Strip
from relay_qext.kernel.tiling import choose_strip, choose_tile
from relay_qext.kernel.window import Window

MOST_STAGED_BYTES = 2 << 20  # of a thread's stack


class TiledConvolution(Kernel):
    tuned = True

    def __init__(self, kind: str, window: Window, filters: Filters) -> None:
        instructions, dot = filters.instructions, filters.dot
        self.window, self.filters = window, filters
        self.name = f"{kind} {instructions.name} ({filters.epilogue.name})"
        self.channels, height, width, depth = filters.weights.shape
        self.groups = window.data_shape[3] // depth
        self.multiply_adds = window.data_shape[0] * int(np.prod(window.positions)) * filters.weights.size
        # A run is a stretch of the window that is contiguous in memory.
        self.runs_per_row = 1 if window.dilation[1] == 1 == self.groups else width
        self.run_steps = count_tiles(width * depth // self.runs_per_row, dot.depth)
        self.steps = height * self.runs_per_row * self.run_steps
        self.tile = choose_tile(instructions, dot, window.positions, self.channels // self.groups, self.steps)
        self.panel = self.tile.vectors * instructions.lanes
        self.parallel = 2 * self.tile.cycles * self.groups * window.data_shape[0] > PARALLEL_INSTRUCTIONS
        row_bytes = window.span(1, window.positions[1]) * window.data_shape[3] * size_of(dot.data_dtype)
        rows = choose_strip(window, self.tile, row_bytes, filters.weights.nbytes, self.parallel)
        self.strip = Strip(window, rows, dot.data_dtype, filters.padding_value, 4 * instructions.lanes)

    def apply(self, data: Array) -> Array:
        members = tile_members(self.channels // self.groups, self.panel)
        channels = np.concatenate([members + group * (self.channels // self.groups) for group in range(self.groups)])
        return self(data, self._packed_weights(channels), self.filters.table(channels))

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.window.data_shape[0], *self.window.positions, self.channels), self.filters.out_dtype)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        (data, weights, table), (height, width), rows = operands, self.window.positions, self.strip.rows
        strips = self.window.data_shape[0] * count_tiles(height, rows)
        panels = count_tiles(self.channels // self.groups, self.panel)
        with builder.loop(strips, self.parallel and strips > 1) as strip:
            image, number = divmod(strip, count_tiles(height, rows))
            first_row = tile_start(builder, number, height, rows)
            staged = self.strip.stage(builder, data, image, first_row)
            output = results[0] + (image * height + first_row) * (width * self.channels)
            with builder.loop(self.groups * panels, self.parallel and strips == 1) as panel:
                group, number = divmod(panel, panels)
                channel = tile_start(builder, number, self.channels // self.groups, self.panel)
                with tiles(builder, rows, self.tile.rows) as (_, y), tiles(builder, width, self.tile.columns) as (_, x):
                    self._emit_tile(
                        builder,
                        staged + self._corner(y, x) + group * self.filters.weights.shape[3],
                        weights + panel * (self.steps * self.panel * self.filters.dot.depth),
                        table + panel * (self.tile.vectors * self.filters.epilogue.entry_bytes),
                        output + (y * width + x) * self.channels + group * (self.channels // self.groups) + channel,
                    )

    def _corner(self, y: Any, x: Any) -> Index:
        """Where the window of an output pixel begins in the staged strip."""
        strides = self.window.strides
        return Index.of(y * (strides[0] * self.strip.pitch) + x * (strides[1] * self.window.data_shape[3]))

    def _emit_tile(self, builder: Builder, staged: Pointer, weights: Pointer, table: Pointer, output: Pointer) -> None:
        instructions, dot, epilogue = self.filters.instructions, self.filters.dot, self.filters.epilogue
        lanes, dilation, vectors = instructions.lanes, self.window.dilation, range(self.tile.vectors)
        pixels = list(np.ndindex(self.tile.rows, self.tile.columns))
        entries = [table + vector * epilogue.entry_bytes for vector in vectors]
        starts = [builder.bind(epilogue.start(entry)) for entry in entries]
        sums = {pixel: [builder.variable(start) for start in starts] for pixel in pixels}
        with builder.nest((self.window.size[0], self.runs_per_row, self.run_steps)) as (row, run, step):
            tap = row * (dilation[0] * self.strip.pitch) + run * (dilation[1] * self.window.data_shape[3])
            first = ((row * self.runs_per_row + run) * self.run_steps + step) * self.tile.vectors
            loaded = [(weights + (first + vector) * (lanes * dot.depth)).load(lanes * dot.depth) for vector in vectors]
            factors = [builder.bind(convert(vector, dot.weight_dtype)) for vector in loaded]
            for pixel in pixels:
                source = staged + self._corner(*pixel) + tap + step * dot.depth
                repeated = builder.bind(_repeat(source.load(dot.depth), lanes))
                for total, factor in zip(sums[pixel], factors, strict=True):
                    total.assign(instructions.dot(builder, total.value, repeated, factor))
        width, remaining = self.window.positions[1], self.channels // self.groups
        cells = [
            Cell(
                sums[y, x][vector].value,
                entries[vector],
                output + (y * width + x) * self.channels + vector * lanes,
                min(lanes, remaining - vector * lanes),
            )
            for y, x in pixels
            for vector in vectors
        ]
        epilogue.store(builder, cells)

    def _packed_weights(self, channels: NDArray[Any]) -> NDArray[Any]:
        """[panel, step, channel, depth], with each run padded by zeros to whole steps."""
        depth, weights = self.filters.dot.depth, self.filters.weights
        runs = weights.reshape(self.channels, self.steps // self.run_steps, -1)
        runs = np.pad(runs, [(0, 0), (0, 0), (0, self.run_steps * depth - runs.shape[2])])
        return np.ascontiguousarray(runs.reshape(self.channels, self.steps, depth)[channels].transpose(0, 2, 1, 3))


def _repeat(elements: Value, lanes: int) -> Value:
    """One lane's worth of elements, in every lane."""
    if elements.lanes == 1:
        return elements.broadcast(lanes)
    return elements.view("int32").broadcast(lanes).view(elements.dtype)
