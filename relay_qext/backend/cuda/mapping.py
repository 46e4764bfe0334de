"""Maps a kernel that was written without threads in mind onto CUDA's.

elementwise work          a thread for each short run of the result, with wide loads and stores
a few long reductions     a warp for each result
any other loop nest       a thread for each element
a loop or a branch        one group of threads, which takes each step together
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from relay_qext import graph
from relay_qext.backend.cuda.builder import WARP, WIDEST_ACCESS, CudaBuilder, GridKernel, external
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.backend.device import spread
from relay_qext.codegen.builder import Pointer
from relay_qext.codegen.control import ControlKernel
from relay_qext.codegen.elements import Elements, Reduction, accumulate, reduction_of
from relay_qext.codegen.index import Index, flatten, unflatten
from relay_qext.codegen.kernel import Kernel, Part
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.storage import shared_offset
from relay_qext.codegen.value import Value
from relay_qext.codegen.views import Position
from relay_qext.graph import Array, Node, is_constant

_LONG_REDUCTION = 48  # the fewest terms of a reduction that a warp shares


def cuda_function(kernel: Kernel, node: Node) -> Any:
    builder = _GroupBuilder() if isinstance(kernel, ControlKernel) else CudaBuilder()
    operands, results = (
        [builder.tensor(value.dtype.name, alignment=alignment(value)) for value in values]
        for values in (node.operands, node.results)
    )
    if isinstance(kernel, GridKernel | ControlKernel):
        kernel.emit(builder, operands, results)
    elif runs := _short_runs(kernel, node):
        _emit_runs(builder, node, *runs, operands, results[0])
    else:
        assert isinstance(kernel, LoopNest)
        _emit_nest(builder, kernel, operands, results[0])
    return builder.function()


def alignment(value: Array) -> int:
    """The alignment that the memory plan guarantees: a power of two that divides a block's size divides its offset."""
    offsets = []
    while not is_constant(value) and value.node and (offset := shared_offset(value.node)) is not None:
        offsets.append(offset)
        value = value.node.operands[-1]
    return math.gcd(WIDEST_ACCESS, 0 if is_constant(value) else value.type.nbytes, *offsets)


def _short_runs(kernel: Kernel, node: Node) -> tuple[int, Part] | None:
    """The number of runs into which the result is cut, and the kernel for one run. None if it cannot be cut."""
    if isinstance(kernel, LoopNest) and any(map(reduction_of, kernel.body.nodes())):
        return None
    size = node.results[0].size
    # In the order of preference. Runs are long only if that still leaves enough threads.
    lengths = (16, 32, 48, 8, 4, 12) if size >= 16 * MACHINE.busy_threads else (4, 8, 12)
    for length in lengths if isinstance(kernel, LoopNest) else (*lengths, 1):
        count = size // length
        if size % length or (count == 1 and isinstance(kernel, LoopNest)) or not (part := kernel.part(count)):
            continue
        cut = [operand for operand, is_cut in zip(node.operands, part[1], strict=True) if is_cut]
        if all(operand.size * operand.dtype.itemsize <= count * MACHINE.run_bytes for operand in cut):
            return count, part
    return None


def _emit_runs(
    builder: CudaBuilder, node: Node, count: int, part: Part, operands: Sequence[Pointer], result: Pointer
) -> None:
    kernel, cuts = part
    length = node.results[0].size // count
    with builder.work_items((count,)) as (run,), builder.unrolling():
        sources = [
            builder.fetched(operand + run * (value.size // count), value.size // count) if is_cut else operand
            for operand, value, is_cut in zip(operands, node.operands, cuts, strict=True)
        ]
        outputs = builder.registers(result.dtype, length)
        kernel.emit(builder, sources, [outputs])
        builder.write(result + run * length, outputs, length)


def _emit_nest(builder: CudaBuilder, nest: LoopNest, operands: Sequence[Pointer], target: Pointer) -> None:
    memory = dict(zip(map(id, nest.body.inputs), operands, strict=True))
    result = nest.result
    reductions = [
        reduction for node in nest.body.nodes() if (reduction := reduction_of(node)) and _suits_a_warp(reduction)
    ]
    most_results = (
        MACHINE.busy_threads if any(reduction.reads_rows for reduction in reductions) else MACHINE.busy_threads // WARP
    )
    by_regions = isinstance(graph.producer(result), graph.Concatenate | graph.Pad | graph.Scatter)
    if not reductions or by_regions or result.size > most_results:
        spread(nest, Elements(builder, memory), target)
        return
    with builder.work_items((*result.shape, WARP)) as (*position, lane):
        value = _WarpElements(builder, memory, lane).at(result, tuple(position))
        with builder.when(builder.value(lane).equals(0)):
            (target + flatten(position, result.shape)).store(value)


def _suits_a_warp(reduction: Reduction) -> bool:
    return math.prod(reduction.steps) >= _LONG_REDUCTION and not reduction.in_order


class _WarpElements(Elements):
    """The lanes of a warp compute one element: each folds a share of the terms, and then they combine their totals."""

    def __init__(self, builder: CudaBuilder, memory: dict[int, Pointer], lane: Index) -> None:
        super().__init__(builder, memory)
        self.lane = lane

    def compute(self, node: Node, position: Position) -> Value:
        builder, reduction, dtype = self.builder, reduction_of(node), node.results[0].dtype.name
        if reduction is None or not _suits_a_warp(reduction):
            return super().compute(node, position)
        combine, count = partial(accumulate, reduction.function), math.prod(reduction.steps)
        total = builder.variable(Value.constant(graph.identity(reduction.function, dtype), dtype))
        with (
            builder.loop(math.ceil(count / WARP)) as turn,
            builder.when((step := builder.value(turn * WARP + self.lane)) < count),
        ):
            term = reduction.term(self.scope(), position, unflatten(builder.index(step, count), reduction.steps))
            total.assign(combine(total.value, builder.bind(term)))
        for mask in 16, 8, 4, 2, 1:
            other = builder.bind(external("exchange", dtype, total.value, Value.constant(mask, "int32")))
            total.assign(combine(total.value, other))
        return total.value


class _GroupBuilder(CudaBuilder):
    """A single group of threads divides each step's work among its members, and waits for all before the next."""

    group_size = 256

    def __init__(self) -> None:
        super().__init__()
        self._item_count = self.group_size

    @contextmanager
    def work_items(self, shape: Sequence[int]) -> Iterator[Position]:
        count = math.prod(shape)
        with self.loop(math.ceil(count / self.group_size)) as turn:
            item = self.value(turn * self.group_size) + Value(self._member, "int32")
            with self.when(item < count):
                yield unflatten(self.index(item, max(count, 1)), shape)

    def run(self, kernel: Any, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        if isinstance(kernel, LoopNest):
            _emit_nest(self, kernel, operands, results[0])
        else:
            kernel.emit(self, operands, results)
        self.call("__syncthreads")

    def copy(self, source: Pointer, target: Pointer, count: int) -> None:
        if source != target:
            with self.work_items((count,)) as (index,):
                (target + index).store((source + index).load())
            self.call("__syncthreads")
