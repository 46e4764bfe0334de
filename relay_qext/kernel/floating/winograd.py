"""Winograd's forms in float32."""

from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Value
from relay_qext.graph import Array
from relay_qext.kernel.convolution.winograd import WinogradConvolution
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import Output
from relay_qext.kernel.loops import fold_lanes, tile_start, tiles, vectors, widest_vector

# Data whose squares are finite lies below 2^64, and the transforms enlarge it by less than 2^20.
_MOST_WEIGHT = 2.0**40  # for the magnitudes of one filter together
_CHECKED_TOGETHER = 4  # vectors, so that no sum of squares waits for the one before


class FloatWinograd(WinogradConvolution):
    """The transforms would spread an infinity or a NaN over a whole patch, and might overflow where the sums do not.

    So a strip whose data is not all well within range is computed by the definition, from filters in one more operand.
    """

    @property
    def _is_in_range(self) -> bool:
        return bool(np.abs(self.filters.weights).sum((1, 2, 3), np.float64).max() < _MOST_WEIGHT)

    def apply(self, data: Array) -> Array:
        by_vector = self.filters.weights[self.channels.reshape(-1, self.filters.instructions.lanes)]
        return self(data, *self._constants(), np.moveaxis(by_vector, 1, -1))

    def _emit_strip(
        self, builder: Builder, staged: Pointer, operands: Sequence[Pointer], output: Output, first: Index
    ) -> None:
        with builder.when(self._sum_of_squares(builder, staged) <= np.finfo(np.float32).max.item()):
            super()._emit_strip(builder, staged, operands, output, first)
        with builder.otherwise():
            self._emit_by_definition(builder, staged, operands[3], operands[2], output, first)

    def _sum_of_squares(self, builder: Builder, staged: Pointer) -> Value:
        count, instructions = self.strip.nbytes // 4, self.filters.instructions
        lanes = widest_vector(count, _CHECKED_TOGETHER * instructions.lanes)
        total = builder.variable(Value.constant(0, "float32", lanes))
        for offset, _ in vectors(builder, count, lanes):
            data = builder.bind((staged + offset).load(lanes))
            total.assign(instructions.multiply_add(data, data, total.value))
        return fold_lanes(builder, Value.__add__, total.value)

    def _emit_by_definition(
        self, builder: Builder, staged: Pointer, weights: Pointer, table: Pointer, output: Output, first: Index
    ) -> None:
        _, _, width, channels = self.shape
        lanes, run = self.filters.instructions.lanes, 3 * self.depth
        with (
            tiles(builder, channels, self.panel) as (panel, channel),
            builder.nest((self.tile.vectors, self.strip.rows, width)) as (vector, y, x),
        ):
            number = panel * self.tile.vectors + vector
            entry = table + number * self.epilogue.entry_bytes
            total = builder.variable(self.epilogue.start(entry))
            with builder.nest((3, run)) as (row, step):
                data = (staged + (y + row) * self.strip.pitch + x * self.depth + step).load().broadcast(lanes)
                factors = (weights + ((number * 3 + row) * run + step) * lanes).load(lanes)
                total.assign(self.filters.accumulate(builder, total.value, data, factors))
            channel += tile_start(builder, vector, min(self.panel, channels), lanes)
            offset = first + (y * width + x) * self.pitch + channel
            output.store(builder, [Cell(total.value, entry, offset, min(lanes, channels))])
