"""The portable kernel: plain loops that store one tensor, computing the primitives that lead to it on the way."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property

from relay_qext import graph
from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.elements import SCALAR_FUNCTIONS, Elements, Reduction, accumulate, reduction_of
from relay_qext.codegen.index import flatten
from relay_qext.codegen.kernel import Kernel, Part
from relay_qext.codegen.parts import graph_part
from relay_qext.codegen.value import Value
from relay_qext.graph import Array, Graph, Node, TensorType

# Scalar operations below which handing work to another thread costs more than it saves.
_PARALLEL_WORK = 200_000


class NestStyle(Enum):
    """What a target wants of its loop nests."""

    PLAIN = auto()  # nothing is assumed, so a device may spread a nest over its threads
    VECTORIZED = auto()  # innermost loops walk along rows
    FRUGAL = auto()  # few and narrow tensors are stored, and results may overwrite operands


class LoopNest(Kernel):
    """Computes the one output of `body`. A constant left in the body has the same value everywhere."""

    name = "canonical"

    def __init__(self, body: Graph, style: NestStyle) -> None:
        self.body = body
        self.style = style
        self.result = body.outputs[0]
        work = {node: _scalar_operations(node) for node in body.nodes()}
        products = graph.MatrixProduct | graph.Convolution
        self.multiply_adds = sum(count for node, count in work.items() if isinstance(node.operation, products))
        self.parallel = sum(work.values()) > _PARALLEL_WORK

    @property
    def updated_operand(self) -> int | None:
        """The index of the operand that a scatter may update in place, because the nest has no other use for it."""
        if not isinstance(graph.producer(self.result), graph.Scatter):
            return None
        base = id(self.result.node.operands[0])
        inputs = list(map(id, self.body.inputs))
        return inputs.index(base) if base in inputs and len(self.body.consumers()[base]) == 1 else None

    @cached_property
    def leads(self) -> Mapping[int, int]:
        """Element p of the result is computed once the p before it are stored, and no load may fall among those.

        So an operand's lead is the most by which the bytes stored pass the byte offset of a load. Writing one element
        in a builder that is thrown away shows every load. A lead that would spare little is dropped.
        """
        result = self.result
        if self.style is not NestStyle.FRUGAL or isinstance(graph.producer(result), graph.Concatenate | graph.Scatter):
            return {}
        builder = Builder()
        elements = Elements(builder, {id(x): builder.parameter("operand", x.dtype.name) for x in self.body.inputs})
        with builder.nest(result.shape) as position:
            elements.at(result, position)
        stored = flatten(position, result.shape) * result.dtype.itemsize
        leads: dict[int, int] = {}
        for tensor, offset in elements.loads:
            leads[id(tensor)] = max(leads.get(id(tensor), 0), (stored - offset * tensor.dtype.itemsize).bounds()[1])
        size = TensorType.of(result).nbytes
        return {
            index: leads[id(operand)]
            for index, operand in enumerate(self.body.inputs)
            if min(size - leads.get(id(operand), size), operand.type.nbytes) > size // 8
        }

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType.of(self.result)

    def part(self, count: int) -> Part | None:
        part = graph_part(self.body, count)
        if part is None:
            return None
        body, is_cut = part
        return LoopNest(body, self.style), is_cut

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        elements = Elements(builder, dict(zip(map(id, self.body.inputs), operands, strict=True)))
        node = self.result.node
        operation = graph.producer(self.result)
        target = results[0]
        corner = [0] * self.result.ndim
        if isinstance(operation, graph.Concatenate):
            for operand in node.operands:
                self._copy(elements, operand, target, corner)
                corner[operation.axis] += operand.shape[operation.axis]
        elif isinstance(operation, graph.Pad) and self.style is not NestStyle.FRUGAL:
            with builder.loop(self.result.size) as offset:
                (target + offset).store(Value.constant(operation.fill, target.dtype))
            self._copy(elements, node.operands[0], target, [before for before, _ in operation.widths])
        elif isinstance(operation, graph.Scatter):
            if not elements.lies_at(node.operands[0], target):
                self._copy(elements, node.operands[0], target, corner)
            self._scatter(elements, operation.function, node.operands[1], node.operands[2], target)
        elif node and (reduction := reduction_of(node)) and accumulates_rows(node, self.style):
            self._reduce_rows(elements, node, reduction, target)
        else:
            self._copy(elements, self.result, target, corner)

    def _copy(self, elements: Elements, source: Array, target: Pointer, corner: Sequence[int]) -> None:
        """Compute `source` into the region of the result that starts at the position `corner`."""
        with elements.builder.nest(source.shape, self.parallel) as position:
            offset = flatten([index + start for index, start in zip(position, corner, strict=True)], self.result.shape)
            (target + offset).store(elements.scope().at(source, position))

    def _scatter(self, elements: Elements, function: str, indices: Array, updates: Array, target: Pointer) -> None:
        builder = elements.builder
        rows, width = self.result.shape
        with builder.loop(indices.size) as update:
            row = builder.index(elements.scope().at(indices, (update,)).clamp(0, rows - 1), rows)
            with builder.loop(width) as column:
                element = target + row * width + column
                value = elements.scope().at(updates, (update, column))
                element.store(value if function == "replace" else SCALAR_FUNCTIONS[function](element.load(), value))

    def _reduce_rows(self, elements: Elements, node: Node, reduction: Reduction, target: Pointer) -> None:
        """Accumulate a whole row of the result at each step, so that the innermost loop reads adjacent elements."""
        builder = elements.builder
        shape = self.result.shape
        last = max((axis for axis, size in enumerate(shape) if size > 1), default=0)
        with builder.nest(shape[:last], self.parallel) as row:
            with builder.nest(shape[last:]) as column:
                start = Value.constant(graph.identity(reduction.function, target.dtype), target.dtype)
                (target + flatten(row + column, shape)).store(start)
            with builder.nest(reduction.steps) as step, builder.nest(shape[last:]) as column:
                total = target + flatten(row + column, shape)
                term = builder.bind(reduction.term(elements.scope(), row + column, step))
                total.store(accumulate(reduction.function, total.load(), term))


def accumulates_rows(node: Node, style: NestStyle) -> bool:
    """Whether the node is a reduction that sums into whole rows of its result, which must therefore be stored."""
    reduction = reduction_of(node)
    return style is NestStyle.VECTORIZED and reduction is not None and not reduction.reads_rows


def _scalar_operations(node: Node) -> int:
    reduction = reduction_of(node)
    return node.results[0].size * (math.prod(reduction.steps) if reduction else 1)
