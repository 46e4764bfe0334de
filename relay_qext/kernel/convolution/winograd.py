"""3x3 convolution by Winograd's F(2x2, 3x3) in integers: 16 products for four outputs, in place of 36.

    4 * outputs = A [(G g G') * (B d B')] A'

G is doubled so that it holds integers, hence the 4. Every step is exact modulo 2^32, and the filters are prepared
so that the transformed weights fit 16 bits and four times a sum fits 32.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Value
from relay_qext.graph import Array
from relay_qext.kernel.convolution.accumulation import Accumulators
from relay_qext.kernel.convolution.filters import Filters, Needs
from relay_qext.kernel.convolution.staging import Strip
from relay_qext.kernel.convolution.tiling import ISSUED_PER_CYCLE, Tile, choose_strip, choose_tile
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.loops import count_tiles, tile_members, tile_start, tiles, vectors
from relay_qext.kernel.window import Window

NEEDS = Needs(weights=9, sums=4)  # a row of G sums to at most 3 in magnitude, and G is applied on both axes
_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
_POINTS = 16
_LEAST_CHANNELS, _LEAST_SIZE = 8, 4


def suits(window: Window, depth: int) -> bool:
    """Below these sizes the transforms cost what the products save."""
    is_plain = (window.size, window.strides, window.dilation) == ((3, 3), (1, 1), (1, 1))
    is_large = depth >= _LEAST_CHANNELS and min(window.positions) >= _LEAST_SIZE
    return is_plain and is_large and depth == window.data_shape[3] and depth % 2 == 0


class WinogradConvolution(FusibleKernel):
    """A patch is 2x2 outputs. A block of patches is transformed, and then multiplied at each of the 16 points."""

    kind = "Winograd convolution"

    def __init__(self, window: Window, filters: Filters) -> None:
        instructions = filters.instructions
        height, width = window.positions
        self.window, self.filters, self.depth = window, filters, window.data_shape[3]
        self.epilogue, self.dtype = filters.epilogue, filters.out_dtype
        self.pitch = len(filters.weights)
        self.shape = (window.data_shape[0], height, width, self.pitch)
        self.multiply_adds = math.prod(self.shape) * 9 * self.depth
        self.sum_steps = self.depth // filters.dot.depth
        self.block = choose_tile(filters.machine, filters.dot, (height // 2, width // 2), self.pitch, self.sum_steps)
        self.panel = self.block.vectors * instructions.lanes
        self.channels = tile_members(self.pitch, self.panel)
        tile = Tile(2 * self.block.rows, 2 * self.block.columns, self.block.vectors, _POINTS * self.block.cycles)
        self.parallel = ISSUED_PER_CYCLE * tile.cycles * self.shape[0] > filters.machine.parallel_instructions
        row_bytes = 2 * (width + 2) * self.depth  # padded, in int16
        rows = choose_strip(filters.machine, window, tile, row_bytes, weight_bytes=0, parallel=self.parallel)
        self.strip = Strip(window, rows, "int16", filters.padding_value, 4 * instructions.lanes, reads_past_runs=False)

    def apply(self, data: Array) -> Array:
        points = np.einsum("ai,oijc,bj->oabc", _G, self.filters.weights, _G).astype(np.int16)
        packed = points.reshape(self.shape[3], _POINTS * self.sum_steps, -1)[self.channels].transpose(0, 2, 1, 3)
        return self(data, packed, self.filters.table(self.channels))

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table = operands[:3]
        batch, height, width, channels = self.shape
        rows = self.strip.rows
        patches = self.block.rows * self.block.columns
        with builder.loop(batch * count_tiles(height, rows), self.parallel) as strip:
            image, number = divmod(strip, count_tiles(height, rows))
            first_row = tile_start(builder, number, height, rows)
            staged = self.strip.stage(builder, data, image, first_row)
            points = builder.stack("int16", _POINTS * patches * self.depth)
            sums = builder.stack("int32", _POINTS * patches * self.panel)
            with (
                tiles(builder, rows, 2 * self.block.rows) as (_, y),
                tiles(builder, width, 2 * self.block.columns) as (_, x),
            ):
                self._transform_data(builder, staged + y * self.strip.pitch + x * self.depth, points)
                with tiles(builder, channels, self.panel) as (panel, channel):
                    self._multiply(builder, points, weights + panel * (_POINTS * self.depth * self.panel), sums)
                    first = ((image * height + first_row + y) * width + x) * self.pitch + channel
                    entries = table + panel * (self.block.vectors * self.epilogue.entry_bytes)
                    self._transform_sums(builder, sums, entries, self.output(operands, results[0]), first)

    def _transform_data(self, builder: Builder, corner: Pointer, points: Pointer) -> None:
        """B d B' for each patch of a block, stored as [patch, point, channel]."""
        pitch, depth = self.strip.pitch, self.depth
        with builder.loop(self.block.rows) as row, builder.loop(self.block.columns) as column:
            patch = corner + row * (2 * pitch) + column * (2 * depth)
            target = points + (row * self.block.columns + column) * (_POINTS * depth)
            for offset, lanes in vectors(builder, depth, 2 * self.filters.instructions.lanes):
                square = [
                    [builder.bind((patch + y * pitch + x * depth + offset).load(lanes)) for x in range(4)]
                    for y in range(4)
                ]
                transformed = _on_both_axes(builder, lambda a, b, c, d: (a - c, b + c, c - b, b - d), square)
                for point, value in enumerate(transformed):
                    (target + point * depth + offset).store(value)

    def _multiply(self, builder: Builder, points: Pointer, weights: Pointer, sums: Pointer) -> None:
        """One matrix product for each point, stored as [patch, point, channel of the panel]."""
        filters, patches = self.filters, range(self.block.rows * self.block.columns)
        lanes, depth = filters.instructions.lanes, filters.dot.depth
        with builder.loop(_POINTS) as point:
            zeros = [Value.constant(0, "int32", lanes)] * self.block.vectors
            totals = Accumulators(builder, filters, len(patches), zeros, self.sum_steps)
            with builder.loop(self.sum_steps // totals.unroll) as turn:
                step = turn * totals.unroll
                sources = [points + (point + patch * _POINTS) * self.depth + step * depth for patch in patches]
                totals.advance(sources, weights + (point * self.sum_steps + step) * (self.panel * depth))
            for patch, row in zip(patches, totals.results(), strict=True):
                for vector, total in enumerate(row):
                    (sums + (point + patch * _POINTS) * self.panel + vector * lanes).store(total)

    def _transform_sums(self, builder: Builder, sums: Pointer, table: Pointer, output: Output, first: Index) -> None:
        """A [sums] A' for each patch of a block, divided by 4 and sent through the epilogue."""
        lanes, width, channels = self.filters.instructions.lanes, self.shape[2], self.shape[3]
        with builder.loop(self.block.rows) as row, builder.loop(self.block.columns) as column:
            for vector in range(self.block.vectors):
                patch = sums + (row * self.block.columns + column) * (_POINTS * self.panel) + vector * lanes
                square = [
                    [builder.bind((patch + (4 * y + x) * self.panel).load(lanes)) for x in range(4)] for y in range(4)
                ]
                outputs = _on_both_axes(builder, lambda a, b, c, d: (a + b + c, b - c - d), square)
                entry = table + vector * self.epilogue.entry_bytes
                corner = first + (row * width + column) * (2 * self.pitch)
                offsets = [corner + (y * width + x) * self.pitch + vector * lanes for y, x in np.ndindex(2, 2)]
                count = min(lanes, channels - vector * lanes)
                cells = zip(outputs, offsets, strict=True)
                output.store(
                    builder, [Cell((total >> 2) + self.epilogue.start(entry), entry, at, count) for total, at in cells]
                )


def _on_both_axes(
    builder: Builder, transform: Callable[..., Sequence[Value]], square: Sequence[Sequence[Value]]
) -> list[Value]:
    """Transform the rows and then the columns. The result is flat, row by row."""
    for _ in range(2):
        square = list(zip(*([builder.bind(value) for value in transform(*row)] for row in square), strict=True))
    return [value for row in square for value in row]
