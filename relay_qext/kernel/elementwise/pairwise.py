"""Runs a vector formula over two 8-bit tensors, of which one may be broadcast along some adjacent axes."""

import math
from collections.abc import Mapping, Sequence

from relay_qext.codegen import Builder, Kernel, Part, Pointer, size_of
from relay_qext.graph import TensorType
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.loops import load_partly, tile_lead, tiles
from relay_qext.kernel.machine import Machine

_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads


def as_blocks(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[tuple[int, int, int], tuple[bool, bool]] | None:
    """The result's shape as [blocks, rows, row length], and for each operand whether it has all the rows.

    An operand that does not has one row in each block, which is broadcast. None if the shapes have no such form.
    """
    rank = max(len(left), len(right))
    left, right = (1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right
    differing = [axis for axis in range(rank) if left[axis] != right[axis]]
    if not differing:
        return (1, 1, math.prod(left)), (True, True)
    start, stop = differing[0], differing[-1] + 1
    rows = math.prod(left[start:stop]), math.prod(right[start:stop])
    if min(rows) != 1:
        return None
    return (math.prod(left[:start]), max(rows), math.prod(left[stop:])), (rows[0] > 1, rows[1] > 1)


class Pairwise(Kernel):
    tuned = True

    def __init__(
        self,
        machine: Machine,
        formula: Formula,
        result: TensorType,
        shape: tuple[int, int, int],
        has_rows: Sequence[bool],
    ) -> None:
        self.formula, self.result, self.shape, self.has_rows = formula, result, shape, has_rows
        self.machine, self.name = machine, f"{formula.name} {machine.name}"

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    @property
    def leads(self) -> Mapping[int, int]:
        lead = tile_lead(self.shape[2], self._vectors * self.machine.lanes) * size_of(self.result.dtype)
        whole = [position for position, has_rows in enumerate(self.has_rows) if has_rows]
        return dict.fromkeys(whole if self.machine.overwrites_operands else (), lead)

    @property
    def _vectors(self) -> int:
        """In a tile."""
        return max(1, min(self.machine.instructions.narrowed_vectors, self.shape[2] // self.machine.lanes))

    def part(self, count: int) -> Part | None:
        if not all(self.has_rows) or self.result.size % count:
            return None
        result = TensorType((self.result.size // count,), self.result.dtype)
        return Pairwise(self.machine, self.formula, result, (1, 1, result.size), self.has_rows), [True, True]

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        blocks, rows, length = self.shape
        lanes, vectors = self.machine.lanes, self._vectors
        parallel = self.result.size / lanes * _INSTRUCTIONS_PER_VECTOR > self.machine.parallel_instructions
        with (
            builder.loop(blocks * rows, parallel and blocks * rows > 1) as row,
            tiles(builder, length, vectors * lanes, parallel and blocks * rows == 1) as (_, offset),
        ):
            sources = [
                operand + (row if has_rows else row // rows) * length + offset
                for operand, has_rows in zip(operands, self.has_rows, strict=True)
            ]
            lefts, rights = (
                [load_partly(builder, source + number * lanes, length, lanes) for number in range(vectors)]
                for source in sources
            )
            result = self.formula(builder, lefts, rights)
            (results[0] + row * length + offset).store(result.pick(range(min(length, vectors * lanes))))
