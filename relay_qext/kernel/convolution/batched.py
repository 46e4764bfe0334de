"""The product of two batches of 8-bit matrices, neither of them constant, read and written through views.

The dot instruction multiplies the raw elements x and y. Their zero points a and b are made up for afterwards:

    Σ (x - a)(y - b) = Σ x y - a Σ y - b Σ (x - a)

The second term is one number for each column of the result, and the third one for each row.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Setting, Value, size_of, splat
from relay_qext.codegen.views import View
from relay_qext.graph import Reshape, TensorType, Transpose
from relay_qext.kernel.convolution.accumulation import Accumulators
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.elementwise.multiplication import start_of
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.finishing import FusibleKernel, Output, Residual
from relay_qext.kernel.isa import conversion_offset, convert
from relay_qext.kernel.loops import count_tiles, fill, tiles, vectors, widest_vector
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.movement.transposition import TILE_SIDE, transposed
from relay_qext.kernel.reduction.byte_sums import narrowest_dot, sum_rows

_BATCH, _LINE, _DEPTH = range(3)  # an operand's axes. Its lines are the result's rows, or the result's columns
_MOST_ROWS = 12  # of a tile


def suits_left(view: View) -> bool:
    return view.stride(_DEPTH) == 1 and view.stride(_LINE) is not None


def suits_right(machine: Machine, view: View) -> bool:
    """Either axis may be contiguous. If the depth is, it must consist of whole steps."""
    strides = view.stride(_LINE), view.stride(_DEPTH)
    has_whole_steps = view.shape[_DEPTH] % narrowest_dot(machine.instructions).depth == 0
    return None not in strides and (strides[0] == 1 or (strides[1] == 1 and has_whole_steps))


class BatchedProduct(FusibleKernel):
    """[batch, rows, depth] by [batch, columns, depth], for at least one vector of columns.

    The left matrix is copied onto the stack. A panel of the right one is packed as weights, and then meets every row.
    """

    kind = "batched product"

    def __init__(
        self, machine: Machine, left: View, right: View, zero_points: tuple[int, int], epilogue: Epilogue, dtype: str
    ) -> None:
        self.machine, self.left, self.right = machine, left, right
        self.zero_points, self.start = [Setting(point) for point in zero_points], start_of(epilogue)
        self.instructions, self.dot = machine.instructions, narrowest_dot(machine.instructions)
        self.epilogue, self.dtype = epilogue, dtype
        self.filters = Filters(
            machine, self.dot, np.zeros(0, self.dot.weight_dtype), np.zeros(1), epilogue, Setting(0), dtype
        )
        self.batch, self.rows, self.depth = left.shape
        self.columns = self.pitch = right.shape[_LINE]
        self.shape = self.batch, self.rows, 1, self.columns
        self.result_shape: tuple[int, ...] = self.batch, self.rows, self.columns
        self.outputs = View(self.result_shape)
        self.steps_per_sum = count_tiles(self.depth, self.dot.depth)
        self.padded_depth = self.steps_per_sum * self.dot.depth
        self.panel = min(self.instructions.registers // 8, count_tiles(self.columns, machine.lanes)) * machine.lanes
        self.multiply_adds = self.batch * self.rows * self.columns * self.depth
        self.stack_bytes = (self.rows + 2 * self.panel) * (self.padded_depth * size_of(self.dot.data_dtype) + 4)

    @property
    def can_be_placed(self) -> bool:
        return False

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.result_shape, self.dtype)

    def writing_transposed(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> Self | None:
        """A copy whose result is this one's, seen with `shape` and transposed. None if that would part its rows."""
        moved = copy.copy(self)
        moved.result_shape = tuple(shape[axis] for axis in axes)
        undoing = Transpose(tuple(np.argsort(axes).tolist()))
        moved.outputs = self.outputs.of(Reshape(self.result_shape), shape).of(undoing, moved.result_shape)
        reads_by_position = any(isinstance(step, Residual) for step in self.steps)
        return moved if suits_left(moved.outputs) and not reads_by_position else None

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        lanes, output = self.machine.lanes, self.output(operands, results[0])
        parallel = self.multiply_adds / (lanes * self.dot.depth) > self.machine.parallel_instructions
        with builder.loop(self.batch, parallel) as matrix:
            staged, row_terms = self._stage(builder, operands[0] + self.left.offset(matrix, 0, 0))
            right, origin = operands[1] + self.right.offset(matrix, 0, 0), self.outputs.offset(matrix, 0, 0)
            if whole := self.columns // self.panel:
                with builder.loop(whole, parallel and self.batch == 1) as panel:
                    starts = [panel * self.panel + start for start in range(0, self.panel, lanes)]
                    self._emit_panel(builder, staged, row_terms, right, starts, output, origin)
            if rest := range(whole * self.panel, self.columns, lanes):
                starts = [Index(min(start, self.columns - lanes)) for start in rest]
                self._emit_panel(builder, staged, row_terms, right, starts, output, origin)

    def _stage(self, builder: Builder, left: Pointer) -> tuple[Pointer, Pointer]:
        """The left matrix in the dot's type, with zeros up to whole steps, and each row's term."""
        lanes, pitch, dtype = self.machine.lanes, self.left.stride(_LINE) or 0, self.dot.data_dtype
        staged, terms = builder.stack(dtype, self.rows * self.padded_depth), builder.stack("int32", self.rows)
        with builder.loop(self.rows) as row:
            target = staged + row * self.padded_depth
            for offset, width in vectors(builder, self.depth, lanes * self.dot.depth):
                (target + offset).store(convert((left + row * pitch + offset).load(width), dtype))
            fill(builder, target + self.depth, self.padded_depth - self.depth, 0, lanes)
        count = min(self.rows, lanes)
        left_zero, right_zero = (self._read(builder, point) for point in self.zero_points)
        right_zero += conversion_offset(left.dtype, self.dot.weight_dtype)
        with tiles(builder, self.rows, lanes) as (_, first):
            sums = sum_rows(builder, self.instructions, left + first * pitch, count, self.depth, pitch)
            (terms + first).store(((left_zero * self.depth - sums) * right_zero).pick(range(count)))
        return staged, terms

    def _emit_panel(
        self,
        builder: Builder,
        staged: Pointer,
        row_terms: Pointer,
        right: Pointer,
        columns: Sequence[Index],
        output: Output,
        origin: Index,
    ) -> None:
        """The vectors of results that begin at `columns`, in every row."""
        lanes, dot, pitch = self.machine.lanes, self.dot, self.outputs.stride(_LINE) or 0
        step_size = len(columns) * lanes * dot.depth
        weights = builder.stack(dot.weight_dtype, self.steps_per_sum * step_size)
        pack = self._interleave if self.right.stride(_LINE) == 1 else self._transpose
        for number, column in enumerate(columns):
            source = right + column * (self.right.stride(_LINE) or 0)
            pack(builder, source, weights + number * lanes * dot.depth, step_size)
        starts = self._starts(builder, weights, len(columns), right.dtype)
        spare = self.instructions.registers - len(columns) - dot.instructions
        per_row = len(columns) + (0.5 if dot.steps_per_load > 1 else 0)
        height = count_tiles(self.rows, count_tiles(self.rows, min(int(spare / per_row), _MOST_ROWS)))
        with tiles(builder, self.rows, height) as (_, first):
            rows = [first + number for number in range(height)]
            sums = Accumulators(builder, self.filters, height, starts, self.steps_per_sum)
            with builder.loop(self.steps_per_sum // sums.unroll) as turn:
                step = turn * sums.unroll
                sums.advance(
                    [staged + row * self.padded_depth + step * dot.depth for row in rows], weights + step * step_size
                )
            cells = [
                Cell(total + (row_terms + row).load().broadcast(lanes), None, origin + row * pitch + column, lanes)
                for row, totals in zip(rows, sums.results(), strict=True)
                for total, column in zip(totals, columns, strict=True)
            ]
            output.store(builder, cells)

    def _starts(self, builder: Builder, weights: Pointer, count: int, dtype: str) -> list[Value]:
        """For each of a panel's `count` vectors: the epilogue's start, plus the columns' terms."""
        lanes, dot = self.machine.lanes, self.dot
        width = lanes * dot.depth
        totals = [builder.variable(Value.constant(0, "int32", lanes)) for _ in range(count)]

        def add(step: Index, places: int) -> None:
            ones = Value.vector(np.arange(width) % dot.depth < places, dot.data_dtype)
            for number, total in enumerate(totals):
                factors = (weights + (step * count + number) * width).load(width)
                total.assign(self.instructions.dot(builder, total.value, ones, factors))

        whole, rest = divmod(self.depth, dot.depth)
        with builder.loop(whole) as step:
            add(step, dot.depth)
        if rest:
            add(Index(whole), rest)
        left_zero = self._read(builder, self.zero_points[0]) + conversion_offset(dtype, dot.data_dtype)
        return [builder.bind(self._read(builder, self.start) - total.value * left_zero) for total in totals]

    def _read(self, builder: Builder, setting: Setting) -> Value:
        return splat(builder.number_of(setting), "int32", self.machine.lanes)

    def _interleave(self, builder: Builder, source: Pointer, target: Pointer, step_size: int) -> None:
        """Packs one vector of columns, which are contiguous."""
        dot, pitch = self.dot, self.right.stride(_DEPTH) or 0

        def pack(step: Index, places: int) -> None:
            lines = [(source + (step * dot.depth + place) * pitch).load(self.machine.lanes) for place in range(places)]
            (target + step * step_size).store(
                convert(self.instructions.interleave(builder, lines, dot), dot.weight_dtype)
            )

        whole, rest = divmod(self.depth, dot.depth)
        with builder.loop(whole) as step:
            pack(step, dot.depth)
        if rest:
            pack(Index(whole), rest)

    def _transpose(self, builder: Builder, source: Pointer, target: Pointer, step_size: int) -> None:
        """Packs one vector of columns whose depth is contiguous. A step's weights for one column move as one word."""
        dot, pitch = self.dot, self.right.stride(_LINE) or 0
        side = widest_vector(self.steps_per_sum, TILE_SIDE)
        word = f"int{8 * dot.depth * size_of(dot.weight_dtype)}"
        with (
            tiles(builder, self.machine.lanes, side) as (_, column),
            tiles(builder, self.steps_per_sum, side) as (_, step),
        ):
            lines = [
                (source + (column + line) * pitch + step * dot.depth).load(side * dot.depth) for line in range(side)
            ]
            words = transposed(builder, [convert(line, dot.weight_dtype).view(word) for line in lines])
            for number, vector in enumerate(words):
                (target + (step + number) * step_size + column * dot.depth).store(vector)
