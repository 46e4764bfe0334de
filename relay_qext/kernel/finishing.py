"""Cheap steps that a kernel applies to its outputs while they are still in registers."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value
from relay_qext.graph import TensorType
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.loops import load_partly


class Step(Protocol):
    """Maps a vector of outputs to another. `extra` is the one further operand that it may have."""

    @property
    def name(self) -> str: ...

    @property
    def has_operand(self) -> bool: ...

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value: ...


class Formula(Protocol):
    """Combines up to four vectors of each of two tensors into one."""

    @property
    def name(self) -> str: ...

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value: ...


@dataclass(frozen=True)
class Clamp:
    function: str  # minimum or maximum
    bound: float

    name, has_operand = "clamp", False

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        return outputs.minimum(self.bound) if self.function == "minimum" else outputs.maximum(self.bound)


@dataclass(frozen=True)
class Residual:
    """Combines the outputs with another tensor of their shape."""

    formula: Formula
    outputs_are_left: bool

    name, has_operand = "add", True

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        lanes = outputs.lanes // len(cells)
        ours = [outputs.pick(range(number * lanes, (number + 1) * lanes)) for number in range(len(cells))]
        theirs = [load_partly(builder, extra + cell.offset, cell.count, lanes) for cell in cells]
        return self.formula(builder, *((ours, theirs) if self.outputs_are_left else (theirs, ours)))


@dataclass(frozen=True)
class Output:
    """Where one call of a kernel sends its cells."""

    epilogue: Epilogue
    target: Pointer
    steps: Sequence[tuple[Step, Pointer]] = ()

    def store(self, builder: Builder, cells: Sequence[Cell]) -> None:
        size = self.epilogue.instructions.narrowed_vectors if self.epilogue.narrows else 1
        for first in range(0, len(cells), size):
            group = cells[first : first + size]
            outputs = builder.bind(self.epilogue.results(builder, group))
            for step, extra in self.steps:
                outputs = builder.bind(step.finish(builder, outputs, group, extra))
            for offset, lanes in _runs(group, self.epilogue.instructions.lanes):
                (self.target + offset).store(outputs.pick(lanes))


class Finishing(Kernel):
    """A kernel that can take on further steps. Its operands begin with data, weights and table, and end with theirs.

    With a `pitch` beyond its channel count it writes those channels of a wider tensor that begin at `first_channel`.
    """

    tuned = True
    kind: str
    filters: Filters
    epilogue: Epilogue
    shape: tuple[int, ...]  # NHWC
    dtype: str
    steps: tuple[Step, ...] = ()
    pitch: int
    channels: NDArray[Any]  # those of each entry of the table
    first_channel = 0

    @property
    def name(self) -> str:  # type: ignore[override]
        stages = " + ".join(dict.fromkeys([self.kind, *(step.name for step in self.steps)]))
        return f"{stages} {self.epilogue.instructions.name} ({self.epilogue.name})"

    @property
    def can_write_in_place(self) -> bool:
        return self.pitch == self.shape[3] and not any(isinstance(step, Residual) for step in self.steps)

    def followed_by(self, step: Step, dtype: str) -> Self:
        fused = copy.copy(self)
        fused.steps, fused.dtype = (*self.steps, step), dtype
        return fused

    def with_bias(self, table: NDArray[np.uint8], bias: NDArray[np.float32]) -> NDArray[np.uint8]:
        """For float sums, whose table holds only their starts."""
        starts: NDArray[np.float32] = table.view(np.float32) + bias[self.channels].reshape(len(table), -1)
        return starts.view(np.uint8)

    def writing_into(self, pitch: int, first_channel: int, continues: bool) -> Self:
        """If it `continues` a tensor, that is its last operand."""
        placed = copy.copy(self)
        placed.pitch, placed.first_channel, placed.overwrites_last_operand = pitch, first_channel, continues
        return placed

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((*self.shape[:3], self.pitch), self.dtype)

    def output(self, operands: Sequence[Pointer], result: Pointer) -> Output:
        count = sum(step.has_operand for step in self.steps) + self.overwrites_last_operand
        remaining = iter(operands[len(operands) - count :])
        steps = [(step, next(remaining) if step.has_operand else result) for step in self.steps]
        return Output(self.epilogue, result + self.first_channel, steps)


def _runs(cells: Sequence[Cell], lanes: int) -> list[tuple[Index, list[int]]]:
    """Whole cells whose outputs are adjacent in memory share a store."""
    runs: list[tuple[Index, list[int]]] = []
    for position, cell in enumerate(cells):
        picked = list(range(position * lanes, position * lanes + cell.count))
        follows = runs and cell.offset - runs[-1][0] == Index(len(runs[-1][1]))
        if follows and len(runs[-1][1]) % lanes == 0 and cell.count == lanes:
            runs[-1][1].extend(picked)
        else:
            runs.append((cell.offset, picked))
    return runs
