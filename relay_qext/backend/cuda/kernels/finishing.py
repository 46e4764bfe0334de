"""What follows the sums in a GPU kernel: the epilogue and the fused steps in registers, and then wide stores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from operator import and_

from relay_qext.backend.cuda.builder import CudaBuilder, GridKernel
from relay_qext.codegen import Index, Pointer, Value
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell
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
        self,
        builder: CudaBuilder,
        operands: Sequence[Pointer],
        result: Pointer,
        entries: Pointer,
        pixel: Index,
        channel: Index,
        sum_of: Callable[[Index], Value],
    ) -> None:
        """Store the run that begins at `channel` of `pixel`, without any channels past the layer's last."""
        first = pixel * self.pitch + channel
        steps: list[tuple[FusedStep, Pointer]] = []
        for step, extra in self.output(operands, result).steps:
            if isinstance(step, Residual):  # its run is read into registers first, by wide loads
                residual = builder.registers(extra.dtype, self.run)
                with self._pieces(builder, extra + first, channel) as (start, count):
                    builder.read(residual + start, extra + first + start, count)
                steps.append((step, residual))
            else:
                steps.append((step, extra))
        outputs = builder.registers(result.dtype, self.run)
        with builder.unrolled(self.run) as (index,):
            cell = Cell(sum_of(index), entries + index * self.epilogue.entry_bytes, index, 1)
            Output(self.epilogue, outputs, steps).store(builder, [cell])
        with self._pieces(builder, result + first, channel) as (start, count):
            builder.write(result + first + start, outputs + start, count)

    @contextmanager
    def _pieces(self, builder: CudaBuilder, memory: Pointer, channel: Index) -> Iterator[tuple[Index, int]]:
        """Cut a run into the widest accesses that `memory` allows. Yields the start and the length of each."""
        count = builder.access_width(memory, self.run, self.pitch)
        with builder.unrolled(self.run // count) as (piece,), within(builder, (channel + piece * count, self.pitch)):
            yield piece * count, count
