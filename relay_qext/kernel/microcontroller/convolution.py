"""Convolutions and dense layers. A tile of pixels has its windows made ready once, and then meets all the filters."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, size_of
from relay_qext.codegen.kernel import Part
from relay_qext.graph import Array, TensorType, as_tuple
from relay_qext.kernel.loops import count_tiles, tile_members
from relay_qext.kernel.microcontroller.accumulation import Accumulation
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.microcontroller.windows import Corner, Gather
from relay_qext.kernel.restraints import define_restraints, minor_part, rolled_loop, rolled_tiles
from relay_qext.kernel.window import Window

_MOST_REPEATED_WEIGHTS = 2048  # a block that is moved back has its own copy of the filters that it repeats


class TiledProduct(Kernel):
    """The operands are the data, the packed weights, the epilogue's table and the padding.

    Where the tiles do not divide the pixels, or the blocks the channels, the last is moved back over its neighbour.
    """

    tuned = True

    def __init__(self, kind: str, window: Window, filters: ByteFilters, widest: int | None = None) -> None:
        """A tile has at most `widest` pixels."""
        self.name = f"{kind} {filters.core.name} ({filters.epilogue.name})"
        self.kind, self.window, self.filters = kind, window, filters
        self.pixels = window.data_shape[0] * math.prod(window.positions)
        self.multiply_adds = self.pixels * filters.weights.size
        depth = filters.weights.shape[3]
        self.gather = Gather(filters.core, window.data_shape, filters.data_dtype, window.size, window.dilation, depth)
        self.groups = window.data_shape[3] // depth
        self.channels = len(filters.weights) // self.groups  # of one group
        products = filters.core.products(filters.factors)
        tiles = [tile for tile in products.tiles if tile.pixels <= (widest or self.pixels)]
        repeats = {tile: -self.channels % tile.channels * filters.weights[0].size for tile in tiles}
        tiles = [tile for tile in tiles if repeats[tile] <= min(repeats.values()) + _MOST_REPEATED_WEIGHTS]
        if self.pixels == 1 and size_of(filters.out_dtype) >= 4:  # a row of sums is best cut into parts
            tiles = [tile for tile in tiles if not repeats[tile]] or tiles
        candidates = [Accumulation(filters, products, tile) for tile in tiles]
        self.accumulation = min(candidates, key=lambda candidate: candidate.instructions(self.pixels, self.channels))
        self.tile = self.accumulation.tile
        # A window can be interleaved from where it lies, row by row, if each row is a whole number of steps.
        has_solid_rows = self.groups == 1 and window.dilation[1] == 1 and window.size[1] * depth % products.depth == 0
        is_readable = depth >= products.depth if window.size == (1, 1) else has_solid_rows and self.tile.pixels > 1
        self.gathers = any(window.padding) or not is_readable

    def narrower(self) -> "TiledProduct":
        """The same layer with fewer pixels in a tile, which needs less scratch."""
        return type(self)(self.kind, self.window, self.filters, self.tile.pixels - 1)

    def apply(self, data: Array) -> Array:
        firsts = np.arange(self.groups)[:, None, None] * self.channels
        channels = (firsts + tile_members(self.channels, self.tile.channels)).reshape(-1, self.tile.channels)
        table = self.filters.table(channels, self.accumulation.products.data_offset(self.tile))
        padding = self.gather.padding(self.filters.zero_point)
        return as_tuple(self(data, self.accumulation.pack(channels), table, padding))[0]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """The result, and then any scratch: one window, and the tile's interleaved windows."""
        shape = self.window.data_shape[0], *self.window.positions, len(self.filters.weights)
        results = [TensorType(shape, self.filters.out_dtype)]
        if self.gathers:
            results.append(
                TensorType((max(self.gather.elements, self.accumulation.products.depth),), self.gather.dtype)
            )
        if self.accumulation.interleaves:
            results.append(self.accumulation.interleaved_type)
        return tuple(results)

    @property
    def leads(self) -> Mapping[int, int]:
        is_copied = (self.gathers or self.accumulation.interleaves) and self.groups == 1
        sizes = size_of(self.filters.data_dtype), len(self.filters.weights) * size_of(self.filters.out_dtype)
        return {0: self.window.lead(tile_members(self.pixels, self.tile.pixels), *sizes, is_copied)}

    def part(self, count: int) -> Part | None:
        """Some whole blocks of channels, if the layer has one pixel. They have their own weights and table."""
        if self.pixels > 1 or self.groups > 1 or self.gathers or self.channels % (count * self.tile.channels):
            return None
        part = copy(self)
        part.channels, part.multiply_adds = self.channels // count, self.multiply_adds // count
        part.filters = replace(self.filters, weights=self.filters.weights[: part.channels])
        return part, (False, True, True, False)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table, padding = operands
        define_restraints(builder)
        filters, tile, pitch = self.filters, self.tile, len(self.filters.weights)
        with rolled_tiles(builder, self.pixels, tile.pixels) as (_, first), rolled_loop(builder, self.groups) as group:
            source = self._prepare(builder, data + group * self.gather.channels, first, padding, results[1:])
            with rolled_tiles(builder, self.channels, tile.channels) as (number, channel):
                block = group * count_tiles(self.channels, tile.channels) + number
                entry = table + block * (tile.channels // filters.core.lanes * filters.epilogue.entry_bytes)
                totals = self.accumulation.totals(builder, source, weights, block, entry)
                target = results[0] + first * pitch + group * self.channels + channel
                filters.store(builder, totals, entry, target, min(self.channels, tile.channels))

    def _prepare(
        self, builder: Builder, data: Pointer, first: Index, padding: Pointer, scratch: Sequence[Pointer]
    ) -> Pointer:
        """What the products of the tile from pixel `first` read: its one window, or all of them interleaved."""
        if not scratch:
            return self._first_element(data, first)
        with minor_part(builder), rolled_loop(builder, self.tile.pixels) as pixel:
            window = scratch[0] if self.gathers else self._first_element(data, first + pixel)
            if self.gathers:
                self.gather.emit(builder, *self._image_and_corner(data, first + pixel), padding, window)
            if self.accumulation.interleaves:
                rows = 1 if self.gathers else self.window.size[0]
                pitch = self.window.dilation[0] * math.prod(self.window.data_shape[2:])
                self.accumulation.interleave(builder, window, rows, pitch, scratch[-1] + pixel)
        return scratch[-1]

    def _first_element(self, data: Pointer, pixel: Index) -> Pointer:
        if self.window.is_pointwise:
            return data + pixel * self.window.data_shape[3]
        image, corner = self._image_and_corner(data, pixel)
        return self.gather.element(image, *corner)

    def _image_and_corner(self, data: Pointer, pixel: Index) -> tuple[Pointer, Corner]:
        row, column = divmod(pixel, self.window.positions[1])
        image, row = divmod(row, self.window.positions[0])
        return data + image * math.prod(self.window.data_shape[1:]), Corner.of(self.window, row, column)
