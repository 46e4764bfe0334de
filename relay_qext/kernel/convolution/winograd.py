"""3x3 convolution by one of Winograd's forms. A block of patches is transformed, and multiplied at each point."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Self

import numpy as np

from relay_qext.codegen import Builder, Index, Offset, Packed, Pointer, Value, join, size_of
from relay_qext.graph import Array, Pair
from relay_qext.kernel.convolution.crossing import accumulators, crossed_weights
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.convolution.staging import Strip
from relay_qext.kernel.convolution.tiling import (
    ISSUED_PER_CYCLE,
)
from relay_qext.kernel.convolution.winograd_plans import Plan, patches_in_vector
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.lookahead import Lookahead
from relay_qext.kernel.loops import count_tiles, tile_members, tile_start, tiles, vectors
from relay_qext.kernel.window import Window


class WinogradConvolution(FusibleKernel):
    """The last strip, block, and patch of each axis are moved back to overlap their neighbours."""

    def __init__(self, window: Window, filters: Filters, plan: Plan) -> None:
        instructions, form = filters.instructions, plan.form
        self.kind = f"Winograd {form.outputs}x{form.outputs} convolution"
        self.window, self.filters, self.depth = window, filters, window.data_shape[3]
        self.form, self.tile, self.patches = form, plan.tile, plan.patches
        self.together = patches_in_vector(self.depth, filters.dot.depth * instructions.lanes, plan.patches)
        self.epilogue, self.dtype = filters.epilogue, filters.out_dtype
        self.pitch = len(filters.weights)
        self.shape = (window.data_shape[0], *window.positions, self.pitch)
        self.multiply_adds = math.prod(self.shape) * 9 * self.depth
        self.sum_steps = self.depth // filters.dot.depth
        self.panel = self.tile.vectors * instructions.lanes
        # A panel that is wider than the layer has its last vector moved back.
        within = tile_members(min(self.panel, self.pitch), instructions.lanes).ravel()
        self.channels = tile_members(self.pitch, self.panel)[:, within]
        self.parallel = ISSUED_PER_CYCLE * plan.cycles * self.shape[0] > filters.machine.parallel_instructions
        self.strip = Strip(window, plan.rows, filters.dot.data_dtype, filters.padding, 4 * instructions.lanes, False)
        self.points = form.transform_weights(filters.weights)
        strips = self.shape[0] * count_tiles(self.shape[1], plan.rows)
        blocks = count_tiles(
            count_tiles(plan.rows, form.outputs) * count_tiles(self.shape[2], form.outputs), self.patches
        )
        products = len(self.channels) * form.points  # a block has one matrix product for each panel and point
        product_bytes = size_of(self.strip.dtype) * self.depth * self.panel
        work = strips * blocks, products, product_bytes, count_tiles(self.patches, self.tile.columns), self.sum_steps
        self.lookahead = Lookahead.of(filters.machine, plan.cycles * self.shape[0], *work)

    def code_state(self) -> dict[str, object]:
        return vars(self) | {"points": Packed(self.points)}

    @property
    def fits(self) -> bool:
        patch_bytes = self.form.points * (size_of(self.strip.dtype) * self.depth + 4 * self.panel)
        return self._is_in_range and self.strip.nbytes + self.patches * patch_bytes <= self.filters.machine.stack_bytes

    @property
    def _is_in_range(self) -> bool:
        return bool(np.abs(self.points).max() < 2**15)

    def apply(self, data: Array) -> Array:
        return self(data, *self._constants())

    def _constants(self) -> tuple[Array, Array]:
        steps = self.points.astype(self.strip.dtype).reshape(self.shape[3], self.form.points * self.sum_steps, -1)
        weights = steps[self.channels].transpose(0, 2, 1, 3)
        return crossed_weights(weights) if self.tile.is_crossed else weights, self.filters.table(self.channels)

    def max_pooled(self, pool: Window) -> Self | None:
        """Every patch must begin where a window does."""
        is_aligned = all(
            self.form.outputs % size == extent % size == 0
            for size, extent in zip(pool.size, self.window.positions, strict=True)
        )
        return self._pooled_copy(pool) if is_aligned else None

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        batch, height, width, _ = self.shape
        rows = self.strip.rows // self.pool[0]
        with builder.loop(batch * count_tiles(height, rows), self.parallel) as strip:
            image, number = divmod(strip, count_tiles(height, rows))
            first_row = tile_start(builder, number, height, rows)
            staged = self.strip.stage(builder, operands[0], image, first_row * self.pool[0])
            first = (image * height + first_row) * (width * self.pitch)
            self._emit_strip(builder, staged, operands, self.output(operands, results[0]), first)

    def _emit_strip(
        self, builder: Builder, staged: Pointer, operands: Sequence[Pointer], output: Output, first: Index
    ) -> None:
        """`first` is the offset of the strip's first output."""
        weights, table = operands[1:3]
        _, _, width, channels = self.shape
        form, count, lanes = self.form, self.patches, self.filters.instructions.lanes
        rows, (high, wide) = self.strip.rows // self.pool[0], self._patch_outputs
        across = count_tiles(width, wide)

        def corner(patch: Index) -> tuple[Index, Index]:
            """Among the strip's outputs."""
            row, column = divmod(patch, across)
            return tile_start(builder, row, rows, high), tile_start(builder, column, width, wide)

        points = builder.stack(staged.dtype, form.points * count * self.depth)
        with tiles(builder, count_tiles(rows, high) * across, count) as (_, block):
            with tiles(builder, count, self.together) as (_, patch):
                corners = [corner(block + patch + number) for number in range(self.together)]
                down, right = self.pool[0] * self.strip.pitch, self.pool[1] * self.depth
                sources = [staged + y * down + x * right for y, x in corners]
                self._transform_data(builder, sources, points + patch * self.depth)
            # Threads share the panels only if there is one strip, since a loop within a parallel loop is serial.
            with tiles(builder, channels, self.panel, self.parallel) as (panel, channel):
                sums = builder.stack(self.epilogue.start(table).dtype, form.points * count * self.panel)
                self._multiply(builder, points, weights, panel, sums)
                with builder.loop(count) as patch, builder.loop(self.tile.vectors) as vector:
                    y, x = corner(block + patch)
                    within = tile_start(builder, vector, min(self.panel, channels), lanes)
                    self._transform_sums(
                        builder,
                        sums + (patch * self.tile.vectors + vector) * (form.points * lanes),
                        table + (panel * self.tile.vectors + vector) * self.epilogue.entry_bytes,
                        output,
                        first + (y * width + x) * self.pitch + channel + within,
                    )

    @property
    def _patch_outputs(self) -> Pair:
        return self.form.outputs // self.pool[0], self.form.outputs // self.pool[1]

    def _transform_data(self, builder: Builder, patches: Sequence[Pointer], target: Pointer) -> None:
        """B d B', into [point, patch, channel]. Several patches lie side by side in each vector."""
        side, pitch, depth = range(self.form.side), self.strip.pitch, self.depth

        def load(offset: Offset, lanes: int) -> Value:
            return join([(patch + offset).load(lanes) for patch in patches])

        for offset, lanes in vectors(builder, depth, self.filters.dot.depth * self.filters.instructions.lanes):
            square = [[load(y * pitch + x * depth + offset, lanes) for x in side] for y in side]
            for point, value in enumerate(self.form.transform_data(builder, square)):
                (target + point * self.patches * depth + offset).store(value)

    def _multiply(self, builder: Builder, points: Pointer, weights: Pointer, panel: Index, sums: Pointer) -> None:
        """One matrix product for each point, into [patch, vector, point]."""
        filters, count = self.filters, self.patches
        lanes, depth = filters.instructions.lanes, filters.dot.depth
        columns = self.tile.columns
        with builder.loop(self.form.points) as point, tiles(builder, count, columns) as (tile, first):
            product = panel * self.form.points + point
            fetch = self.lookahead.begin_tile(weights, product * count_tiles(count, columns) + tile)
            zeros = [Value.constant(0, sums.dtype, lanes)] * self.tile.vectors
            totals = accumulators(builder, filters, self.tile, columns, zeros, self.sum_steps)
            with builder.loop(self.sum_steps // totals.unroll) as turn:
                step = turn * totals.unroll
                sources = [
                    points + (point * count + first + patch) * self.depth + step * depth for patch in range(columns)
                ]
                totals.advance(sources, weights + (product * self.sum_steps + step) * (self.panel * depth))
                fetch(step, totals.unroll)
            for number, total in enumerate(total for row in totals.results() for total in row):
                (sums + ((first * self.tile.vectors + number) * self.form.points + point) * lanes).store(total)

    def _transform_sums(self, builder: Builder, sums: Pointer, entry: Pointer, output: Output, first: Index) -> None:
        """A [sums] A' for one vector of a patch, sent through the epilogue."""
        form, lanes, width = self.form, self.filters.instructions.lanes, self.shape[2]
        side = range(form.side)
        square = [[(sums + (y * form.side + x) * lanes).load(lanes) for x in side] for y in side]
        totals = form.transform_sums(builder, square)
        (high, wide), cells = self._patch_outputs, []
        windows = np.arange(len(totals)).reshape(high, -1, wide, self.pool[1]).swapaxes(1, 2)
        for y, x in np.ndindex(high, wide):
            largest = reduce(Value.maximum, [totals[number] for number in windows[y, x].flat])
            offset = first + (y * width + x) * self.pitch
            cells.append(Cell(largest + self.epilogue.start(entry), entry, offset, min(lanes, self.shape[3])))
        output.store(builder, cells)
