"""A transposition that moves the last axis, in square tiles that are turned over in registers."""

import math
from collections.abc import Sequence

from relay_qext.codegen import Builder, Index, Kernel, Part, Pointer, Value, shuffle
from relay_qext.codegen.parts import part_shape
from relay_qext.graph import TensorType, row_major_strides
from relay_qext.kernel.loops import tiles
from relay_qext.kernel.machine import Machine

TILE_SIDE = 8


class Transposition(Kernel):
    """The data is contiguous along the axis `read_along`, and the result along the data's axis `written_along`."""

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
        outer_shape, parallel = (
            [self.shape[axis] for axis in others],
            math.prod(self.shape) > 4 * self.machine.parallel_instructions,
        )
        with (
            builder.nest(outer_shape, parallel) as outer,
            tiles(builder, self.shape[self.read_along], TILE_SIDE, parallel) as (_, column),
            tiles(builder, self.shape[self.written_along], TILE_SIDE) as (_, row),
        ):
            corner = dict(zip(others, outer, strict=True)) | {self.read_along: column, self.written_along: row}
            source = operands[0] + sum((index * read_strides[axis] for axis, index in corner.items()), Index())
            target = results[0] + sum((index * written_strides[axis] for axis, index in corner.items()), Index())
            rows = [(source + number * read_strides[self.written_along]).load(TILE_SIDE) for number in range(TILE_SIDE)]
            for number, vector in enumerate(_turned_over(builder, rows)):
                (target + number * written_strides[self.read_along]).store(vector)


def _turned_over(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """Swap the two corners of each 2x2 block of elements, then of each 2x2 block of those blocks, and so on."""
    rows, size = [builder.bind(row) for row in rows], 1
    while size < TILE_SIDE:
        for upper in (number for number in range(TILE_SIDE) if not number & size):
            pair, lanes = (
                (rows[upper], rows[upper + size]),
                [i + (TILE_SIDE - size) * bool(i & size) for i in range(TILE_SIDE)],
            )
            rows[upper] = builder.bind(shuffle(pair, lanes))
            rows[upper + size] = builder.bind(shuffle(pair, [lane + size for lane in lanes]))
        size *= 2
    return rows
