"""Weights that take few values stay in flash as indices into tables, and are expanded a few channels at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.graph import Array, TensorType, as_tuple
from relay_qext.kernel.loops import count_tiles, tile_members
from relay_qext.kernel.microcontroller.convolution import TiledProduct
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.restraints import anchored, rolled_loop, rolled_tiles
from relay_qext.kernel.window import Window

_SLAB_BYTES = 4096  # the most that are expanded at a time, unless one block is larger
_LEAST_SAVING = 512  # in bytes; less would not pay for the code
_LEAST_TRIP = 16  # indices


@dataclass(frozen=True, eq=False)
class Codebook:
    """Blocks of weights, as indices of `bits` bits each. An entry of a table is one weight, or two adjacent ones.

    A trip of the loop expands as many indices as `owners` has, and takes each from the table of that number.
    """

    bits: int
    owners: tuple[int, ...]
    indices: NDArray[np.uint8]  # [block, trip, byte]. The first index is in the lowest bits
    tables: NDArray[Any]  # [block, table, entry], or with one block if all share it

    @classmethod
    def shared(cls, blocks: NDArray[np.int8], dtype: str) -> "Codebook":
        """One table for all. With int16 entries, a lookup gives two weights."""
        entries = _in_trips(blocks, _LEAST_TRIP * np.dtype(dtype).itemsize).view(dtype)
        table, indices = np.unique(entries, return_inverse=True)
        return cls._of((0,) * _LEAST_TRIP, indices.reshape(entries.shape), table[None, None])

    @classmethod
    def by_channel(cls, blocks: NDArray[np.int8], channels: NDArray[np.int8]) -> "Codebook":
        """`channels` says to which channel of its block each weight of one step belongs."""
        owners = np.resize(channels, math.lcm(channels.size, 8))
        weights = _in_trips(blocks, owners.size)
        places = np.arange(len(blocks))[:, None, None], owners, weights.view(np.uint8)
        is_used = np.zeros((len(blocks), owners.max() + 1, 256), bool)
        is_used[places] = True
        tables = np.argsort(~is_used, -1, kind="stable")[..., : is_used.sum(-1).max()].astype(np.int8)
        return cls._of(tuple(owners.tolist()), (np.cumsum(is_used, -1) - 1)[places], tables)

    @classmethod
    def _of(cls, owners: tuple[int, ...], indices: NDArray[Any], tables: NDArray[Any]) -> "Codebook":
        bits = max(1, (tables.shape[-1] - 1).bit_length())
        stream = np.stack([(indices >> bit).astype(np.uint8) & 1 for bit in range(bits)], -1)
        return cls(bits, owners, np.packbits(stream.reshape(*indices.shape[:2], -1), -1, bitorder="little"), tables)

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.tables.nbytes

    def expand(self, builder: Builder, indices: Pointer, tables: Pointer, target: Pointer) -> None:
        """One block. `target` has room for whole trips."""
        _, trips, trip_bytes = self.indices.shape
        size = self.tables.shape[-1]
        with rolled_loop(builder, trips) as trip:
            source = anchored(builder, indices + trip * trip_bytes)
            entries = anchored(builder, target.view(tables.dtype) + trip * len(self.owners))
            loaded: list[Value] = []
            for position, owner in enumerate(self.owners):
                first, shift = divmod(position * self.bits, 8)
                while 8 * len(loaded) < (position + 1) * self.bits:
                    loaded.append(builder.bind((source + len(loaded)).load().astype("int32")))
                word = loaded[first] if shift + self.bits <= 8 else loaded[first] | (loaded[first + 1] << 8)
                index = builder.index((word >> shift) & ((1 << self.bits) - 1), size)
                (entries + position).store((tables + owner * size + index).load())


def _in_trips(blocks: NDArray[np.int8], length: int) -> NDArray[np.int8]:
    """From [block, byte] to [block, trip, byte]. A block repeats to fill its last trip, which adds no new value."""
    count = count_tiles(blocks.shape[1], length)
    return np.ascontiguousarray(blocks[:, np.arange(count * length) % blocks.shape[1]]).reshape(-1, count, length)


class CompressedProduct(TiledProduct):
    """The operands are the data, the indices, their tables, the epilogue's table and the padding. It has one group.

    A slab of output channels has its weights expanded into scratch memory, and is then computed as a layer by itself.
    """

    def __init__(self, kind: str, window: Window, filters: ByteFilters, widest: int | None = None) -> None:
        super().__init__(kind, window, filters, widest)
        self.name = f"compressed {self.name}"
        self.products = filters.core.products(replace(filters.factors, keeps_bytes=True))
        self.accumulation = replace(self.accumulation, products=self.products)
        count, width = len(filters.weights), self.tile.channels
        self.block_bytes = self.accumulation.steps * self.products.depth * width
        prepares_windows = self.gathers or self.pixels > 1  # which each slab does again
        blocks = count_tiles(count, width)
        slabs = count_tiles(blocks, max(1, _SLAB_BYTES // self.block_bytes) if prepares_windows else 1)
        self.channels = min(count, count_tiles(blocks, slabs) * width)
        self.blocks = count_tiles(self.channels, width)
        self.members = tile_members(count, self.channels)[:, tile_members(self.channels, width)]

        packed = self.accumulation.pack(self.members.reshape(-1, width))
        self.weight_dtype = packed.dtype.name
        self.codebook = self._smallest_codebook(np.ascontiguousarray(packed).view(np.int8).reshape(len(packed), -1))

    def _smallest_codebook(self, blocks: NDArray[np.int8]) -> Codebook:
        """Pairs expand twice as fast, so they may take a little more flash."""
        step = np.broadcast_to(np.arange(self.tile.channels)[:, None], (1, 1, self.tile.channels, self.products.depth))
        owners = self.products.pack(step.astype(np.int8, order="C")).ravel().view(np.int8)
        best = min(Codebook.shared(blocks, "int8"), Codebook.by_channel(blocks, owners), key=lambda book: book.nbytes)
        pairs = Codebook.shared(blocks, "int16")
        pairs_fit = pairs.bits <= 8 and self.block_bytes % 2 == 0
        return pairs if pairs_fit and pairs.nbytes <= best.nbytes + _LEAST_SAVING else best

    @property
    def saves_flash(self) -> bool:
        return self.codebook.nbytes + _LEAST_SAVING <= self.filters.weights.size

    def apply(self, data: Array) -> Array:
        table = self.filters.table(self.members, self.products.data_offset(self.tile))
        padding = self.gather.padding(self.filters.zero_point)
        return as_tuple(self(data, self.codebook.indices, self.codebook.tables, table, padding))[0]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """One more scratch tensor holds the slab, and what the last trip writes past it."""
        trip_bytes = len(self.codebook.owners) * self.codebook.tables.itemsize
        words = count_tiles(self.blocks * self.block_bytes + trip_bytes, 4)
        return *super().infer(*operands), TensorType((words,), "int32")

    @property
    def leads(self) -> Mapping[int, int]:
        """Each slab reads all the data again."""
        return super().leads if len(self.members) == 1 else {}

    def part(self, count: int) -> None:
        """Its slabs are not cut further."""

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, indices, tables, table, padding = operands
        output, *scratch, slab = results
        codebook = self.codebook
        table_pitch = codebook.tables[0].size if len(codebook.tables) > 1 else 0
        entry_bytes = self.tile.channels // self.filters.core.lanes * self.filters.epilogue.entry_bytes
        with rolled_tiles(builder, len(self.filters.weights), self.channels) as (number, channel):
            first = number * self.blocks
            with rolled_loop(builder, self.blocks) as block:
                stored = indices + (first + block) * codebook.indices[0].size, tables + (first + block) * table_pitch
                codebook.expand(builder, *stored, slab.view("int8") + block * self.block_bytes)
            layer = data, slab.view(self.weight_dtype), table + first * entry_bytes, padding
            super().emit(builder, layer, [output + channel, *scratch])
