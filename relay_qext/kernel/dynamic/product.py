"""Rows of int8 or float data by packed weights, with float32 results.

A strip of rows is staged on the stack. Each panel of weights then meets each tile of the strip. With few rows there is
one tile, and the weights are read once, in the order of their addresses, and unpacked in registers. With many, each
panel is unpacked ahead for all the tiles.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value, Variable, rounded
from relay_qext.graph import Array
from relay_qext.kernel.convolution.tiling import ISSUED_PER_CYCLE
from relay_qext.kernel.dynamic.packing import Factors
from relay_qext.kernel.dynamic.scaling import Scaling
from relay_qext.kernel.dynamic.staging import Staging
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel, Output, Residual
from relay_qext.kernel.lookahead import Fetch, Lookahead
from relay_qext.kernel.loops import count_tiles, in_every_lane, tile_start, widest_vector
from relay_qext.kernel.machine import Machine

_MOST_ROWS = 6  # of a tile, counting each digit's
_TILES_TO_UNPACK_AHEAD = 4
_INDEPENDENT_SUMS = 8  # that keep the dot instructions from waiting for each other
_STREAMED_BYTES_PER_INSTRUCTION = 8  # the weights that arrive from memory in the time of one vector instruction

_Cells: TypeAlias = dict[tuple[int, ...], Value]  # by row and vector
_Sums: TypeAlias = dict[tuple[int, ...], Variable]  # by staged row and vector


class _Tile(NamedTuple):
    """Some staged rows, and the panel that they meet."""

    fetch: Fetch
    staged: Pointer
    notes: Pointer
    panel: Pointer
    factors: Factors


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
        cache = machine.second_level_cache_bytes
        self.strip_tiles = count_tiles(self.tiles, count_tiles(self.tiles, max(cache * 3 // 4 // tile_bytes, 1)))
        self.unpacks_ahead = (
            self.multiplier.unpacking_delays(machine)
            and self.strip_tiles >= _TILES_TO_UNPACK_AHEAD
            and panels.unpacked_bytes <= cache // 2
        )
        strips, words = count_tiles(self.tiles, self.strip_tiles), panels.blocks * panels.words
        self.lookahead = Lookahead.of(
            machine, work / ISSUED_PER_CYCLE, strips, len(self.channels), panels.nbytes, self.strip_tiles, words
        )
        self.stack_bytes = self.strip_tiles * tile_bytes + (panels.unpacked_bytes if self.unpacks_ahead else 0)

    def apply(self, data: Array, *row_operands: Array) -> Array:
        table = self.epilogue.pack(self.channels, np.zeros(1, np.float32))
        return self(data, self.panels.pack(), table, *row_operands)

    def with_bias(self, table: NDArray[np.uint8], bias: NDArray[np.float32]) -> NDArray[np.uint8] | None:
        return self.epilogue.with_bias(table, bias[self.channels])

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        panels, staging, height = self.panels, self.staging, self.tile_rows
        strips = count_tiles(self.tiles, self.strip_tiles)
        # Threads share whichever there are more of, strips or panels.
        with builder.loop(strips, self.parallel and strips >= len(self.channels)) as strip:
            first_tile = strip * self.strip_tiles
            count: Offset = self.strip_tiles
            if self.tiles % self.strip_tiles:
                left = builder.value(self.tiles - first_tile).minimum(self.strip_tiles)
                count = builder.index(left, self.strip_tiles + 1)
            staged = builder.stack(self.multiplier.data_dtype, self.strip_tiles * height * staging.row_elements)
            notes = builder.stack("int32", self.strip_tiles * height * staging.row_notes)

            def places(row: Index) -> tuple[Pointer, Pointer]:
                return staged + row * staging.row_elements, notes + row * staging.row_notes

            with builder.loop(count) as number:
                first_row = tile_start(builder, first_tile + number, self.rows, height)
                with builder.loop(height) as row:
                    source = operands[0] + (first_row + row) * panels.depth
                    staging.stage(builder, source, *places(number * height + row))
            with builder.loop(len(self.channels), self.parallel) as panel:
                packed = operands[1] + panel * panels.nbytes
                factors = panels.unpack(builder, packed) if self.unpacks_ahead else panels.factors(packed)
                with builder.loop(count) as number:
                    tile = (strip * len(self.channels) + panel) * self.strip_tiles + number
                    fetch = self.lookahead.begin_tile(operands[1], tile)
                    first_row = tile_start(builder, first_tile + number, self.rows, height)
                    self._prefetch_results(builder, self.output(operands, results[0]), first_row, panel)
                    sums = self._tile_sums(builder, _Tile(fetch, *places(number * height), packed, factors))
                    self._store(builder, operands, results[0], sums, first_row, panel)

    def _prefetch_results(self, builder: Builder, output: Output, first_row: Index, panel: Index) -> None:
        """A tile's outputs and residuals lie a whole row apart, which the processor does not foresee."""
        if 4 * self.rows * self.pitch <= 2 * self.machine.second_level_cache_bytes:
            return
        first = first_row * self.pitch + tile_start(builder, panel, self.panels.units, self.panels.width)
        tensors = [output.target, *(tensor for step, tensor in output.steps if isinstance(step, Residual))]
        columns = range(0, self.panels.width, self.machine.cache_line_bytes // 4)
        for tensor, row, column in product(tensors, range(self.tile_rows), columns):
            (tensor + first + row * self.pitch + column).prefetch()

    def _store(
        self,
        builder: Builder,
        operands: Sequence[Pointer],
        result: Pointer,
        sums: _Cells,
        first_row: Index,
        panel: Index,
    ) -> None:
        panels, lanes, output = self.panels, self.machine.lanes, self.output(operands, result)
        first = first_row * self.pitch + tile_start(builder, panel, panels.units, panels.width)
        for row in range(self.tile_rows):
            loads = [(operand + first_row + row).load() for operand in operands[3 : 3 + self.row_operands]]
            quantization = [builder.bind(load.broadcast(lanes)) for load in loads]
            for vector in range(panels.vectors):
                entry = operands[2] + (panel * panels.vectors + vector) * self.epilogue.entry_bytes
                real = self.epilogue.real(sums[row, vector], entry, *quantization)
                offset = first + row * self.pitch + vector * lanes
                output.store(builder, [Cell(real, entry, offset, min(lanes, panels.units - vector * lanes))])

    def _tile_sums(self, builder: Builder, tile: _Tile) -> _Cells:
        """Blocks are scaled and added one by one, in float32."""
        panels = self.panels
        if panels.scale_format is None:
            return self._block_sums(builder, tile, Index())
        zeros = Value.constant(0, "float32", self.machine.lanes)
        totals = {cell: builder.variable(zeros) for cell in np.ndindex(self.tile_rows, panels.vectors)}
        with builder.loop(panels.blocks) as block:
            sums = self._block_sums(builder, tile, block)
            scales = [
                builder.bind(panels.scales(tile.panel + block * panels.block_bytes, vector))
                for vector in range(panels.vectors)
            ]
            for (row, vector), total in totals.items():
                total.assign(total.value + rounded(sums[row, vector].astype("float32") * scales[vector]))
        return {cell: total.value for cell, total in totals.items()}

    def _block_sums(self, builder: Builder, tile: _Tile, block: Index) -> _Cells:
        panels, staging, multiplier, lanes = self.panels, self.staging, self.multiplier, self.machine.lanes
        zeros, digits = Value.constant(0, multiplier.sum_dtype, lanes), staging.digits
        row_notes = [
            tile.notes + row * staging.row_notes + block * staging.block_notes for row in range(self.tile_rows)
        ]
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
                    self._multiply_words(builder, copy, tile, block, first + word)
                tile.fetch(block * panels.words + first, copies)
            for cell, total in sums.items():
                partial = partials[0][cell].value
                for copy in partials[1:]:
                    partial = partial + copy[cell].value
                total.assign(multiplier.end_run(builder, total.value, builder.bind(partial)))
        return {
            (row, vector): staging.join([sums[row * digits + n, vector].value for n in range(digits)], row_notes[row])
            for row, vector in np.ndindex(self.tile_rows, panels.vectors)
        }

    def _multiply_words(self, builder: Builder, sums: _Sums, tile: _Tile, block: Index, word: Index) -> None:
        """Add the products of one word for each vector."""
        multiplier, depth = self.multiplier, self.multiplier.dot.depth
        source = tile.staged + block * self.panels.padded_block_depth + word * self.panels.word_depth
        for field in range(multiplier.fields):
            factors = [builder.bind(factor) for factor in tile.factors(block, word, field)]
            for row in range(self.tile_rows * self.staging.digits):
                data = builder.bind(
                    in_every_lane((source + row * self.staging.pitch + field * depth).load(depth), self.machine.lanes)
                )
                for vector, factor in enumerate(factors):
                    sums[row, vector].assign(multiplier.accumulate(builder, sums[row, vector].value, data, factor))
