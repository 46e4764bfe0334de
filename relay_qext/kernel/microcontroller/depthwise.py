"""Depthwise convolution. A few adjacent outputs of a row share their weights, and the columns of the data."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, Variable, size_of
from relay_qext.graph import Array, TensorType, as_tuple
from relay_qext.kernel.loops import count_tiles, load_partly, tile_members
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.microcontroller.windows import Corner, Gather
from relay_qext.kernel.restraints import (
    anchored,
    define_restraints,
    minor_part,
    pinned,
    rolled_loop,
    rolled_tiles,
)
from relay_qext.kernel.window import Window

_UNROLLED_PRODUCTS = 64  # a larger tile loops over its rows
_TILE_COST = 2  # what a tile costs whatever its width, in outputs


class TiledDepthwise(Kernel):
    """The operands are the data, the packed weights, the epilogue's table and the padding.

    If the layer pads, all that a tile reads is first gathered, so that one piece of code serves the border too.
    """

    tuned = True

    def __init__(self, window: Window, filters: ByteFilters) -> None:
        self.name = f"depthwise {filters.core.name} ({filters.epilogue.name})"
        self.window, self.filters = window, filters
        self.shape = window.data_shape[0], *window.positions, window.data_shape[3]
        self.multiply_adds = math.prod(self.shape) * math.prod(window.size)
        self.taps = filters.core.taps(filters.weight_offset)
        width = self.shape[2]
        counts = range(1, min(self.taps.most_outputs(window.size[1]), width) + 1)
        self.outputs = min(counts, key=lambda count: count_tiles(width, count) * (count + _TILE_COST))
        size, dilation = (window.size[0], window.span(1, self.outputs)), (window.dilation[0], 1)
        self.gather = Gather(filters.core, window.data_shape, filters.data_dtype, size, dilation, self.shape[3])
        self.gathers = any(window.padding)
        self.channels = tile_members(self.shape[3], self.taps.lanes)
        weights = filters.as_bytes(filters.weights[self.channels, :, :, 0])
        firsts = range(0, window.size[0], self.taps.rows)
        self.groups = [self.taps.pack(weights[:, :, first : first + self.taps.rows]) for first in firsts]

    def apply(self, data: Array) -> Array:
        table, padding = self.filters.table(self.channels), self.gather.padding(self.filters.zero_point)
        return as_tuple(self(data, np.hstack(self.groups), table, padding))[0]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        scratch = [TensorType((self.gather.elements,), self.filters.data_dtype)] if self.gathers else []
        return TensorType(self.shape, self.filters.out_dtype), *scratch

    @property
    def leads(self) -> Mapping[int, int]:
        batch, height, width, channels = self.shape
        members = np.arange(batch * height)[:, None, None] * width + tile_members(width, self.outputs)
        sizes = size_of(self.filters.data_dtype), channels * size_of(self.filters.out_dtype)
        return {0: self.window.lead(members.reshape(-1, self.outputs), *sizes, self.gathers)}

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table, padding = operands
        define_restraints(builder)
        window, epilogue, lanes = self.window, self.filters.epilogue, self.taps.lanes
        batch, height, width, channels = self.shape
        with (
            rolled_loop(builder, batch) as image,
            rolled_loop(builder, height) as row,
            rolled_tiles(builder, width, self.outputs) as (_, column),
        ):
            source = data + image * math.prod(window.data_shape[1:])
            corner = Corner.of(window, row, column)
            if self.gathers:
                with minor_part(builder):
                    self.gather.emit(builder, source, corner, padding, results[1])
                source, pitch = results[1], self.gather.size[1] * channels
            else:
                source = self.gather.element(source, *corner)
                pitch = window.dilation[0] * window.data_shape[2] * channels
            target = results[0] + ((image * height + row) * width + column) * channels
            with rolled_tiles(builder, channels, lanes) as (vector, channel):
                entry = table + vector * epilogue.entry_bytes
                start = builder.bind(self.filters.start(entry))
                sums = [builder.variable(start) for _ in range(self.outputs)]
                packed = weights + vector * sum(group.shape[1] for group in self.groups)
                self._add_rows(builder, sums, source + channel, pitch, packed)
                totals = [[total.value] for total in sums]
                self.filters.store(builder, totals, entry, target + channel, min(lanes, channels))

    def _add_rows(self, builder: Builder, sums: list[Variable], data: Pointer, pitch: int, weights: Pointer) -> None:
        rows, size = self.taps.rows, self.groups[0].shape[1]
        whole, rest = divmod(self.window.size[0], rows)

        def add(group: Index | int, count: int) -> None:
            first = anchored(builder, data + group * rows * pitch)
            self._add_group(builder, sums, [first + row * pitch for row in range(count)], weights + group * size)

        if whole > 1 and whole * self.window.size[1] * self.outputs > _UNROLLED_PRODUCTS:
            with rolled_loop(builder, whole) as number:
                add(number, rows)
        else:
            for group in range(whole):
                add(group, rows)
        if rest:
            add(whole, rest)

    def _add_group(self, builder: Builder, sums: list[Variable], rows: list[Pointer], weights: Pointer) -> None:
        """Column by column, each loaded once. A weight is loaded when the first column needs it."""
        window, taps, channels = self.window, self.taps, self.shape[3]
        terms: dict[int, list[tuple[Variable, int]]] = {}
        for tap, output in np.ndindex(window.size[1], self.outputs):
            terms.setdefault(output * window.strides[1] + tap * window.dilation[1], []).append((sums[output], tap))
        loaded: dict[int, Value] = {}
        for position in sorted(terms):
            elements = [load_partly(builder, row + position * channels, channels, taps.lanes) for row in rows]
            column = builder.bind(taps.column(elements))
            for total, tap in terms[position]:
                if tap not in loaded:
                    loaded[tap] = builder.bind(taps.weight(weights, len(rows), tap))
                total.assign(pinned(builder, taps.multiply(builder, total.value, column, loaded[tap], len(rows))))
