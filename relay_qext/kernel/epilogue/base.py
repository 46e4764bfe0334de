"""The work after accumulation: from vectors of sums to stored outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Pointer, Value
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage


@dataclass(frozen=True)
class Cell:
    """One vector of sums, with its entry in the epilogue's table. Its first `count` results go to `offset`."""

    sums: Value
    table: Pointer | None  # None for an epilogue of one channel
    offset: Index
    count: int


@dataclass(frozen=True, eq=False)
class Epilogue:
    """Turns sums into outputs. For each channel, the kernel must accumulate `start + gain * sum of products`.

    The gains are multiplied into the weights. The other parameters lie in a table, with one entry for each vector of
    channels: first the starts, and then a vector from each of `rows`, which hold one value for each channel.
    """

    instructions: InstructionSet
    gains: NDArray[Any]
    starts: NDArray[Any]
    rows: tuple[NDArray[Any], ...]

    name = "definition"

    @property
    def narrows(self) -> bool:
        """Whether the results are bytes, so that four vectors of sums give one vector of results."""
        return True

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        """The outputs of up to four cells, joined."""
        raise NotImplementedError

    @property
    def entry_bytes(self) -> int:
        return self._entry.itemsize

    def pack(self, channels: NDArray[Any], corrections: NDArray[Any]) -> NDArray[np.uint8]:
        """The table for vectors of `channels`. `corrections` is added to each channel's sum of products."""
        vectors = channels.reshape(-1, self.instructions.lanes)
        table = np.zeros(len(vectors), self._entry)
        rows = self.starts + self.gains * corrections, *self.rows
        for name, row in zip(self._entry.names or (), rows, strict=True):
            table[name] = row[vectors].astype(self._entry[name].base)
        return table.view(np.uint8).reshape(len(vectors), -1)

    def start(self, table: Pointer) -> Value:
        """The initial sums of the entry that `table` points to."""
        return table.view("float32" if self.starts.dtype.kind == "f" else "int32").load(self.instructions.lanes)

    def parameter(self, table: Pointer | None, row: int) -> Value:
        """An entry's vector from `rows[row]`. An epilogue of one channel needs no table, and gives a constant."""
        lanes = self.instructions.lanes
        if table is None:
            return Value.constant(self.rows[row][0], self.rows[row].dtype.name, lanes)
        assert self._entry.fields is not None
        offset: int = self._entry.fields[str(row)][1]
        return (table + offset).view(self.rows[row].dtype.name).load(lanes)

    @cached_property
    def _entry(self) -> np.dtype[np.void]:
        start = "start", "float32" if self.starts.dtype.kind == "f" else "int32"
        fields = [start, *((str(number), row.dtype.name) for number, row in enumerate(self.rows))]
        return np.dtype([(name, dtype, (self.instructions.lanes,)) for name, dtype in fields], align=True)


@dataclass(frozen=True, eq=False)
class NarrowingEpilogue(Epilogue):
    """Rescales in 32-bit lanes, and saturates to 8 bits."""

    stage: OutputStage
    is_signed: bool

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        raise NotImplementedError

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        rescaled = [builder.bind(self.rescale(builder, builder.bind(cell.sums), cell.table)) for cell in cells]
        return narrow_to_stage(builder, self.instructions, rescaled, self.stage)


def narrow_to_stage(
    builder: Builder, instructions: InstructionSet, vectors: Sequence[Value], stage: OutputStage
) -> Value:
    """Add the stage's zero point to int32 vectors, clamp them to its range, and join them as bytes."""
    narrowed = instructions.narrow(builder, vectors, stage.zero_point, stage.dtype)
    low, high = limits(stage.dtype)
    narrowed = narrowed.maximum(stage.low) if stage.low > low else narrowed
    return narrowed.minimum(stage.high) if stage.high < high else narrowed
