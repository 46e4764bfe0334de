"""Elementwise steps and reductions along rows, as a few passes over each row while it is in the cache.

That is the form of layer and RMS normalization, softmax, GELU, a gate, and the quantization of a dynamic-range layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from relay_qext import graph
from relay_qext.codegen import Builder, Index, Kernel, Offset, Pointer, Value, accumulate, apply_function, unfused
from relay_qext.codegen.float_functions import is_approximated
from relay_qext.codegen.views import View
from relay_qext.graph import Array, Graph, Node, TensorType, is_constant
from relay_qext.kernel.loops import count_tiles, counted_vectors, fold_lanes, tiles, widest_vector, without_repeats
from relay_qext.kernel.machine import Machine

_REGISTERS_FOR_A_VECTOR = 8  # for the values of one chain of steps


class RowPasses(Kernel):
    """In `body`, a tensor is wide, [rows, length], or narrow, [rows, 1]. A constant has one element.

    Pass n computes the wide tensors that wait for n reductions in a row, and then the narrow ones. It takes a block of
    rows at a time, so that the narrow tensors are vectors too.
    """

    tuned = True

    def __init__(self, machine: Machine, body: Graph, views: Sequence[View], rows: int, length: int) -> None:
        """Each operand is read through its view, whose rows are contiguous or constant."""
        self.machine, self.body, self.views, self.rows, self.length = machine, body, views, rows, length
        self.name, self.nodes = f"row passes {machine.name}", body.nodes()
        self.passes: dict[int, int] = {}  # by a tensor's `id`, the first pass that can read it
        for node in self.nodes:
            self.passes[id(node.results[0])] = self._pass_of(node) + isinstance(node.operation, graph.Reduce)
        outputs = set(map(id, body.outputs))
        carried = (
            operand
            for node in self.nodes
            for operand in node.operands
            if id(operand) in self.passes and self._is_wide(operand) and self.passes[id(operand)] < self._pass_of(node)
        )
        self.carried = list({id(tensor): tensor for tensor in carried if id(tensor) not in outputs}.values())
        row_bytes = 4 * length * (len(self.carried) + 1)
        self.block = widest_vector(
            max(min(machine.first_level_cache_bytes * 3 // 4 // row_bytes, rows), 1), machine.lanes
        )
        self.stack_bytes = sum(tensor.dtype.itemsize for tensor in self.carried) * self.block * length
        # These layers are held to a tolerance, so their products may be fused into their sums.
        self.inexact_layers = {node.origin for node in self.nodes if is_approximated(node)} - {""}

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(map(TensorType.of, self.body.outputs))

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        work = sum(node.operands[0].size for node in self.nodes) / self.machine.lanes
        with tiles(builder, self.rows, self.block, work > self.machine.parallel_instructions) as (_, first):
            inputs = zip(self.body.inputs, operands, self.views, strict=True)
            places = {id(tensor): _Place(pointer, view, first) for tensor, pointer, view in inputs}
            narrow = [node.results[0] for node in self.nodes if not self._is_wide(node.results[0])]
            for tensor in *self.carried, *narrow:
                shape = self.block, tensor.shape[1]
                places[id(tensor)] = _Place(builder.stack(tensor.dtype.name, shape[0] * shape[1]), View(shape), Index())
            for tensor, pointer in zip(self.body.outputs, results, strict=True):
                places[id(tensor)] = _Place(pointer, View(tensor.shape), first)
            for number in range(max(self.passes.values()) + 1):
                nodes = [node for node in self.nodes if self._pass_of(node) == number]
                self._emit_narrow(builder, [node for node in nodes if not self._reads_rows(node)], places)
                if wide := list(filter(self._reads_rows, nodes)):
                    with builder.loop(self.block) as row:
                        self._emit_wide(builder, wide, places, row)

    def _emit_narrow(self, builder: Builder, nodes: Sequence[Node], places: dict[int, "_Place"]) -> None:
        known: dict[int, Value] = {}
        for node in nodes:
            for operand in node.operands:
                if not is_constant(operand) and id(operand) not in known:
                    known[id(operand)] = builder.bind(places[id(operand)].at(0, 0).load(self.block))
            places[id(node.results[0])].at(0, 0).store(self._compute(builder, node, known, self.block))

    def _emit_wide(self, builder: Builder, nodes: Sequence[Node], places: dict[int, "_Place"], row: Index) -> None:
        lanes = self._width
        folds = {
            node: partial(accumulate, node.operation.function)
            for node in nodes
            if isinstance(node.operation, graph.Reduce)
        }
        neutral = {
            node: Value.constant(graph.identity(fold.args[0], "float32"), "float32", lanes)
            for node, fold in folds.items()
        }
        totals = {node: builder.variable(neutral[node]) for node in folds}
        made = {id(node.results[0]) for node in nodes}
        read = dict.fromkeys(id(x) for node in nodes for x in node.operands if not is_constant(x) and id(x) not in made)
        fixed = {
            key: builder.bind(places[key].at(row, 0).load().broadcast(lanes))
            for key in read
            if not places[key].view.stride(1)
        }
        for column, repeated in counted_vectors(builder, self.length, lanes):
            loaded = {key: builder.bind(places[key].at(row, column).load(lanes)) for key in read if key not in fixed}
            known = fixed | loaded
            for node in nodes:
                if node in folds:
                    term = without_repeats(known[id(node.operands[0])], repeated, neutral[node])
                    totals[node].assign(folds[node](totals[node].value, term))
                    continue
                value = self._compute(builder, node, known, lanes)
                if place := places.get(id(node.results[0])):
                    place.at(row, column).store(value)
        for node, fold in folds.items():
            places[id(node.results[0])].at(row, 0).store(fold_lanes(builder, fold, totals[node].value))

    @property
    def _width(self) -> int:
        """The elements of one step. Each step waits for the one before, so a few vectors advance together."""
        lanes = widest_vector(self.length, self.machine.lanes)
        most = widest_vector(self.length, lanes * self.machine.instructions.registers // _REGISTERS_FOR_A_VECTOR)
        widths = [width for width in (most, most // 2, most // 4) if width >= lanes]
        return min(widths, key=lambda width: count_tiles(self.length, width) * (width + lanes))

    def _compute(self, builder: Builder, node: Node, known: dict[int, Value], lanes: int) -> Value:
        """A node's result from the `known` values, to which it is added."""
        operation = node.operation
        values = [
            Value.constant(x.item(), x.dtype.name, lanes) if is_constant(x) else known[id(x)] for x in node.operands
        ]
        if isinstance(operation, graph.Cast):
            result = values[0].astype(operation.dtype)
        else:
            assert isinstance(operation, graph.Elementwise)
            is_exact = node.origin not in self.inexact_layers
            result = apply_function(
                builder, operation, unfused(operation, node.operands, values) if is_exact else values
            )
        known[id(node.results[0])] = result if result.dtype == "bool" else builder.bind(result)
        return known[id(node.results[0])]

    def _pass_of(self, node: Node) -> int:
        return max(self.passes.get(id(operand), 0) for operand in node.operands)

    def _reads_rows(self, node: Node) -> bool:
        return any(map(self._is_wide, node.operands))

    def _is_wide(self, tensor: Array) -> bool:
        return bool(tensor.shape[1:] == (self.length,))


@dataclass(frozen=True)
class _Place:
    """Where a tensor's rows lie, from the block's first on."""

    pointer: Pointer
    view: View
    first: Index

    def at(self, row: Offset, column: Offset) -> Pointer:
        return self.pointer + self.view.offset(self.first + row, 0) + column
