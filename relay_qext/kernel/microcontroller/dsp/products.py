"""Sums of products by SMLAD, which takes two depths at a time.

A word of weights holds two depths of two channels, as the bytes even, odd, even, odd. SXTB16 widens the even channel's.
The odd channel's need no widening: read as it lies, each half is 256 * odd + even, once the odd byte has been lowered
by 1 where the even one is negative. So that sum is 256 * Σ odd + Σ even, from which the even sum is taken off later.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.microcontroller.dsp.instructions import Halves
from relay_qext.kernel.microcontroller.products import Products, Sums, Tile
from relay_qext.kernel.restraints import pinned

_FEWEST_MIXED_STEPS = 5  # with fewer, parting the two sums costs more than widening would


@dataclass(frozen=True)
class PairedProducts(Products):
    halves: Halves

    @property
    def mixes_channels(self) -> bool:
        """Whether the odd channel's weights go unwidened. Its sum is then known only modulo 2^24."""
        factors = self.factors
        is_exact = factors.largest_sum < 2**23 and not factors.weight_offset and not factors.has_least_byte
        return is_exact and not factors.keeps_bytes and factors.depth >= _FEWEST_MIXED_STEPS * self.depth

    @property
    def depth(self) -> int:
        return 4

    @property
    def tiles(self) -> list[Tile]:
        return [Tile(4, 2), Tile(3, 2), Tile(2, 2), Tile(1, 6), Tile(1, 4), Tile(1, 2)]

    def unrolled_steps(self, tile: Tile) -> int:
        return 8

    def instructions(self, tile: Tile) -> float:
        data = 2 * tile.pixels if tile.pixels > 1 else 3
        return 2 * tile.pixels * tile.channels + data + tile.channels * (2 if self.mixes_channels else 3)

    @property
    def operand_dtype(self) -> str:
        return "int32"

    @property
    def operand_count(self) -> int:
        return 2

    def operands(self, builder: Builder, window: Pointer, tile: Tile) -> list[Value]:
        if window.dtype == "int16":
            return [(window + first).load(2).view("int32") for first in (0, 2)]
        word = builder.bind(window.load(4).view("int32"))
        return [self.halves.extend(word, odd, window.dtype) for odd in (False, True)]

    def pack(self, weights: NDArray[np.int8]) -> NDArray[Any]:
        """[block, step, operand, pair of channels] of words. Widened bytes pair depth 0 with 2, and 1 with 3."""
        depths = [0, 1, 2, 3] if self.factors.data_dtype == "int16" else [0, 2, 1, 3]
        pairs = weights[..., depths].reshape(*weights.shape[:2], -1, 2, 2, 2)
        words = pairs.transpose(0, 1, 4, 2, 5, 3).copy()
        if self.mixes_channels:
            words[..., 1] -= words[..., 0] < 0
        return words.reshape(*weights.shape[:2], -1).view(np.int32)

    def begin(self, starts: Sequence[Value]) -> list[Value]:
        """A mixed sum begins as its even one does, so that the difference of the two is 256 * Σ odd."""
        return [starts[channel & ~1] for channel in range(len(starts))] if self.mixes_channels else list(starts)

    def multiply(self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer) -> None:
        pairs, offset = len(sums[0]) // 2, self.factors.weight_offset
        for operand in range(2):
            data = [pixel[operand] for pixel in operands]
            for pair in range(pairs):
                word = builder.bind((weights + operand * pairs + pair).load())
                even = builder.bind(self.halves.extend(word, False, offset=offset))
                odd = word if self.mixes_channels else builder.bind(self.halves.extend(word, True, offset=offset))
                for pixel, totals in enumerate(sums):
                    data[pixel] = builder.bind(data[pixel])
                    for total, factor in zip(totals[2 * pair :], (even, odd), strict=False):
                        total.assign(pinned(builder, self.halves.multiply(builder, total.value, data[pixel], factor)))

    def end(self, builder: Builder, sums: Sequence[Value], starts: Sequence[Value]) -> list[Value]:
        totals = list(sums)
        for odd in range(1, len(sums), 2) if self.mixes_channels else ():
            difference = sums[odd].wrapping("Sub", sums[odd - 1])
            totals[odd] = builder.bind(starts[odd] + (difference >> 8))
        return totals
