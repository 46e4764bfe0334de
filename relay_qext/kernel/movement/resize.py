"""Bilinear resizing of 8-bit images, one axis at a time.

An input row is resized horizontally onto the stack, where it serves all the output rows that are blended from it.
Enlarging by a power of two gives weights of a few bits, and the sums then fit lanes of 16 bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Value, join, size_of
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.finishing import FusibleKernel, Output
from relay_qext.kernel.loops import count_tiles, load_partly, tiles, vectors
from relay_qext.kernel.machine import Machine
from relay_qext.op.resize import Sampling

_BAND_ROWS = 32  # output rows that share the resized input rows, and so one thread's unit of work
_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads


@dataclass(frozen=True, eq=False)
class _Rounding(Epilogue):
    """Drops the fraction of a blend, which cannot leave the range of the data."""

    bits: int
    ties_away: bool
    dtype: str

    name = "shift"

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        if cells[0].sums.dtype == "int32":
            return self.instructions.narrow(builder, [self._round(builder, cell.sums) for cell in cells], 0, self.dtype)
        return self._round(builder, join([cell.sums for cell in cells])).astype(self.dtype)

    def _round(self, builder: Builder, sums: Value) -> Value:
        sums = builder.bind(sums)
        if self.ties_away and self.bits:
            sums = sums + (sums >> (8 * size_of(sums.dtype) - 1))
        return (sums + (1 << self.bits >> 1)) >> self.bits


class BilinearResize(FusibleKernel):
    kind = "bilinear resize"

    def __init__(self, machine: Machine, shape: tuple[int, ...], dtype: str, rows: Sampling, columns: Sampling) -> None:
        self.machine, self.rows, self.columns, self.dtype = machine, rows, columns, dtype
        self.shape, self.pitch = (shape[0], rows.length, columns.length, shape[3]), shape[3]
        self.row_bits, self.column_bits = _weight_bits(rows), _weight_bits(columns)
        bits = self.row_bits + self.column_bits
        self.sum_dtype = dtype.replace("8", "16") if bits <= 8 else "int32"
        self.epilogue = _Rounding(machine.instructions, np.ones(1), np.zeros(1), (), bits, rows.ties_away, dtype)
        self.row_length = columns.length * shape[3]
        self.stack_bytes = 2 * self.row_length * size_of(self.sum_dtype)

    def apply(self, image: Array) -> Array:
        return self(image, _neighbours(self.rows, self.row_bits), _neighbours(self.columns, self.column_bits))

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, row_table, column_table = operands[:3]
        batch, height, _, channels = self.shape
        bands, output = count_tiles(height, _BAND_ROWS), self.output(operands, results[0])
        work = batch * height * self.row_length / self.machine.lanes * _INSTRUCTIONS_PER_VECTOR
        with builder.loop(batch * bands, work > self.machine.parallel_instructions) as band:
            image, number = divmod(band, bands)
            # An output's two input rows are equal or adjacent, so two slots suffice: one for even rows, one for odd.
            resized = builder.stack(self.sum_dtype, 2 * self.row_length)
            held = builder.stack("int32", 2)  # the number of the row in each slot
            held.store(Value.constant(-1, "int32", 2))
            count = builder.value(height - number * _BAND_ROWS).minimum(_BAND_ROWS)
            with builder.loop(builder.index(count, _BAND_ROWS + 1)) as step:
                y = number * _BAND_ROWS + step
                with builder.loop(2) as side:
                    row = builder.index((row_table + y * 3 + side).load(), self.rows.extent)
                    with builder.when(~(held + row % 2).load().equals(builder.value(row))):
                        (held + row % 2).store(builder.value(row))
                        source = data + (image * self.rows.extent + row) * (self.columns.extent * channels)
                        self._resize_row(builder, source, column_table, resized + row % 2 * self.row_length)
                slots = [builder.index((row_table + y * 3 + side).load() & 1, 2) for side in range(2)]
                sources = [resized + slot * self.row_length for slot in slots]
                weight = builder.bind((row_table + y * 3 + 2).load())
                self._blend_rows(builder, sources, weight, output, (image * height + y) * (self.shape[2] * self.pitch))

    def _resize_row(self, builder: Builder, source: Pointer, table: Pointer, target: Pointer) -> None:
        channels = self.shape[3]
        with builder.loop(self.columns.length) as x:
            columns = [builder.index((table + x * 3 + side).load(), self.columns.extent) for side in range(2)]
            weight = builder.bind((table + x * 3 + 2).load())
            for channel, lanes in vectors(builder, channels, 4 * self.machine.lanes // size_of(self.sum_dtype)):
                pair = [(source + column * channels + channel).load(lanes).astype(self.sum_dtype) for column in columns]
                (target + x * channels + channel).store(_blend(builder, pair, weight, self.column_bits))

    def _blend_rows(
        self, builder: Builder, rows: Sequence[Pointer], weight: Value, output: Output, origin: Index
    ) -> None:
        """As one run of the result, or within a concatenation as one for each pixel."""
        lanes = self.machine.lanes
        length = self.row_length if self.pitch == self.shape[3] else self.shape[3]
        width = max(1, min(self.machine.instructions.narrowed_vectors, length // lanes)) * lanes
        piece = width if self.sum_dtype != "int32" else lanes
        with builder.loop(self.row_length // length) as run, tiles(builder, length, width) as (_, start):
            cells = []
            for first in range(0, width, piece):
                pair = [load_partly(builder, row + run * length + start + first, length, piece) for row in rows]
                sums = builder.bind(_blend(builder, pair, weight, self.row_bits))
                for lane in range(0, piece, lanes):
                    offset = origin + run * self.pitch + start + first + lane
                    cells.append(Cell(sums.pick(range(lane, lane + lanes)), None, offset, min(length, lanes)))
            output.store(builder, cells)


def _blend(builder: Builder, pair: Sequence[Value], weight: Value, bits: int) -> Value:
    """A product of 16 bits is as cheap as a shift, and one of 32 is not."""
    first, second = map(builder.bind, pair)
    if not bits:
        return first
    if first.dtype == "int32":
        return (first << bits) + (second - first) * first.splat(weight)
    return first * first.splat(weight * -1 + (1 << bits)) + second * first.splat(weight)


def _weight_bits(sampling: Sampling) -> int:
    """The fraction bits that any weight uses."""
    used = int(np.bitwise_or.reduce(sampling.integer_neighbours()[2])) | 1 << sampling.fraction_bits
    return sampling.fraction_bits + 1 - (used & -used).bit_length()


def _neighbours(sampling: Sampling, bits: int) -> Array:
    """For each output: its two neighbouring inputs, and the weight of the second, with so many fraction bits."""
    before, after, weights = sampling.integer_neighbours()
    return np.stack([before, after, weights >> (sampling.fraction_bits - bits)], 1)
