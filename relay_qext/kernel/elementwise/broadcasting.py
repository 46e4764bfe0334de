"""Runs a vector formula over two tensors that broadcast against each other, row by row."""

import math
from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Offset, Pointer
from relay_qext.codegen.views import View
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.loops import count_tiles, tile_start
from relay_qext.kernel.machine import Machine

_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads
_BAND_ROWS = 16  # the most that pass one tile of a shared row
_LONGEST_MERGED_ROW = 4096


def row_length(result: tuple[int, ...], *operands: tuple[int, ...]) -> int:
    """The size of the most last axes along which each operand either has all its elements, or only one."""
    for count in range(len(result), 0, -1):
        length = math.prod(result[-count:])
        if all(math.prod(shape[-count:]) in (1, length) for shape in operands):
            return length
    return 1


def with_longer_rows(machine: Machine, whole: Array, shared: Array, rows: int, length: int) -> tuple[Array, Array]:
    """Merges the short rows of [blocks, rows, length] to fill whole vectors, and repeats each block's `shared` row."""
    width = machine.instructions.narrowed_vectors * machine.lanes
    counts = [count for count in range(1, _LONGEST_MERGED_ROW // length + 1) if rows % count == 0]
    count = min(counts, key=lambda count: count_tiles(count * length, width) / count)
    repeated = np.broadcast_to(shared.reshape(-1, 1, length), (shared.size // length, count, length))
    return whole.reshape(-1, rows // count, count * length), repeated.reshape(-1, 1, count * length)


class Broadcasting(Kernel):
    """For rows of at least one vector. An operand has a row of its own for each, a shared row, or one number.

    A band of rows passes each tile of a shared row in turn, so that the formula's work on that tile leaves the loop.
    """

    tuned = True

    def __init__(self, machine: Machine, formula: Formula, result: TensorType, *operands: tuple[int, ...]) -> None:
        self.machine, self.formula, self.result = machine, formula, result
        self.name, self.length = f"{formula.name} {machine.name}", row_length(result.shape, *operands)
        self.run = max(_rows_that_share(result.shape, shape, self.length) for shape in operands)
        self.runs = result.size // (self.run * self.length)
        self.views = [View.broadcasting(shape, result.shape, (self.runs, self.run, self.length)) for shape in operands]
        self.are_wide = [view.offset(0, 0, 1) != view.offset(0, 0, 0) for view in self.views]

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        lanes, length = self.machine.lanes, self.length
        width = self.machine.instructions.narrowed_vectors * lanes
        parallel = self.result.size / lanes * _INSTRUCTIONS_PER_VECTOR > self.machine.parallel_instructions
        bands = count_tiles(self.run, _BAND_ROWS)
        height = count_tiles(self.run, bands)

        def emit_band(run: Index, top: Index, first: Offset, starts: Sequence[int]) -> None:
            with builder.loop(height) as row:
                sources = [x + view.offset(run, top + row, 0) for x, view in zip(operands, self.views, strict=True)]
                self._emit_tile(builder, sources, results[0] + (run * self.run + top + row) * length, first, starts)

        with builder.loop(self.runs * bands, parallel) as band:
            run, number = divmod(band, bands)
            top = tile_start(builder, number, self.run, height)
            if length >= width:
                with builder.loop(length // width) as tile:
                    emit_band(run, top, tile * width, range(0, width, lanes))
            if rest := range(length - length % width, length, lanes):
                emit_band(run, top, 0, [min(start, length - lanes) for start in rest])

    def _emit_tile(
        self, builder: Builder, sources: Sequence[Pointer], target: Pointer, first: Offset, starts: Sequence[int]
    ) -> None:
        """The vectors at `starts`. They are adjacent, except that the last may have been moved back."""
        lanes = self.machine.lanes
        lefts, rights = (
            [(source + first + start).load(lanes) if is_wide else source.load().broadcast(lanes) for start in starts]
            for source, is_wide in zip(sources, self.are_wide, strict=True)
        )
        outputs = builder.bind(self.formula(builder, lefts, rights))
        adjacent = sum(start == starts[0] + number * lanes for number, start in enumerate(starts))
        (target + first + starts[0]).store(outputs.pick(range(adjacent * lanes)))
        if adjacent < len(starts):
            (target + first + starts[-1]).store(outputs.pick(range(adjacent * lanes, outputs.lanes)))


def _rows_that_share(result: tuple[int, ...], operand: tuple[int, ...], length: int) -> int:
    """How many consecutive rows of the result read the same whole row of the operand."""
    counts = range(1, len(result) + 1)
    covered = [math.prod(result[-count:]) for count in counts if math.prod(operand[-count:]) == length]
    return max(covered, default=length) // length
