"""The loop over the depth of a tile: from its pixels' windows and a block of packed filters to their sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, size_of
from relay_qext.graph import TensorType
from relay_qext.kernel.loops import count_tiles, tile_members
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.microcontroller.products import Products, Sums, Tile
from relay_qext.kernel.restraints import anchored, rolled_loop

_INTERLEAVED_STEPS = 4  # in one trip of that loop
# For the choice of a tile, in instructions.
_BLOCK_COST, _CHANNEL_COST, _OUTPUT_COST, _TRIP_COST, _INTERLEAVING_COST = 10, 4, 6, 10, 3


@dataclass(frozen=True)
class Accumulation:
    """A last step that would pass the end of the window is moved back. It has zero weights for what it repeats."""

    filters: ByteFilters
    products: Products
    tile: Tile

    @cached_property
    def steps(self) -> int:
        return count_tiles(self.products.factors.depth, self.products.depth)

    @property
    def interleaves(self) -> bool:
        return self.tile.pixels > 1

    @property
    def interleaved_type(self) -> TensorType:
        return TensorType((self.steps, self.products.operand_count, self.tile.pixels), self.products.operand_dtype)

    def instructions(self, pixels: int, channels: int) -> float:
        """Roughly, for a whole layer."""
        products, tile = self.products, self.tile
        trips = count_tiles(self.steps, products.unrolled_steps(tile))
        block = self.steps * products.instructions(tile) + trips * _TRIP_COST + _BLOCK_COST
        block += tile.channels * (_CHANNEL_COST + tile.pixels * _OUTPUT_COST)
        interleaving = _INTERLEAVING_COST * self.interleaved_type.size if self.interleaves else 0
        return count_tiles(pixels, tile.pixels) * (count_tiles(channels, tile.channels) * block + interleaving)

    def pack(self, channels: NDArray[np.int64]) -> NDArray[Any]:
        """The weights, given the [block, channel] of each."""
        elements = tile_members(self.products.factors.depth, self.products.depth).ravel()
        is_new = np.zeros(len(elements), bool)
        is_new[np.unique(elements, return_index=True)[1]] = True
        rows = self.filters.weights[channels].reshape(*channels.shape, -1)[..., elements] * is_new
        steps = self.filters.as_bytes(rows).reshape(*channels.shape, self.steps, -1)
        if not self.products.dropped:
            return self.products.pack(steps.swapaxes(1, 2))
        whole = self.products.pack(steps[:, :, :-1].swapaxes(1, 2)).reshape(len(channels), -1)
        last = np.ascontiguousarray(steps[:, :, -1, self.products.dropped :]).reshape(len(channels), -1)
        return np.hstack([whole, last.view(whole.dtype)])

    def interleave(self, builder: Builder, window: Pointer, rows: int, pitch: int, target: Pointer) -> None:
        """Write one pixel's operands, which lie as many apart as the tile has pixels.

        The window's `rows` begin `pitch` apart. If there are several, each is a whole number of steps.
        """
        products, pixels, count = self.products, self.tile.pixels, self.steps // rows
        with rolled_loop(builder, rows) as row:
            for step in chain.from_iterable(_trips(builder, count, _INTERLEAVED_STEPS, self._whole_steps // rows)):
                operands = products.operands(builder, window + row * pitch + self._start(step), self.tile)
                for number, operand in enumerate(operands):
                    (target + ((row * count + step) * products.operand_count + number) * pixels).store(operand)

    def totals(
        self, builder: Builder, data: Pointer, weights: Pointer, block: Index, entry: Pointer
    ) -> list[list[Value]]:
        """By pixel and by vector of channels. `data` is the one window, or else the interleaved ones."""
        products, tile, lanes = self.products, self.tile, self.filters.core.lanes
        step_size = products.depth * tile.channels // size_of(weights.dtype)
        weights += block * (self.steps * step_size - products.dropped * tile.channels // size_of(weights.dtype))
        starts = [self.filters.start(entry, vector) for vector in range(tile.channels // lanes)]
        initial = [builder.bind(value) for value in products.begin(starts)]
        sums = [[builder.variable(value) for value in initial] for _ in range(tile.pixels)]
        wide: Sums = []
        if self.filters.is_wide:
            wide = [[builder.variable(Value.constant(0, "int64", lanes)) for _ in starts] for _ in sums]
        regular_steps = self.steps if self.interleaves else self._whole_steps
        for steps in _trips(builder, self.steps, products.unrolled_steps(tile), regular_steps):
            first, factors = data + self._start(steps[0], self.interleaves), weights + steps[0] * step_size
            if lanes == 1:  # Helium's pointers advance as they load
                first, factors = anchored(builder, first), anchored(builder, factors)
            for number, step in enumerate(steps):
                source = first + (self._start(step, self.interleaves) - self._start(steps[0], self.interleaves))
                is_last = isinstance(step, int) and step == self.steps - 1
                multiply = products.multiply_last if is_last else products.multiply
                multiply(builder, sums, self._operands(builder, source), factors + number * step_size)
            self._carry(builder, sums, wide, starts)
        if wide:
            return [[total.value for total in pixel] for pixel in wide]
        return [products.end(builder, [total.value for total in pixel], starts) for pixel in sums]

    def _carry(self, builder: Builder, sums: Sums, wide: Sums, starts: Sequence[Value]) -> None:
        """Move the sums into the wide ones, if there are any. One trip is too short to overflow 32 bits."""
        for totals, parts in zip(wide, sums, strict=False):
            ended = self.products.end(builder, [part.value for part in parts], starts)
            for total, value in zip(totals, ended, strict=True):
                total.assign(total.value + value.astype("int64"))
            for part in parts:
                part.assign(part.value.like(0))

    def _operands(self, builder: Builder, data: Pointer) -> list[list[Value]]:
        if not self.interleaves:
            return [self.products.operands(builder, data, self.tile)]
        pixels, count = self.tile.pixels, self.products.operand_count
        return [[(data + number * pixels + pixel).load() for number in range(count)] for pixel in range(pixels)]

    @property
    def _whole_steps(self) -> int:
        """Those that are not moved back."""
        return self.products.factors.depth // self.products.depth

    def _start(self, step: Offset, is_interleaved: bool = False) -> Offset:
        """Where a step's data begins. A step inside a loop is never the one that is moved back."""
        if is_interleaved:
            return step * self.products.operand_count * self.tile.pixels
        start = step * self.products.depth
        return (
            min(start, max(self.products.factors.depth - self.products.depth, 0)) if isinstance(start, int) else start
        )


def _trips(builder: Builder, steps: int, most: int, regular: int) -> Iterator[Sequence[Offset]]:
    """Yields the steps of a trip inside a loop, and then any that remain. Only the `regular` ones may be looped."""
    looped = 0
    if steps > most:
        trip = min(range(most, most // 2, -1), key=lambda length: regular % length)
        looped = regular - regular % trip
        with rolled_loop(builder, looped // trip) as number:
            yield [number * trip + step for step in range(trip)]
    if looped < steps:
        yield range(looped, steps)
