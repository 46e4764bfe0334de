"""Rows of int8 or float data by packed weights, with float32 results.

A strip of rows is staged on the stack. Each panel of weights then meets each tile of the strip, and is unpacked in
registers as it goes. With few rows there is one tile, and the weights are read once, in the order of their addresses.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, Variable, rounded
from relay_qext.graph import Array
from relay_qext.graph.large import held_once
from relay_qext.kernel.dynamic.scaling import Scaling
from relay_qext.kernel.dynamic.staging import Staging
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel
from relay_qext.kernel.loops import (
    count_tiles,
    in_every_lane,
    tile_start,
    widest_vector,
)
from relay_qext.kernel.machine import Machine

_MOST_ROWS = 6  # of a tile, counting each digit's
_INDEPENDENT_SUMS = 8  # that keep the dot instructions from waiting for each other
_STREAMED_BYTES_PER_INSTRUCTION = 8  # the weights that arrive from memory in the time of one vector instruction

_Cells: TypeAlias = dict[tuple[int, ...], Value]  # by row and vector
_Sums: TypeAlias = dict[tuple[int, ...], Variable]  # by staged row and vector


class PackedDense(FusibleKernel):
    """Its own operands, after the table, are `row_operands` vectors: the rows' scales, and their zero points."""

    epilogue: Scaling

    def __init__(
        self, kind: str, machine: Machine, rows: int, staging: Staging, epilogue: Scaling, row_operands: int
    ) -> None:
        self.kind, self.machine, self.rows, self.staging, self.epilogue = kind, machine, rows, staging, epilogue
        self.panels = panels = staging.panels
        self.row_operands, self.multiplier = row_operands, panels.multiplier
        self.shape, self.dtype, self.pitch = (1, rows, 1, panels.units), "float32", panels.units
        self.channels = panels.channels
        self.multiply_adds = rows * panels.units * panels.depth
        work = self.multiply_adds * staging.digits // self.multiplier.word_bytes
        work += len(self.channels) * panels.nbytes // _STREAMED_BYTES_PER_INSTRUCTION
        self.parallel = work > machine.parallel_instructions
        heights = range(1, min(rows, _MOST_ROWS // staging.digits) + 1)
        cost = self.multiplier.unpacking_cost
        self.tile_rows = min(heights, key=lambda height: count_tiles(rows, height) * (height + cost))
        self.tiles = count_tiles(rows, self.tile_rows)
        tile_bytes = self.tile_rows * staging.row_bytes
        strips = count_tiles(self.tiles, max(machine.second_level_cache_bytes * 3 // 4 // tile_bytes, 1))
        self.strip_tiles = count_tiles(self.tiles, strips + strips % 2 if strips > 1 else 1)
        self.stack_bytes = self.strip_tiles * tile_bytes

    def apply(self, data: Array, *row_operands: Array) -> Array:
        table = self.epilogue.pack(self.channels, np.zeros(1, np.float32))
        return self(data, held_once(self.panels.pack()), table, *row_operands)

    def with_bias(self, table: NDArray[np.uint8], bias: NDArray[np.float32]) -> NDArray[np.uint8] | None:
        return self.epilogue.with_bias(table, bias[self.channels])

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, weights, table = operands[:3]
        panels, staging, height, lanes = self.panels, self.staging, self.tile_rows, self.machine.lanes
        strips, output = count_tiles(self.tiles, self.strip_tiles), self.output(operands, results[0])
        with builder.loop(strips, self.parallel and strips > 1) as strip:
            first_tile = strip * self.strip_tiles
            count: Offset = self.strip_tiles
            if self.tiles % self.strip_tiles:
                left = builder.value(self.tiles - first_tile).minimum(self.strip_tiles)
                count = builder.index(left, self.strip_tiles + 1)
            staged = builder.stack(self.multiplier.data_dtype, self.strip_tiles * height * staging.row_elements)
            notes = builder.stack("int32", self.strip_tiles * height * staging.row_notes)
            with builder.loop(count) as tile:
                first_row = tile_start(builder, first_tile + tile, self.rows, height)
                with builder.loop(height) as member:
                    source, place = data + (first_row + member) * panels.depth, tile * height + member
                    staging.stage(
                        builder, source, staged + place * staging.row_elements, notes + place * staging.row_notes
                    )
            with builder.loop(len(self.channels), self.parallel and strips == 1) as panel, builder.loop(count) as tile:
                sums = self._tile_sums(
                    builder,
                    tile,
                    staged + tile * (height * staging.row_elements),
                    notes + tile * (height * staging.row_notes),
                    weights + panel * panels.nbytes,
                )
                first_row = tile_start(builder, first_tile + tile, self.rows, height)
                first = first_row * self.pitch + tile_start(builder, panel, panels.units, panels.width)
                for row in range(height):
                    loads = [(operand + first_row + row).load() for operand in operands[3 : 3 + self.row_operands]]
                    quantization = [builder.bind(load.broadcast(lanes)) for load in loads]
                    for vector in range(panels.vectors):
                        entry = table + (panel * panels.vectors + vector) * self.epilogue.entry_bytes
                        real = self.epilogue.real(sums[row, vector], entry, *quantization)
                        offset = first + row * self.pitch + vector * lanes
                        output.store(builder, [Cell(real, entry, offset, min(lanes, panels.units - vector * lanes))])

    def _tile_sums(self, builder: Builder, tile: Index, staged: Pointer, notes: Pointer, weights: Pointer) -> _Cells:
        """Blocks are scaled and added one by one, in float32."""
        panels = self.panels
        if panels.scale_format is None:
            return self._block_sums(builder, tile, Index(), staged, notes, weights)
        zeros = Value.constant(0, "float32", self.machine.lanes)
        totals = {cell: builder.variable(zeros) for cell in np.ndindex(self.tile_rows, panels.vectors)}
        with builder.loop(panels.blocks) as block:
            sums = self._block_sums(builder, tile, block, staged, notes, weights)
            scales = [
                builder.bind(panels.scales(weights + block * panels.block_bytes, vector))
                for vector in range(panels.vectors)
            ]
            for (row, vector), total in totals.items():
                total.assign(total.value + rounded(sums[row, vector].astype("float32") * scales[vector]))
        return {cell: total.value for cell, total in totals.items()}

    def _block_sums(
        self, builder: Builder, tile: Index, block: Index, staged: Pointer, notes: Pointer, weights: Pointer
    ) -> _Cells:
        panels, staging, multiplier, lanes = self.panels, self.staging, self.multiplier, self.machine.lanes
        zeros, digits = Value.constant(0, multiplier.sum_dtype, lanes), staging.digits
        row_notes = [notes + row * staging.row_notes + block * staging.block_notes for row in range(self.tile_rows)]
        sums: _Sums = {
            (row * digits + digit, vector): builder.variable(
                (row_notes[row] + digit).load().broadcast(lanes) if multiplier.offset else zeros
            )
            for row, digit, vector in np.ndindex(self.tile_rows, digits, panels.vectors)
        }
        run_words = multiplier.run_words(panels.words)
        # A small tile takes several words in each turn of the loop, and gives each its own copy of the sums.
        copies = math.gcd(run_words, widest_vector(count_tiles(_INDEPENDENT_SUMS, len(sums)), _INDEPENDENT_SUMS))
        with builder.loop(panels.words // run_words) as run:
            partials = [{cell: builder.variable(multiplier.begin_run(total.value)) for cell, total in sums.items()}]
            for _ in range(1, copies):
                partials.append({cell: builder.variable(multiplier.begin_run(zeros)) for cell in sums})
            with builder.loop(run_words // copies) as turn:
                first = run * run_words + turn * copies
                for word, copy in enumerate(partials):
                    source = staged + block * panels.padded_block_depth + (first + word) * panels.word_depth
                    position = block * panels.block_bytes + (first + word) * (panels.vectors * multiplier.word_bytes)
                    self._multiply_words(builder, copy, source, weights + position)
                self._prefetch(weights + panels.nbytes, tile, (block * panels.words + first), copies)
            for cell, total in sums.items():
                partial = partials[0][cell].value
                for copy in partials[1:]:
                    partial = partial + copy[cell].value
                total.assign(multiplier.end_run(builder, total.value, builder.bind(partial)))
        return {
            (row, vector): staging.join([sums[row * digits + n, vector].value for n in range(digits)], row_notes[row])
            for row, vector in np.ndindex(self.tile_rows, panels.vectors)
        }

    def _multiply_words(self, builder: Builder, sums: _Sums, source: Pointer, words: Pointer) -> None:
        """Add the products of one word for each vector."""
        multiplier, depth, size = self.multiplier, self.multiplier.dot.depth, self.multiplier.word_bytes
        for field in range(multiplier.fields):
            loads = [(words + vector * size).load(size) for vector in range(self.panels.vectors)]
            factors = [builder.bind(multiplier.factor(load, field)) for load in loads]
            for row in range(self.tile_rows * self.staging.digits):
                data = builder.bind(
                    in_every_lane((source + row * self.staging.pitch + field * depth).load(depth), self.machine.lanes)
                )
                for vector, factor in enumerate(factors):
                    sums[row, vector].assign(multiplier.accumulate(builder, sums[row, vector].value, data, factor))

    def _prefetch(self, next_panel: Pointer, tile: Index, word: Index, count: int) -> None:
        """Fetch the share of the next panel that falls to `count` words of one tile."""
        if self.tiles == 1:  # the processor follows a plain stream better by itself
            return
        words, line = self.panels.blocks * self.panels.words, self.machine.cache_line_bytes
        share = count_tiles(self.panels.nbytes, self.strip_tiles * words)
        for offset in range(0, count * share, line):
            (next_panel + (tile * words + word) * share + offset).prefetch()
