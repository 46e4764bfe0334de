"""Runs a vector formula over two tensors that broadcast against each other, row by row."""

import math
from collections.abc import Sequence

from relay_qext.codegen import Builder, Kernel, Offset, Pointer
from relay_qext.codegen.views import View
from relay_qext.graph import TensorType
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.machine import Machine

_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads


def row_length(result: tuple[int, ...], *operands: tuple[int, ...]) -> int:
    """The size of the most last axes along which each operand either has all its elements, or only one."""
    for count in range(len(result), 0, -1):
        length = math.prod(result[-count:])
        if all(math.prod(shape[-count:]) in (1, length) for shape in operands):
            return length
    return 1


class Broadcasting(Kernel):
    """For rows of at least one vector. An operand has a row of its own for each, a shared row, or one number."""

    tuned = True

    def __init__(self, machine: Machine, formula: Formula, result: TensorType, *operands: tuple[int, ...]) -> None:
        self.machine, self.formula, self.result = machine, formula, result
        self.name, self.length = f"{formula.name} {machine.name}", row_length(result.shape, *operands)
        self.rows = result.size // self.length
        self.views = [View.broadcasting(shape, result.shape, (self.rows, self.length)) for shape in operands]
        self.are_wide = [view.offset(0, 1) != view.offset(0, 0) for view in self.views]

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        lanes, length = self.machine.lanes, self.length
        width = self.machine.instructions.narrowed_vectors * lanes
        parallel = self.result.size / lanes * _INSTRUCTIONS_PER_VECTOR > self.machine.parallel_instructions
        with builder.loop(self.rows, parallel) as row:
            sources = [operand + view.offset(row, 0) for operand, view in zip(operands, self.views, strict=True)]
            target = results[0] + row * length
            if length >= width:
                with builder.loop(length // width) as tile:
                    self._emit_tile(builder, sources, target, tile * width, range(0, width, lanes))
            if rest := range(length - length % width, length, lanes):
                self._emit_tile(builder, sources, target, 0, [min(start, length - lanes) for start in rest])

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
