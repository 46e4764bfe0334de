"""A transposition that moves the last axis, in square tiles that are transposed in registers."""

import math
from collections.abc import Sequence

from relay_qext.codegen import Builder, Index, Kernel, Part, Pointer, Value, shuffle
from relay_qext.codegen.parts import part_shape
from relay_qext.graph import TensorType, row_major_strides
from relay_qext.kernel.loops import tiles
from relay_qext.kernel.machine import Machine

TILE_SIDE = 8
_ELEMENTS_PER_INSTRUCTION = 4  # roughly; it only decides whether to use threads


class Transposition(Kernel):
    """Of the data's axes, `read_along` is contiguous in the data, and `written_along` in the result."""

    tuned = True

    def __init__(
        self,
        machine: Machine,
        shape: tuple[int, ...],
        axes: tuple[int, ...],
        read_along: int,
        written_along: int,
    ) -> None:
        self.machine, self.shape, self.axes = machine, shape, axes
        self.read_along, self.written_along = read_along, written_along
        self.name, self.result_shape = f"transposition {machine.name}", tuple(shape[axis] for axis in axes)

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(self.result_shape, data.dtype)

    def part(self, count: int) -> Part | None:
        shape = part_shape(self.shape, count)
        moved = next(axis for axis, source in enumerate(self.axes) if axis != source)
        if shape is None or shape[moved:] != self.shape[moved:]:
            return None
        return Transposition(self.machine, shape, self.axes, self.read_along, self.written_along), [True]

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        read_strides = row_major_strides(self.shape)
        written_strides = dict(zip(self.axes, row_major_strides(self.result_shape), strict=True))
        others = [axis for axis in self.axes if axis not in (self.read_along, self.written_along)]
        outer_shape = [self.shape[axis] for axis in others]
        parallel = math.prod(self.shape) > _ELEMENTS_PER_INSTRUCTION * self.machine.parallel_instructions
        with (
            builder.nest(outer_shape, parallel) as outer,
            tiles(builder, self.shape[self.read_along], TILE_SIDE, parallel) as (_, column),
            tiles(builder, self.shape[self.written_along], TILE_SIDE) as (_, row),
        ):
            corner = dict(zip(others, outer, strict=True)) | {self.read_along: column, self.written_along: row}
            source = operands[0] + sum((index * read_strides[axis] for axis, index in corner.items()), Index())
            target = results[0] + sum((index * written_strides[axis] for axis, index in corner.items()), Index())
            rows = [(source + number * read_strides[self.written_along]).load(TILE_SIDE) for number in range(TILE_SIDE)]
            for number, vector in enumerate(transposed(builder, rows)):
                (target + number * written_strides[self.read_along]).store(vector)


def transposed(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """Swap the off-diagonal elements of each 2x2 block, then the off-diagonal blocks of each 4x4 block, and so on."""
    rows, side = [builder.bind(row) for row in rows], len(rows)
    size = 1
    while size < side:
        # The upper row keeps its left blocks, and takes the lower row's left blocks in place of its right ones.
        lanes = [side + lane - size if lane & size else lane for lane in range(side)]
        for upper in (number for number in range(side) if not number & size):
            pair = rows[upper], rows[upper + size]
            rows[upper] = builder.bind(shuffle(pair, lanes))
            rows[upper + size] = builder.bind(shuffle(pair, [lane + size for lane in lanes]))
        size *= 2
    return rows
