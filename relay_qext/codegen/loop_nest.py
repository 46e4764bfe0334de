"""The portable kernel: plain loops that store one tensor, computing the primitives that lead to it on the way."""

import math
from collections.abc import Sequence

from relay_qext import graph
from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.elements import SCALAR_FUNCTIONS, Elements, Fold, fold_of
from relay_qext.codegen.index import flatten
from relay_qext.codegen.kernel import Kernel, Part
from relay_qext.codegen.parts import graph_part
from relay_qext.codegen.value import Value
from relay_qext.graph import Array, Graph, Node, TensorType

# Scalar operations below which handing work to another thread costs more than it saves.
_PARALLEL_WORK = 200_000


class LoopNest(Kernel):
    """Computes the one output of `body`. A constant left in the body has the same value everywhere."""

    name = "canonical"

    def __init__(self, body: Graph, vectorizes: bool) -> None:
        self.body, self.vectorizes = body, vectorizes
        self.result = body.outputs[0]
        folds = [(node, fold_of(node)) for node in body.nodes()]
        work = {node: node.results[0].size * (math.prod(fold.steps) if fold else 1) for node, fold in folds}
        products = graph.MatrixProduct | graph.Convolution
        self.multiply_adds = sum(count for node, count in work.items() if isinstance(node.operation, products))
        self.parallel = sum(work.values()) > _PARALLEL_WORK

    @property
    def updated_operand(self) -> int | None:
        """The operand that a scatter starts from, if it is read for nothing else. The result may then lie in it."""
        if not isinstance(graph.producer(self.result), graph.Scatter):
            return None
        base, inputs = self.result.node.operands[0], list(map(id, self.body.inputs))
        return inputs.index(id(base)) if id(base) in inputs and len(self.body.consumers()[id(base)]) == 1 else None

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType.of(self.result)

    def part(self, count: int) -> Part | None:
        part = graph_part(self.body, count)
        return part and (LoopNest(part[0], self.vectorizes), part[1])

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        code = Elements(builder, dict(zip(map(id, self.body.inputs), operands, strict=True)))
        node, operation, target = self.result.node, graph.producer(self.result), results[0]
        corner = [0] * self.result.ndim
        if isinstance(operation, graph.Concatenate):
            for part in node.operands:
                self._copy(code, part, target, corner)
                corner[operation.axis] += part.shape[operation.axis]
        elif isinstance(operation, graph.Pad):
            with builder.loop(self.result.size) as offset:
                (target + offset).store(Value.constant(operation.fill, target.dtype))
            self._copy(code, node.operands[0], target, [before for before, _ in operation.widths])
        elif isinstance(operation, graph.Scatter):
            if not code.lies_at(node.operands[0], target):
                self._copy(code, node.operands[0], target, corner)
            self._scatter(code, operation.function, node.operands[1], node.operands[2], target)
        elif node and (fold := fold_of(node)) and self.vectorizes and not fold.reads_rows:
            self._fold_rows(code, node, fold, target)
        else:
            self._copy(code, self.result, target, corner)

    def _copy(self, code: Elements, source: Array, target: Pointer, corner: Sequence[int]) -> None:
        with code.builder.nest(source.shape, self.parallel) as position:
            offset = flatten([index + start for index, start in zip(position, corner, strict=True)], self.result.shape)
            (target + offset).store(code.scope().at(source, position))

    def _scatter(self, code: Elements, function: str, indices: Array, updates: Array, target: Pointer) -> None:
        builder, (rows, width) = code.builder, self.result.shape
        with builder.loop(indices.size) as update:
            row = builder.index(code.scope().at(indices, (update,)).clamp(0, rows - 1), rows)
            with builder.loop(width) as column:
                element, value = target + row * width + column, code.scope().at(updates, (update, column))
                element.store(value if function == "replace" else SCALAR_FUNCTIONS[function](element.load(), value))

    def _fold_rows(self, code: Elements, node: Node, fold: Fold, target: Pointer) -> None:
        """Accumulate a whole row of the result at each step, so that the innermost loop reads adjacent elements."""
        builder, shape = code.builder, self.result.shape
        last = max((axis for axis, size in enumerate(shape) if size > 1), default=0)
        with builder.nest(shape[:last], self.parallel) as row:
            with builder.nest(shape[last:]) as column:
                start = Value.constant(graph.identity(fold.function, target.dtype), target.dtype)
                (target + flatten(row + column, shape)).store(start)
            with builder.nest(fold.steps) as step, builder.nest(shape[last:]) as column:
                total = target + flatten(row + column, shape)
                term = builder.bind(fold.term(code.scope(), row + column, step))
                total.store(SCALAR_FUNCTIONS[fold.function](total.load(), term))
