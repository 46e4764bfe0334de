"""The inner loop of a convolution or a dense layer: sums of products, for a tile of pixels and of output channels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value, Variable
from relay_qext.kernel.restraints import pinned

Sums = Sequence[Sequence[Variable]]  # by pixel, and then by channel


@dataclass(frozen=True)
class Factors:
    """What a layer multiplies."""

    data_dtype: str
    depth: int  # the products in one sum
    channels: int
    weight_offset: int  # a weight is its stored byte plus this
    largest_sum: int  # bounds the magnitude of any sum of products
    has_least_byte: bool  # whether any stored weight is -128
    keeps_bytes: bool = False  # whether packing may only reorder the weights


class Tile(NamedTuple):
    pixels: int
    channels: int


@dataclass(frozen=True)
class Products(ABC):
    """A step multiplies `depth` adjacent elements of each pixel's window by each channel's weights.

    A tile of one pixel reads its window as it lies. For more, the windows are first interleaved, step by step, in the
    form in which the instructions take them. That is done once, and serves all the channels.
    """

    factors: Factors

    @property
    @abstractmethod
    def depth(self) -> int: ...

    @property
    @abstractmethod
    def tiles(self) -> list[Tile]:
        """Those whose sums fit the registers."""

    @abstractmethod
    def unrolled_steps(self, tile: Tile) -> int:
        """The most steps in one trip of the loop."""

    @abstractmethod
    def instructions(self, tile: Tile) -> float:
        """For one step."""

    @property
    def operand_dtype(self) -> str:
        """The type of what `operands` gives."""
        return self.factors.data_dtype

    @property
    def operand_count(self) -> int:
        return 1

    @property
    def dropped(self) -> int:
        """How many weights of each channel's last step are not stored. Otherwise they would be zeros."""
        return 0

    def data_offset(self, tile: Tile) -> int:
        """What `operands` adds to every element."""
        return 0

    def operands(self, builder: Builder, window: Pointer, tile: Tile) -> list[Value]:
        """One step's data, for one pixel."""
        return [window.load(self.depth)]

    def pack(self, weights: NDArray[np.int8]) -> NDArray[Any]:
        """From [block, step, channel, depth] to the order in which `multiply` reads. The first two axes stay."""
        return weights

    def begin(self, starts: Sequence[Value]) -> list[Value]:
        """A pixel's sums before the first step, given the start of each vector of channels."""
        return list(starts)

    @abstractmethod
    def multiply(self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer) -> None:
        """One step. `operands` holds each pixel's, and they are loaded where they are first bound."""

    def multiply_last(
        self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer
    ) -> None:
        """The last step. If it has `dropped` weights, each channel's others lie side by side."""
        self.multiply(builder, sums, operands, weights)

    def end(self, builder: Builder, sums: Sequence[Value], starts: Sequence[Value]) -> list[Value]:
        """A pixel's totals, for each vector of channels."""
        return list(sums)


@dataclass(frozen=True)
class ScalarProducts(Products):
    """One multiplication for each product. A step loads each weight and each element once."""

    registers: int
    has_signed_loads: bool  # with a constant offset, which Thumb-1 lacks; bytes are then kept unsigned if they can be

    @property
    def depth(self) -> int:
        return 1

    @property
    def tiles(self) -> list[Tile]:
        """Beside the sums live the shorter side's factors, one of the other's, and two pointers."""
        candidates = [Tile(pixels, channels) for pixels in range(1, 5) for channels in range(1, 5)]
        return [tile for tile in candidates if tile.pixels * tile.channels + min(tile) + 3 <= self.registers]

    def unrolled_steps(self, tile: Tile) -> int:
        return 16 if max(tile) <= 2 else 8  # Thumb-1's loads reach 32 bytes

    def instructions(self, tile: Tile) -> float:
        return tile.pixels * tile.channels + tile.pixels + tile.channels * (1 if self.has_signed_loads else 2)

    @property
    def operand_dtype(self) -> str:
        return "uint8" if self.data_offset(Tile(2, 1)) else self.factors.data_dtype

    def data_offset(self, tile: Tile) -> int:
        return 128 if self.factors.data_dtype == "int8" and tile.pixels > 1 and not self.has_signed_loads else 0

    @property
    def _lifts_weights(self) -> bool:
        return not self.has_signed_loads and not self.factors.keeps_bytes

    def pack(self, weights: NDArray[np.int8]) -> NDArray[Any]:
        return weights.view(np.uint8) ^ 128 if self._lifts_weights else weights

    def operands(self, builder: Builder, window: Pointer, tile: Tile) -> list[Value]:
        return [window.load().view("uint8") ^ 128 if self.data_offset(tile) else window.load()]

    def multiply(self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer) -> None:
        data = [operand.astype("int32") for (operand,) in operands]
        offset = self.factors.weight_offset - (128 if self._lifts_weights else 0)
        factors = [(weights + channel).load().astype("int32") + offset for channel in range(len(sums[0]))]
        if len(data) < len(factors):
            held, streamed, totals = data, factors, list(zip(*sums, strict=True))
        else:
            held, streamed, totals = factors, data, list(map(tuple, sums))
        held = [builder.bind(value) for value in held]
        for value, row in zip(streamed, totals, strict=True):
            loaded = builder.bind(value)
            for other, total in zip(held, row, strict=True):
                total.assign(pinned(builder, total.value + loaded * other))
