"""Convolutions and dense layers. A tile of pixels has its windows made ready once, and then meets all the filters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, size_of
from relay_qext.graph import Array, TensorType, as_tuple
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.loops import count_tiles, tile_members, tiles
from relay_qext.kernel.microcontroller.anchor import anchored
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.microcontroller.products import Factors, Sums, Tile
from relay_qext.kernel.microcontroller.windows import Gather, corner_of
from relay_qext.kernel.window import Window
from relay_qext.quant.fixed_point import limits

# For the choice of a tile, in instructions.
_BLOCK_COST, _CHANNEL_COST, _OUTPUT_COST, _TRIP_COST, _INTERLEAVING_COST = 10, 4, 6, 6, 3


class TiledProduct(Kernel):
    """The operands are the data, the packed weights and the epilogue's table.

    Where tiles, blocks of channels or steps do not divide their extent, the last is moved back over its neighbour.
    A step so moved has zero weights for the elements that it repeats.
    """

    tuned = True

    def __init__(self, kind: str, window: Window, filters: ByteFilters, data_dtype: str) -> None:
        self.name = f"{kind} {filters.core.name} ({filters.epilogue.name})"
        self.window, self.filters, self.data_dtype = window, filters, data_dtype
        self.pixels = window.data_shape[0] * math.prod(window.positions)
        self.multiply_adds = self.pixels * filters.weights.size
        self.gather = Gather.of(filters.core, window, filters.weights.shape[3], filters.zero_point)
        self.groups = window.data_shape[3] // self.gather.channels
        self.channels = len(filters.weights) // self.groups  # of one group
        self.depth = self.gather.elements
        largest = int(np.abs(filters.weights).sum((1, 2, 3)).max()) * max(map(abs, limits(data_dtype)))
        has_least_byte = filters.weights.min() - filters.weight_offset == -128
        factors = Factors(data_dtype, self.depth, filters.weight_offset, largest, bool(has_least_byte))
        self.products = filters.core.products(factors)
        self.steps = count_tiles(self.depth, self.products.depth)
        self.tile = min(filter(self._fits, self.products.tiles), key=self._instructions)
        self.blocks = count_tiles(self.channels, self.tile.channels)
        self.gathers = window.size != (1, 1) or any(window.padding) or self.depth < self.products.depth
        self.interleaves = self.tile.pixels > 1

    def apply(self, data: Array) -> Array:
        channels = np.arange(self.groups)[:, None, None] * self.channels + tile_members(
            self.channels, self.tile.channels
        )
        table = self.filters.table(channels, self.products.data_offset(self.tile))
        return as_tuple(self(data, self.packed_weights(channels), table))[0]

    def packed_weights(self, channels: Array) -> Array:
        """[block, step, ...], where the last axis of `channels` holds the members of a block."""
        filters, depth = self.filters, self.products.depth
        elements = tile_members(self.depth, depth)
        is_new = np.zeros(elements.size, bool)
        is_new[np.unique(elements, return_index=True)[1]] = True
        rows = filters.weights.reshape(-1, self.depth)[channels.reshape(-1, self.tile.channels)]
        weights = filters.as_bytes(rows[..., elements.ravel()] * is_new).reshape(*rows.shape[:2], self.steps, depth)
        return self.products.pack(weights.swapaxes(1, 2), self.tile)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """The result, and then as scratch: one window, and the tile's interleaved windows."""
        products = self.products
        shape = self.window.data_shape[0], *self.window.positions, len(self.filters.weights)
        window = TensorType((max(self.depth, products.depth),), self.data_dtype)
        interleaved = TensorType((self.steps, products.operand_count, self.tile.pixels), products.operand_dtype)
        scratch = [type for type, is_used in ((window, self.gathers), (interleaved, self.interleaves)) if is_used]
        return TensorType(shape, self.filters.out_dtype), *scratch

    @property
    def leads(self) -> Mapping[int, int]:
        is_copied = (self.gathers or self.interleaves) and self.groups == 1
        pixel_bytes = len(self.filters.weights) * size_of(self.filters.out_dtype)
        members = tile_members(self.pixels, self.tile.pixels)
        return {0: self.window.lead(members, size_of(self.data_dtype), pixel_bytes, is_copied)}

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table = operands
        tile, pitch = self.tile, len(self.filters.weights)
        step_size = self.products.depth * tile.channels // size_of(weights.dtype)
        entries = tile.channels // self.filters.core.lanes
        with tiles(builder, self.pixels, tile.pixels) as (_, first), builder.loop(self.groups) as group:
            with builder.loop(tile.pixels) as pixel:
                source = self._window(builder, data + group * self.gather.channels, first + pixel, results[1:])
                if self.interleaves:
                    self._interleave(builder, source, results[-1] + pixel)
                    source = results[-1]
            with tiles(builder, self.channels, tile.channels) as (number, channel):
                block = group * self.blocks + number
                entry = table + block * entries * self.filters.epilogue.entry_bytes
                totals = self._sums(builder, source, weights + block * self.steps * step_size, step_size, entry)
                self._store(builder, totals, entry, results[0] + first * pitch + group * self.channels + channel)

    def _window(self, builder: Builder, data: Pointer, pixel: Index, scratch: Sequence[Pointer]) -> Pointer:
        """The elements that a pixel's sums read, as one run."""
        _, height, width, depth = self.window.data_shape
        if self.window.is_pointwise and not self.gathers:
            return data + pixel * depth
        row, column = divmod(pixel, self.window.positions[1])
        image, row = divmod(row, self.window.positions[0])
        data += image * (height * width * depth)
        top, left = corner = corner_of(self.window, row, column)
        if not self.gathers:
            return data + (top * width + left) * depth
        self.gather.emit(builder, data, corner, scratch[0])
        return scratch[0]

    def _interleave(self, builder: Builder, window: Pointer, target: Pointer) -> None:
        products, pixels = self.products, self.tile.pixels
        for source, step, offsets in self._trips(builder, window, products.depth, 4):
            interleaved = anchored(builder, target + step * products.operand_count * pixels)
            operands = (value for offset in offsets for value in products.operands(builder, source + offset, self.tile))
            for number, operand in enumerate(operands):
                (interleaved + number * pixels).store(operand)

    def _trips(
        self, builder: Builder, data: Pointer, step_size: int, most: int, is_packed: bool = False
    ) -> Iterator[tuple[Pointer, Index, Sequence[int]]]:
        """Yields a trip's data, its first step, and its steps' offsets: once inside a loop, and once for any rest."""
        whole = self.steps if is_packed else self.depth // self.products.depth
        trip = _trip_length(self.steps, whole, most)
        looped = whole // trip * trip if self.steps > trip else 0
        if looped:
            with builder.loop(builder.opaque(looped // trip, data) if looped > trip else 1) as number:
                yield (
                    anchored(builder, data + number * trip * step_size),
                    number * trip,
                    range(0, trip * step_size, step_size),
                )
        if looped < self.steps:
            last = (self.steps - 1) * step_size if is_packed else max(self.depth - step_size, 0)
            offsets = [min(step * step_size, last) - looped * step_size for step in range(looped, self.steps)]
            yield anchored(builder, data + looped * step_size), Index(looped), offsets

    def _sums(
        self, builder: Builder, data: Pointer, weights: Pointer, step_size: int, entry: Pointer
    ) -> list[list[Value]]:
        """By pixel and by vector of channels. Wide sums take 32 bits for one trip, which is too short to overflow."""
        products, tile = self.products, self.tile
        starts = partial(self._starts, builder, entry)
        initial = [builder.bind(value) for value in products.begin(starts())]
        sums = [[builder.variable(value) for value in initial] for _ in range(tile.pixels)]
        wide: Sums = []
        if self.filters.is_wide:
            zero = Value.constant(0, "int64", self.filters.core.lanes)
            wide = [[builder.variable(zero) for _ in range(tile.channels // zero.lanes)] for _ in sums]
        stride = products.operand_count * tile.pixels if self.interleaves else products.depth
        for source, first, offsets in self._trips(builder, data, stride, products.unrolled_steps, self.interleaves):
            factors = anchored(builder, weights + first * step_size)
            for step, offset in enumerate(offsets):
                products.multiply(builder, sums, self._operands(builder, source + offset), factors + step * step_size)
            for totals, partials in zip(wide, sums, strict=False):
                ended = products.end(builder, [part.value for part in partials], starts())
                for total, value in zip(totals, ended, strict=True):
                    total.assign(total.value + value.astype("int64"))
                for part in partials:
                    part.assign(part.value.like(0))
        if wide:
            return [[total.value for total in totals] for totals in wide]
        last = starts()
        return [products.end(builder, [total.value for total in totals], last) for totals in sums]

    def _operands(self, builder: Builder, source: Pointer) -> list[list[Value]]:
        if not self.interleaves:
            return [self.products.operands(builder, source, self.tile)]
        pixels, count = self.tile.pixels, self.products.operand_count
        return [[(source + number * pixels + pixel).load() for number in range(count)] for pixel in range(pixels)]

    def _starts(self, builder: Builder, entry: Pointer) -> list[Value]:
        epilogue, lanes = self.filters.epilogue, self.filters.core.lanes
        vectors = range(self.tile.channels // lanes)
        if self.filters.is_wide:
            return [Value.constant(0, "int32", lanes) for _ in vectors]
        return [epilogue.start(entry + vector * epilogue.entry_bytes) for vector in vectors]

    def _store(self, builder: Builder, totals: list[list[Value]], entry: Pointer, target: Pointer) -> None:
        epilogue, lanes, pitch = self.filters.epilogue, self.filters.core.lanes, len(self.filters.weights)
        for vector, first in enumerate(range(0, min(self.channels, self.tile.channels), lanes)):
            for pixel, sums in enumerate(totals):
                cell = Cell(sums[vector], entry + vector * epilogue.entry_bytes, Index(), min(lanes, self.channels))
                (target + pixel * pitch + first).store(epilogue.results(builder, [cell]).pick(range(cell.count)))

    def _fits(self, tile: Tile) -> bool:
        return tile.pixels <= self.pixels

    def _instructions(self, tile: Tile) -> float:
        trips = count_tiles(self.steps, self.products.unrolled_steps)
        block = self.steps * self.products.instructions(tile) + trips * _TRIP_COST + _BLOCK_COST
        block += tile.channels * (_CHANNEL_COST + tile.pixels * _OUTPUT_COST)
        interleaving = _INTERLEAVING_COST * self.steps * self.products.operand_count * tile.pixels * (tile.pixels > 1)
        return count_tiles(self.pixels, tile.pixels) * (
            count_tiles(self.channels, tile.channels) * block + interleaving
        )


def _trip_length(steps: int, whole: int, most: int) -> int:
    """The steps in a trip. Of the longer ones, that which needs the least code, since the rest is unrolled too."""
    if steps <= most:
        return steps
    return min(
        range(most, most // 2, -1),
        key=lambda trip: (steps - whole // trip * trip > 0, trip + steps % trip * 4 - 2 * trip),
    )
