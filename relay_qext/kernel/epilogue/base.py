"""The work after accumulation: from vectors of sums to stored outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Packed, Pointer, Setting, Value, splat
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.isa import InstructionSet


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

    def parameter(self, builder: Builder, table: Pointer | None, row: int) -> Value:
        """An entry's vector from `rows[row]`. An epilogue of one channel needs no table, and gives a constant."""
        lanes = self.instructions.lanes
        if table is None:
            return Value.constant(self.rows[row][0], self.rows[row].dtype.name, lanes)
        assert self._entry.fields is not None
        offset: int = self._entry.fields[str(row)][1]
        return (table + offset).view(self.rows[row].dtype.name).load(lanes)

    def _state_without_table(self) -> dict[str, Any]:
        """For `code_state`: the fields, of which those that go into the table count only by their types."""
        packed = {"gains": Packed(self.gains), "starts": Packed(self.starts), "rows": [*map(Packed, self.rows)]}
        return {field.name: getattr(self, field.name) for field in fields(self)} | packed

    @cached_property
    def _entry(self) -> np.dtype[np.void]:
        start = "start", "float32" if self.starts.dtype.kind == "f" else "int32"
        fields = [start, *((str(number), row.dtype.name) for number, row in enumerate(self.rows))]
        return np.dtype([(name, dtype, (self.instructions.lanes,)) for name, dtype in fields], align=True)


@dataclass(frozen=True, eq=False)
class NarrowingEpilogue(Epilogue):
    """Rescales in 32-bit lanes, and saturates to 8 bits."""

    saturation: Saturation
    is_signed: bool

    def code_state(self) -> dict[str, Any]:
        return self._state_without_table() | {"settings": self._settings}

    def parameter(self, builder: Builder, table: Pointer | None, row: int) -> Value:
        if table is not None:
            return super().parameter(builder, table, row)
        return splat(builder.number_of(self._settings[row]), self.rows[row].dtype.name, self.instructions.lanes)

    @cached_property
    def _settings(self) -> tuple[Setting, ...]:
        """What stands in for the table of a single channel."""
        return tuple(Setting(row.item(), row.dtype.name) for row in self.rows if row.size == 1)

    def rescale(self, builder: Builder, sums: Value, table: Pointer | None) -> Value:
        raise NotImplementedError

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        rescaled = [builder.bind(self.rescale(builder, builder.bind(cell.sums), cell.table)) for cell in cells]
        return self.saturation(builder, self.instructions, rescaled)
