"""Which channels and pixels fill the lanes of a depthwise kernel, and the choice among those layouts.

A narrow block is one vector of sums, so each row that it loads fills only a part of a register. A wide block loads
whole registers and transposes them into several vectors, which takes a third of the shuffles. If a layer has too few
channels for that, the row is cut into segments, and the register holds one pixel of each. The segments either follow
each other, or take the pixels in turns, so that one load serves them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Operand, Pointer, Value, join, splat
from relay_qext.kernel.convolution.band import Band
from relay_qext.kernel.isa import Dot, InstructionSet, conversion_offset, convert
from relay_qext.kernel.loops import count_tiles, load_partly, tile_members
from relay_qext.kernel.window import Window

_EPILOGUE_INSTRUCTIONS = 3  # for a vector of sums, roughly
_EPILOGUE_PARAMETERS = 3
_LOAD_COST = 0.4  # in instructions, for a constant that finds no register
_INSERTION_COST = 1.7  # in instructions, to load a further segment into a register
_SPILL_COST = 3  # in instructions, for each vector of a step that finds no register
_MOST_TURNS = 16  # the steps at a row's edges load each segment's pixel by itself
_SWEEP_COST = 20  # in instructions, to begin a row


@dataclass(frozen=True)
class Block:
    """One step of the kernel computes `columns` adjacent outputs in each row of the band and in each segment."""

    instructions: InstructionSet
    dot: Dot
    band: Band
    columns: int
    vectors: int = 1  # of sums, for each of those outputs
    segments: int = 1
    takes_turns: bool = False  # only with one column, a stride of 1, and segments that divide the row

    @property
    def channels(self) -> int:
        return self.vectors * self.instructions.lanes // self.segments

    @property
    def segment_width(self) -> int:
        """In outputs. It is a whole number of steps, unless that is more than the row has."""
        width = self.band.window.positions[1]
        return min(count_tiles(width, self.segments * self.columns) * self.columns, width)

    @property
    def segment_starts(self) -> list[int]:
        """The last segments are moved back, so that they end with the row."""
        if self.takes_turns:
            return list(range(self.segments))
        last = self.band.window.positions[1] - self.segment_width
        return [min(segment * self.segment_width, last) for segment in range(self.segments)]

    @property
    def spacing(self) -> int:
        """The distance between two successive outputs of a segment."""
        return self.segments if self.takes_turns else 1

    @property
    def stride(self) -> int:
        """Likewise for their windows."""
        return self.spacing * self.band.window.strides[1]

    @property
    def kept_columns(self) -> int:
        """How many columns of data a step shares with the next."""
        return max(0, self.band.window.span(1, 1) - self.stride)

    @property
    def order(self) -> NDArray[np.int64]:
        """[vector, lane]: the element of a loaded row that each lane computes."""
        if self.vectors == 1:
            return np.arange(self.instructions.lanes)[None]
        return self.instructions.transposed_order(self.vectors)

    def members(self, channels: int) -> NDArray[np.int64]:
        """[block, vector, lane]: the channel of each lane."""
        members: NDArray[np.int64] = tile_members(channels, self.channels)[:, self.order % self.channels]
        return members

    def read(self, builder: Builder, rows: Sequence[Sequence[Pointer | None]], padding: Operand) -> list[Value]:
        """The dot's data operands for a group of rows, from each row's pixel in each segment. None is padding."""
        source = next(pixel.dtype for row in rows for pixel in row if pixel)
        count = self.band.window.data_shape[3]

        def load(pixel: Pointer | None) -> Value:
            return load_partly(builder, pixel, count, self.channels) if pixel else splat(padding, source, self.channels)

        def load_row(row: Sequence[Pointer | None]) -> Value:
            if self.takes_turns and row[0] and all(row):
                return row[0].load(self.segments * count)
            return join([load(pixel) for pixel in row])

        loaded = list(map(load_row, rows))
        if self.vectors == 1:
            return [builder.bind(self.instructions.interleave(builder, loaded, self.dot))]
        return self.instructions.transpose(builder, [convert(row, self.dot.data_dtype) for row in loaded], self.vectors)

    def padding(self, number: Operand, source: str) -> list[Value]:
        """What `read` would give for padding alone."""
        converted = number + conversion_offset(source, self.dot.data_dtype)
        return [splat(converted, self.dot.data_dtype, self.instructions.lanes * self.dot.depth)] * self.vectors

    @property
    def window_vectors(self) -> int:
        """How many vectors of data or weights one step reads, whichever is more. The code grows with it."""
        window = self.band.window
        return len(self.band.groups) * self.vectors * max(window.span(1, self.columns), window.size[1] * self.band.rows)

    @property
    def constants(self) -> int:
        """The vectors of weights and of the epilogue's parameters that a step reads."""
        return self.vectors * (len(self.band.terms) + _EPILOGUE_PARAMETERS)

    @property
    def reloads_constants(self) -> bool:
        """Whether each step loads them again. Too many for the registers, they would only be copied to the stack."""
        return self.vectors > 1 and self.constants > 1.25 * self.instructions.registers

    @property
    def cost(self) -> float:
        """The vector instructions for one image."""
        band, window, outputs = self.band, self.band.window, self.band.rows * self.vectors
        loads, pieces = sum(map(len, band.groups)), 1 if self.takes_turns else self.segments
        if self.dot.depth == 1:  # nothing is interleaved
            read = float(loads)
        elif self.vectors == 1:  # for each row a load, a shuffle and a merge
            read = 3.0 * loads
        else:  # inserting the segments, widening, and the rounds of the transposition
            widens = self.dot.data_dtype == "int16"
            rounds = len(band.groups) * self.vectors * (self.vectors // 2)
            read = loads * (0.25 + _INSERTION_COST * (pieces - 1) + widens) + rounds
        dots = len(band.terms) * self.vectors * self.dot.instructions
        stores = band.rows * pieces * (1 if self.vectors == 4 * pieces else 1.75)
        column = dots + read * min(self.stride, window.span(1, 1)) + _EPILOGUE_INSTRUCTIONS * outputs + stores
        live = (self.kept_columns + 1) * len(band.groups) * self.vectors + self.columns * outputs + 2
        spare = self.instructions.registers - live
        column += _SPILL_COST * max(0, -spare) / self.columns
        column += _LOAD_COST * min(self.constants, max(0, self.constants - spare)) / self.columns
        sweep = self.segment_width * column + self.kept_columns * read + _SWEEP_COST
        return count_tiles(window.positions[0], band.rows) * count_tiles(window.data_shape[3], self.channels) * sweep


def blocks(instructions: InstructionSet, dot: Dot, window: Window) -> Iterator[Block]:
    """The layouts that suit a layer."""
    height, width = window.positions
    for rows in range(1, min(height, 2) + 1):
        band = Band(window, rows, dot.depth, dot.in_order)
        # Four vectors of sums narrow into one of bytes.
        yield Block(instructions, dot, band, min(4 // rows, width))
        if instructions.shuffled_lanes and dot.depth > 1:
            turns, rest = divmod(dot.depth * instructions.lanes, window.data_shape[3])
            if 1 < turns <= _MOST_TURNS and not rest and width % turns == 0 and window.strides[1] == 1:
                yield Block(instructions, dot, band, 1, dot.depth, turns, takes_turns=True)
            for segments in (1, 2, 4)[: dot.depth.bit_length()]:
                for columns in (1, 2, 4):
                    block = Block(instructions, dot, band, columns, dot.depth, segments)
                    sums = rows * columns * dot.depth
                    # A longer step only spreads the cost of loading the constants.
                    is_useful = sums == max(4, rows * dot.depth) or (block.reloads_constants and 4 < sums <= 16)
                    if is_useful and block.channels <= window.data_shape[3] and columns <= width:
                        yield block
