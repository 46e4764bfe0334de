"""Cheap steps that a kernel applies to its outputs while they are still in registers."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value
from relay_qext.graph import Pair, TensorType
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell, Epilogue, NarrowingEpilogue
from relay_qext.kernel.floating.activation import Activation
from relay_qext.kernel.loops import load_partly
from relay_qext.kernel.window import Window


class FusedStep(Protocol):
    """Maps a vector of outputs to another. If `has_operand`, `extra` points to the tensor or table that it reads."""

    @property
    def name(self) -> str: ...

    @property
    def has_operand(self) -> bool: ...

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value: ...


class Formula(Protocol):
    """An elementwise function of two tensors. It takes up to four vectors of each, and joins the results into one."""

    @property
    def name(self) -> str: ...

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value: ...


@dataclass(frozen=True)
class Clamp:
    function: str  # minimum or maximum
    bound: float
    keeps_nan: bool = False  # whether the bound is the first operand, since NaN gives the second

    name = "clamp"
    has_operand = False

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        bound = outputs.like(self.bound)
        first, second = (bound, outputs) if self.keeps_nan else (outputs, bound)
        return first.minimum(second) if self.function == "minimum" else first.maximum(second)


@dataclass(frozen=True)
class Residual:
    """Combines the outputs with another tensor of their shape."""

    formula: Formula
    outputs_are_left: bool
    # Within a concatenation: the distance between two pixels of the result, and between two of the other tensor.
    pitches: tuple[int, int] = field(default=(1, 1), kw_only=True)

    name = "add"
    has_operand = True

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        lanes = outputs.lanes // len(cells)
        ours = [outputs.pick(range(number * lanes, (number + 1) * lanes)) for number in range(len(cells))]
        offsets = [pixel * self.pitches[1] + rest for pixel, rest in (divmod(c.offset, self.pitches[0]) for c in cells)]
        theirs = [load_partly(builder, extra + at, cell.count, lanes) for at, cell in zip(offsets, cells, strict=True)]
        if self.outputs_are_left:
            return self.formula(builder, ours, theirs)
        return self.formula(builder, theirs, ours)


@dataclass(frozen=True)
class Output:
    """The way from a kernel's sums to memory: through the epilogue, then each fused step, and into `target`."""

    epilogue: Epilogue
    target: Pointer
    steps: Sequence[tuple[FusedStep, Pointer]] = ()

    def store(self, builder: Builder, cells: Sequence[Cell], order: NDArray[np.int64] | None = None) -> None:
        """With an `order` of several vectors, as many cells' sums are transposed: it gives each lane's output."""
        size = self.epilogue.instructions.narrowed_vectors if self.epilogue.narrows else 1
        size = size if order is None else max(size, len(order))
        size = max([size, *(step.cells_together for step, _ in self.steps if isinstance(step, Activation))])
        for first in range(0, len(cells), size):
            group = cells[first : first + size]
            outputs = builder.bind(self.epilogue.results(builder, group))
            if order is not None and len(order) > 1:
                places = order.ravel() + np.arange(0, outputs.lanes, order.size)[:, None]
                outputs = builder.bind(outputs.pick(np.argsort(places.ravel())))
            for step, extra in self.steps:
                outputs = builder.bind(step.finish(builder, outputs, group, extra))
            for offset, lanes in _stores(group, self.epilogue.instructions.lanes):
                (self.target + offset).store(outputs.pick(lanes))


