"""What follows the sums in a GPU kernel: the epilogue and the fused steps in registers, and then wide stores."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_

from relay_qext.backend.cuda.builder import CudaBuilder, GridKernel
from relay_qext.codegen import Index, Pointer, Value
from relay_qext.codegen.index import flatten
from relay_qext.codegen.views import Position
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell, NarrowingEpilogue
from relay_qext.kernel.finishing import FusedStep, FusibleKernel, Output, Residual
from relay_qext.kernel.window import Window

Limit = tuple[Index, int]  # an index that must lie in [0, limit)


def inside(builder: CudaBuilder, *limits: Limit) -> Value | None:
    """The condition that every index is within its limit, or None if that is known at compile time."""
    tests = [builder.value(index) >= 0 for index, _ in limits if index.bounds()[0] < 0]
    tests += [builder.value(index) < limit for index, limit in limits if index.bounds()[1] >= limit]
    return reduce(and_, tests) if tests else None


def within(builder: CudaBuilder, *limits: Limit) -> AbstractContextManager[None]:
    """Run the block only if every index is within its limit."""
    test = inside(builder, *limits)
    return nullcontext() if test is None else builder.when(test)


@dataclass(frozen=True)
class Runs:
    """A thread's outputs: for each position in `shape`, the run of one pixel that begins at `channel`."""

    shape: tuple[int, ...]
    channel: Index
    pixel_at: Callable[[Position], tuple[Index, Sequence[Limit]]]  # with the limits outside which there is none
    sum_at: Callable[[Position, Index], Value]  # of a channel, counted within the run


class GridFusibleKernel(GridKernel, FusibleKernel):
    """Each thread finishes `run` adjacent channels of some pixels."""

    run: int

    def __init__(self, kind: str, window: Window, filters: Filters) -> None:
        self.kind, self.window, self.filters = kind, window, filters
        self.epilogue, self.dtype = filters.epilogue, filters.out_dtype
        self.pitch = len(filters.weights)
        self.shape = (window.data_shape[0], *window.positions, self.pitch)
        self.pixels = window.data_shape[0] * window.positions[0] * window.positions[1]
        self.multiply_adds = self.pixels * filters.weights.size

    def entries(self, builder: CudaBuilder, table: Pointer, channel: Index) -> Pointer:
        """The epilogue's parameters for a run of channels, in registers."""
        return builder.fetched(table + channel * self.epilogue.entry_bytes, self.run * self.epilogue.entry_bytes)

    def finish(
        self, builder: CudaBuilder, operands: Sequence[Pointer], result: Pointer, entries: Pointer, runs: Runs
    ) -> None:
        """Store the runs, without any channels past the layer's last."""
        steps = [
            (step, self._fetched_runs(builder, extra, runs) if isinstance(step, Residual) else extra)
            for step, extra in self.output(operands, result).steps
        ]
        with self._each_run(builder, runs) as (position, first):
            offset = flatten(position, runs.shape) * self.run
            run_steps = [(step, extra + offset if isinstance(step, Residual) else extra) for step, extra in steps]
            outputs = self._outputs(builder, entries, run_steps, partial(runs.sum_at, position))
            with self._pieces(builder, result + first, runs.channel) as (start, count):
                builder.write(result + first + start, outputs + start, count)

    def _fetched_runs(self, builder: CudaBuilder, tensor: Pointer, runs: Runs) -> Pointer:
        """All the runs of a residual, in registers. The compiler would not move their loads above the stores."""
        registers = builder.registers(tensor.dtype, math.prod(runs.shape) * self.run)
        with (
            self._each_run(builder, runs) as (position, first),
            self._pieces(builder, tensor + first, runs.channel) as (start, count),
        ):
            builder.read(registers + flatten(position, runs.shape) * self.run + start, tensor + first + start, count)
        return registers

    def _outputs(
        self,
        builder: CudaBuilder,
        entries: Pointer,
        steps: Sequence[tuple[FusedStep, Pointer]],
        sum_of: Callable[[Index], Value],
    ) -> Pointer:
        """One run's outputs, in registers. Without fused steps, one instruction saturates and packs two of them."""
        epilogue, outputs = self.epilogue, builder.registers(self.dtype, self.run)
        if steps or not isinstance(epilogue, NarrowingEpilogue):
            with builder.unrolled(self.run) as (index,):
                cell = Cell(sum_of(index), entries + index * epilogue.entry_bytes, index, 1)
                Output(epilogue, outputs, steps).store(builder, [cell])
            return outputs
        values = builder.registers("int32", self.run)
        with builder.unrolled(self.run) as (index,):
            rescaled = epilogue.rescale(builder, builder.bind(sum_of(index)), entries + index * epilogue.entry_bytes)
            (values + index).store(epilogue.saturation.unnarrowed(builder, rescaled))
        builder.call(f"saturate_{self.dtype}<{self.run}>", outputs, values)
        return outputs

    @contextmanager
    def _each_run(self, builder: CudaBuilder, runs: Runs) -> Iterator[tuple[Position, Index]]:
        """Yields the position of each run that exists, and the offset of its first element in the result."""
        with builder.unrolled(*runs.shape) as position:
            pixel, limits = runs.pixel_at(position)
            with within(builder, *limits):
                yield position, pixel * self.pitch + runs.channel

    @contextmanager
    def _pieces(self, builder: CudaBuilder, memory: Pointer, channel: Index) -> Iterator[tuple[Index, int]]:
        """Cut a run into the widest accesses that `memory` allows. Yields the start and the length of each."""
        count = builder.access_width(memory, self.run, self.pitch)
        with builder.unrolled(self.run // count) as (piece,), within(builder, (channel + piece * count, self.pitch)):
            yield piece * count, count
