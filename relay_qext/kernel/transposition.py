"""A transposition that moves the last axis, in square tiles that are turned over in registers."""

import math
from collections.abc import Sequence

from relay_qext.host.graph import Array, Graph, Node, TensorType, Transpose, row_major_strides
from relay_qext.host.tir import Builder, Index, Kernel, Part, Pointer, Value, shuffle
from relay_qext.host.tir.parts import part_shape
from relay_qext.kernel.isa import InstructionSet
from relay_qext.kernel.loops import PARALLEL_INSTRUCTIONS, tiles

_SIDE = 8
_FEWEST_ELEMENTS = 4096  # a smaller tensor is read in place, a stride apart


def transpose_in_tiles(source: Graph, instructions: InstructionSet) -> Graph:
    def rule(node: Node, operands: list[Array]) -> Array:
        if not isinstance(node.operation, Transpose) or operands[0].size < _FEWEST_ELEMENTS:
            return None
        data = operands[0]
        long_axes = [axis for axis in node.operation.axes if data.shape[axis] > 1]
        read_along, written_along = max(long_axes), long_axes[-1]
        if read_along == written_along or min(data.shape[read_along], data.shape[written_along]) < _SIDE:
            return None
        if data.dtype == bool or data.dtype == "float16":
            return None
        return Transposition(instructions, data.shape, node.operation.axes, read_along, written_along)(data)

    return source.rewrite(rule)


class Transposition(Kernel):
    """The data is contiguous along the axis `read_along`, and the result along the data's axis `written_along`."""

    tuned = True

    def __init__(
        self,
        instructions: InstructionSet,
        shape: tuple[int, ...],
        axes: tuple[int, ...],
        read_along: int,
        written_along: int,
    ) -> None:
        self.instructions, self.shape, self.axes = instructions, shape, axes
        self.read_along, self.written_along = read_along, written_along
        self.name, self.result_shape = f"transposition {instructions.name}", tuple(shape[axis] for axis in axes)

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(self.result_shape, data.dtype)

    def part(self, count: int) -> Part | None:
        shape = part_shape(self.shape, count)
        moved = next(axis for axis, source in enumerate(self.axes) if axis != source)
        if shape is None or shape[moved:] != self.shape[moved:]:
            return None
        return Transposition(self.instructions, shape, self.axes, self.read_along, self.written_along), [True]

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        read_strides = row_major_strides(self.shape)
        written_strides = dict(zip(self.axes, row_major_strides(self.result_shape), strict=True))
        others = [axis for axis in self.axes if axis not in (self.read_along, self.written_along)]
        outer_shape, parallel = [self.shape[axis] for axis in others], math.prod(self.shape) > 4 * PARALLEL_INSTRUCTIONS
        with (
            builder.nest(outer_shape, parallel) as outer,
            tiles(builder, self.shape[self.read_along], _SIDE, parallel) as (_, column),
            tiles(builder, self.shape[self.written_along], _SIDE) as (_, row),
        ):
            corner = dict(zip(others, outer, strict=True)) | {self.read_along: column, self.written_along: row}
            source = operands[0] + sum((index * read_strides[axis] for axis, index in corner.items()), Index())
            target = results[0] + sum((index * written_strides[axis] for axis, index in corner.items()), Index())
            rows = [(source + number * read_strides[self.written_along]).load(_SIDE) for number in range(_SIDE)]
            for number, vector in enumerate(_turned_over(builder, rows)):
                (target + number * written_strides[self.read_along]).store(vector)


def _turned_over(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """Swap the two corners of each 2x2 block of elements, then of each 2x2 block of those blocks, and so on."""
    rows, size = [builder.bind(row) for row in rows], 1
    while size < _SIDE:
        for upper in (number for number in range(_SIDE) if not number & size):
            pair, lanes = (rows[upper], rows[upper + size]), [i + (_SIDE - size) * bool(i & size) for i in range(_SIDE)]
            rows[upper] = builder.bind(shuffle(pair, lanes))
            rows[upper + size] = builder.bind(shuffle(pair, [lane + size for lane in lanes]))
        size *= 2
    return rows
