"""The work after accumulation: from vectors of sums to stored outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.host.tir import Builder, Index, Pointer, Value
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage

_GROUP = 4  # vectors of sums that narrow into one vector of bytes


@dataclass(frozen=True)
class Cell:
    """One vector of sums, its channels' entry in the table, and where its first `count` results go."""

    sums: Value
    table: Pointer
    target: Pointer
    count: int


@dataclass(frozen=True, eq=False)
class Epilogue:
    """The kernel accumulates `starts + gains * sum of products` for each channel, with the gains in its weights.

    Each vector of channels has one entry in a table: the starts, and then the channels' share of each of `rows`.
    """

    instructions: InstructionSet
    gains: NDArray[Any]
    starts: NDArray[Any]
    rows: tuple[NDArray[Any], ...]

    name = "definition"

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        """The outputs of up to four cells, joined."""
        raise NotImplementedError

    @property
    def entry_bytes(self) -> int:
        return self.instructions.lanes * (4 + sum(row.itemsize for row in self.rows))

    def pack(self, channels: NDArray[Any], corrections: NDArray[Any]) -> NDArray[np.uint8]:
        """The table for vectors of `channels`. `corrections` is added to each channel's sum of products."""
        starts = self.starts + self.gains * corrections
        rows = starts.astype(np.float32 if starts.dtype.kind == "f" else np.int32), *self.rows
        return np.hstack([row[channels.reshape(-1, self.instructions.lanes)].view(np.uint8) for row in rows])

    def start(self, table: Pointer) -> Value:
        return table.view("float32" if self.starts.dtype.kind == "f" else "int32").load(self.instructions.lanes)

    def parameter(self, table: Pointer, row: int) -> Value:
        lanes = self.instructions.lanes
        offset = lanes * (4 + sum(earlier.itemsize for earlier in self.rows[:row]))
        return (table + offset).view(self.rows[row].dtype.name).load(lanes)

    def store(self, builder: Builder, cells: Sequence[Cell]) -> None:
        lanes = self.instructions.lanes
        for first in range(0, len(cells), _GROUP):
            group = cells[first : first + _GROUP]
            results = builder.bind(self.results(builder, group))
            for target, picked in _runs(group, lanes):
                target.store(results.pick(picked))


@dataclass(frozen=True, eq=False)
class NarrowingEpilogue(Epilogue):
    """Rescales in 32-bit lanes, and saturates to 8 bits."""

    stage: OutputStage
    is_signed: bool

    def rescale(self, builder: Builder, sums: Value, table: Pointer) -> Value:
        raise NotImplementedError

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        rescaled = [builder.bind(self.rescale(builder, builder.bind(cell.sums), cell.table)) for cell in cells]
        return narrow_to_stage(builder, self.instructions, rescaled, self.stage)


def narrow_to_stage(
    builder: Builder, instructions: InstructionSet, vectors: Sequence[Value], stage: OutputStage
) -> Value:
    narrowed = instructions.narrow(builder, vectors, stage.zero_point, stage.dtype)
    low, high = limits(stage.dtype)
    narrowed = narrowed.maximum(stage.low) if stage.low > low else narrowed
    return narrowed.minimum(stage.high) if stage.high < high else narrowed


def _runs(cells: Sequence[Cell], lanes: int) -> list[tuple[Pointer, list[int]]]:
    """Cells whose outputs are adjacent in memory share a store."""
    runs: list[tuple[Pointer, list[int]]] = []
    for position, cell in enumerate(cells):
        picked = list(range(position * lanes, position * lanes + cell.count))
        follows = runs and cell.target.offset - runs[-1][0].offset == Index(len(runs[-1][1]))
        if follows and len(runs[-1][1]) % lanes == 0 and cell.count == lanes:
            runs[-1][1].extend(picked)
        else:
            runs.append((cell.target, picked))
    return runs