class FusibleKernel(Kernel):
    """A kernel into which further steps can be fused.

    Its operands are the data, the weights and the epilogue's table, then any of its own, and then those of the steps.
    As a part of a concatenation it writes into a tensor of `pitch` channels, from `first_channel` on.
    """

    tuned = True
    kind: str
    filters: Filters
    epilogue: Epilogue
    shape: tuple[int, ...]  # NHWC
    dtype: str
    steps: tuple[FusedStep, ...] = ()
    pitch: int  # the distance between two pixels of the result, in elements
    channels: NDArray[Any]  # the output channel of each lane of the epilogue's table
    first_channel = 0
    pool: Pair = (1, 1)  # each output is the largest of so many adjacent sums

    @property
    def name(self) -> str:  # type: ignore[override]
        stages = " + ".join(dict.fromkeys([self.kind, *(step.name for step in self.steps)]))
        return f"{stages} {self.epilogue.instructions.name} ({self.epilogue.name})"

    @property
    def can_write_strips(self) -> bool:
        return self.pitch == self.shape[3] and not any(isinstance(step, Residual) for step in self.steps)

    @property
    def can_be_placed(self) -> bool:
        """Whether `writing_into` applies."""
        return all(type(step) is Residual for step in self.steps if isinstance(step, Residual))

    @property
    def sums_floats(self) -> bool:
        """Whether this is a float convolution or matrix product."""
        return hasattr(self, "filters") and self.filters.dot.data_dtype == "float32"

    def with_steps(self, steps: Sequence[FusedStep]) -> Self:
        changed = copy.copy(self)
        changed.steps = tuple(steps)
        return changed

    def followed_by(self, step: FusedStep, dtype: str) -> Self:
        fused = self.with_steps([*self.steps, step])
        fused.dtype = dtype
        return fused

    def with_bias(self, table: NDArray[np.uint8], bias: NDArray[np.float32]) -> NDArray[np.uint8] | None:
        """The table with a bias added, or None. Only for float sums, whose table holds just their initial values."""
        if self.filters.dot.in_order:
            return None
        starts: NDArray[np.float32] = table.view(np.float32) + bias[self.channels].reshape(len(table), -1)
        return starts.view(np.uint8)

    def max_pooled(self, pool: Window) -> Self | None:
        """The kernel that also pools its result, with the same packed operands, if there is one."""
        return None

    def _pooled_copy(self, pool: Window) -> Self | None:
        """For `max_pooled`, where the pool's windows tile the result.

        A proved epilogue never falls as a sum rises, so it only has to requantize each window's largest sum.
        """
        is_tiling = pool == Window(self.shape, pool.size, pool.size) and self.pool == (1, 1)
        is_monotone = isinstance(self.epilogue, NarrowingEpilogue) and not self.steps and not self.filters.weight_offset
        if not (is_tiling and is_monotone):
            return None
        pooled = copy.copy(self)
        pooled.kind, pooled.pool = f"{self.kind} + max pool", pool.size
        pooled.shape = (self.shape[0], *pool.positions, self.pitch)
        return pooled

    def writing_into(self, pitch: int, first_channel: int, continues: bool) -> Self:
        """A copy that writes into a wider tensor. If it `continues` a partly filled one, that is its last operand."""
        steps = [replace(s, pitch=pitch) if isinstance(s, Activation) else s for s in self.steps]
        pitches = pitch, self.shape[3]
        placed = self.with_steps([replace(s, pitches=pitches) if isinstance(s, Residual) else s for s in steps])
        placed.pitch, placed.first_channel, placed.overwrites_last_operand = pitch, first_channel, continues
        return placed

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((*self.shape[:3], self.pitch), self.dtype)

    def output(self, operands: Sequence[Pointer], result: Pointer) -> Output:
        count = sum(step.has_operand for step in self.steps) + int(self.overwrites_last_operand)
        remaining = iter(operands[len(operands) - count :])
        steps = [(step, next(remaining) if step.has_operand else result) for step in self.steps]
        return Output(self.epilogue, result + self.first_channel, steps)


def _stores(cells: Sequence[Cell], lanes: int) -> list[tuple[Index, list[int]]]:
    """The offset and the lanes of each store. Full cells whose outputs are adjacent in memory share one."""
    stores: list[tuple[Index, list[int]]] = []
    for position, cell in enumerate(cells):
        picked = list(range(position * lanes, position * lanes + cell.count))
        follows = stores and cell.offset - stores[-1][0] == Index(len(stores[-1][1]))
        if follows and len(stores[-1][1]) % lanes == 0 and cell.count == lanes:
            stores[-1][1].extend(picked)
        else:
            stores.append((cell.offset, picked))
    return stores
