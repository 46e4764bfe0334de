"""A layer's weights in the order in which its kernel reads them.

The order does not depend on the number of rows, so signatures that share a layer also share its packed weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Pointer, Value, size_of
from relay_qext.graph import Array, take
from relay_qext.graph.large import derived_once
from relay_qext.kernel.dynamic.multipliers import Multiplier
from relay_qext.kernel.loops import count_tiles, tile_members
from relay_qext.quant.packed_matrix import Matrix, PackedMatrix, pieces
from relay_qext.quant.packing import fits_float16, pack_fields

_REGISTERS_PER_VECTOR = 8  # of a panel, which leaves room for the sums of six rows


# One step's weights for each vector of a panel, by block, word and field.
Factors: TypeAlias = Callable[[Index, Index, int], list[Value]]


@dataclass(frozen=True)
class ScaleFormat:
    dtype: str
    holds: Callable[[NDArray[np.float32]], bool]
    encode: Callable[[NDArray[np.float32]], NDArray[Any]]
    decode: Callable[[Value], Value]


_FLOAT32 = ScaleFormat("float32", lambda scales: True, lambda scales: scales, lambda stored: stored)
_FLOAT16 = ScaleFormat(
    "float16", fits_float16, lambda scales: scales.astype(np.float16), lambda stored: stored.astype("float32")
)
_BFLOAT16 = ScaleFormat(
    "uint16",
    lambda scales: not (scales.view(np.uint32) & 0xFFFF).any(),
    lambda scales: (scales.view(np.uint32) >> 16).astype(np.uint16),
    lambda stored: (stored.astype("uint32") << 16).view("float32"),
)


class Panels:
    """A panel is a few vectors of output channels. It holds each block's words, [word, vector], and then its scales.

    Without `block_scales`, a whole row is one block. A block is padded to whole words.
    """

    def __init__(self, multiplier: Multiplier, weights: Matrix, block_scales: NDArray[np.float32] | None) -> None:
        self.multiplier, self._weights, self._block_scales = multiplier, weights, block_scales
        instructions = multiplier.instructions
        self.units, self.depth = len(weights), weights.shape[1]
        self.vectors = min(count_tiles(self.units, instructions.lanes), instructions.registers // _REGISTERS_PER_VECTOR)
        self.width = self.vectors * instructions.lanes
        self.channels = tile_members(self.units, self.width)
        self.blocks = 1 if block_scales is None else block_scales.shape[1]
        self.block_depth = self.depth // self.blocks
        self.word_depth = multiplier.fields * multiplier.dot.depth
        self.words = count_tiles(self.block_depth, self.word_depth)  # of a block
        self.padded_block_depth = self.words * self.word_depth
        self.scale_format, self.block_bytes = None, self.words * self.vectors * multiplier.word_bytes
        if block_scales is not None:
            self.scale_format = next(form for form in (_BFLOAT16, _FLOAT16, _FLOAT32) if form.holds(block_scales))
            self.block_bytes += self.width * np.dtype(self.scale_format.dtype).itemsize
        self.nbytes = self.blocks * self.block_bytes  # of a panel
        growth = multiplier.fields * size_of(multiplier.factor_dtype)  # of a word, once it is unpacked
        self.unpacked_bytes = self.blocks * self.words * self.vectors * multiplier.word_bytes * growth

    def pack(self) -> NDArray[np.int8]:
        stored = self._weights.stored if isinstance(self._weights, PackedMatrix) else self._weights
        scales = [] if self._block_scales is None else [self._block_scales]
        return derived_once(self._pack_anew, f"panels of {self.depth} for {self.multiplier}", stored, *scales)

    def _pack_anew(self) -> NDArray[np.int8]:
        packed = np.empty((len(self.channels), self.nbytes), np.int8)
        for panels in pieces(len(packed), self._weights.size):
            packed[panels] = self._pack_panels(self.channels[panels])
        return packed

    def _pack_panels(self, channels: NDArray[np.int64]) -> NDArray[np.int8]:
        multiplier, count = self.multiplier, len(channels)
        weights = self._weights[channels.ravel()].reshape(channels.size, self.blocks, -1)
        weights = np.pad(weights, [(0, 0), (0, 0), (0, self.padded_block_depth - self.block_depth)])
        fields = weights.view(np.uint8) + np.uint8(multiplier.offset)
        fields = fields.reshape(*channels.shape, self.blocks, self.words, multiplier.fields, -1)
        parts = [pack_fields(fields, axis=-2).transpose(0, 2, 3, 1, 4)]
        if self.scale_format and self._block_scales is not None:
            parts.append(self.scale_format.encode(self._block_scales[channels]).transpose(0, 2, 1))
        flat = [np.ascontiguousarray(part).view(np.int8).reshape(count, self.blocks, -1) for part in parts]
        return np.concatenate(flat, 2).reshape(count, -1)

    def rows(self, units: Array) -> Array:
        """The int32 weights of these units, as a graph that gathers them from the packed panels."""
        multiplier, bits, depth = self.multiplier, self.multiplier.bits, self.multiplier.dot.depth
        units = np.clip(units, 0, self.units - 1)
        panel = units // self.width
        lane = units - np.minimum(panel * self.width, max(self.units - self.width, 0))
        block, column = np.divmod(np.arange(self.depth, dtype=np.int32), self.block_depth)
        word, within = np.divmod(column, self.word_depth)
        field, place = np.divmod(within, depth)
        offsets = block * self.block_bytes + word * (self.width * depth) + place
        stored = take(self.pack().reshape(-1), (panel * self.nbytes + lane * depth)[:, None] + offsets)
        # Each field moves to the top of an int32 and back down, which extends its sign.
        return ((stored.astype(np.int32) >> field * bits) - multiplier.offset) << (32 - bits) >> (32 - bits)

    def factors(self, panel: Pointer) -> Factors:
        """They are unpacked in registers, each time that they are read."""
        size = self.multiplier.word_bytes

        def read(block: Index, word: Index, field: int) -> list[Value]:
            first = panel + block * self.block_bytes + word * (self.vectors * size)
            return [self.multiplier.factor((first + vector * size).load(size), field) for vector in range(self.vectors)]

        return read

    def unpack(self, builder: Builder, panel: Pointer) -> Factors:
        """They are unpacked once, onto the stack."""
        dtype, fields, size = self.multiplier.factor_dtype, self.multiplier.fields, self.multiplier.word_bytes
        unpacked, packed = builder.stack(dtype, self.unpacked_bytes // size_of(dtype)), self.factors(panel)

        def places(block: Index, word: Index, field: int) -> list[Pointer]:
            step = (block * self.words + word) * fields + field
            return [unpacked + (step * self.vectors + vector) * size for vector in range(self.vectors)]

        with builder.loop(self.blocks) as block, builder.loop(self.words) as word:
            for field in range(fields):
                for place, factor in zip(places(block, word, field), packed(block, word, field), strict=True):
                    place.store(factor)
        return lambda block, word, field: [place.load(size) for place in places(block, word, field)]

    def scales(self, block: Pointer, vector: int) -> Value:
        """The float32 scales of the block that begins there."""
        assert self.scale_format
        lanes = self.multiplier.instructions.lanes
        stored = (block + self.words * self.vectors * self.multiplier.word_bytes).view(self.scale_format.dtype)
        return self.scale_format.decode((stored + vector * lanes).load(lanes))
