"""Finds float attention: a product of matrices, elementwise steps, a softmax over the last axis, and a second product.

The steps may scale, cap and mask. The movements on either side become the kernel's indexing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.codegen.views import View
from relay_qext.graph import Array, Elementwise, Graph, Node, Reduce, Tensor, TensorType, is_constant, producer
from relay_qext.kernel.attention.base import COLUMN, ROW, Attention, has_queries_in_lanes
from relay_qext.kernel.attention.narrow import NarrowAttention
from relay_qext.kernel.attention.wide import WideAttention, widest_tile

_MOST_STEPS = 24  # between the first product and the softmax
# With so many passes over so many keys, it pays to gather each head's keys and values, for the caches' sake.
_MANY_PASSES, _MANY_KEYS = 32, 512

Readers = dict[int, list[Node | None]]


@dataclass(frozen=True)
class _Match:
    first: Node  # the product of queries and keys
    steps: list[Node]  # from it to the softmax's input
    beta: float
    second: Node


def fuse_attention(source: Graph, backend: Backend) -> Graph:
    readers = source.consumers()
    fused: dict[Node, tuple[_Match, list[Node]]] = {}  # by the last node that each replaces
    for node in source.nodes():
        if match := _match(node, readers):
            movements = _movements_after(node, readers)
            fused[[node, *movements][-1]] = match, movements
    rewritten: dict[int, Array] = {}

    def rule(node: Node, operands: list[Array]) -> Array:
        rewritten.update(zip(map(id, node.operands), operands, strict=True))
        return _as_kernel(*fused[node], lambda value: rewritten[id(value)], backend) if node in fused else None

    return source.rewrite(rule) if fused else source


def _match(second: Node, readers: Readers) -> _Match | None:
    """Walks back from the second product, through exp((x - max x) * beta) / sum, to the first."""
    if not isinstance(second.operation, graph.MatrixProduct) or second.operands[0].dtype != "float32":
        return None

    def operands_of(value: Array, operation: graph.Operation, count: int = 1) -> tuple[Array, ...]:
        return value.node.operands if producer(value) == operation and len(readers[id(value)]) == count else ()

    weights = second.operands[0]
    while isinstance(producer(weights), graph.Reshape) and len(readers[id(weights)]) == 1:
        weights = weights.node.operands[0]
    last = (weights.ndim - 1,)
    if weights.shape[-1:] != second.operands[0].shape[-1:] or not (
        quotient := operands_of(weights, Elementwise("divide"))
    ):
        return None
    powers, total = quotient
    summed, exponent = operands_of(total, Reduce("add", last)), operands_of(powers, Elementwise("exp"), 2)
    if not summed or summed[0] is not powers or not exponent:
        return None
    shifted, beta = operands_of(exponent[0], Elementwise("multiply")) or (exponent[0], np.ones(()))
    if not is_constant(beta) or beta.size > 1 or not 0 < beta.item() < math.inf:
        return None
    scores, maximum = operands_of(shifted, Elementwise("subtract")) or (None, None)
    compared = operands_of(maximum, Reduce("maximum", last))
    if not compared or compared[0] is not scores or len(readers[id(scores)]) != 2:
        return None
    path = _path_from_product(scores, readers, _MOST_STEPS)
    if not path or path[0].results[0].shape != second.operands[0].shape:
        return None
    return _Match(path[0], path[1:], beta.item(), second)


def _path_from_product(value: Array, readers: Readers, most: int) -> list[Node]:
    """A product and the steps from it to the value, if nothing else reads what lies between them."""
    operation = producer(value)
    if isinstance(operation, graph.MatrixProduct):
        return [value.node]
    if not most or value.dtype != "float32" or type(operation) not in (Elementwise, graph.Reshape):
        return []
    if any(operand.dtype not in ("float32", "bool") for operand in value.node.operands):
        return []
    for operand in value.node.operands:
        is_private = not is_constant(operand) and operand.size == value.size and len(readers[id(operand)]) == 1
        if is_private and (path := _path_from_product(operand, readers, most - 1)):
            return [*path, value.node]
    return []


def _movements_after(product: Node, readers: Readers) -> list[Node]:
    """The reshapes and transposes that alone read the product, as far as its rows stay whole."""
    movements: list[Node] = []
    value = product.results[0]
    while len(readers[id(value)]) == 1 and (reader := readers[id(value)][0]):
        if not isinstance(reader.operation, graph.Reshape | graph.Transpose):
            break
        if not _has_whole_rows(_output_view(product, [*movements, reader])):
            break
        movements.append(reader)
        value = reader.results[0]
    return movements


def _output_view(product: Node, movements: list[Node]) -> View:
    """The product as a view of the last movement's result: each of them, undone."""
    shape = product.results[0].shape
    view = View(_batched(shape)).of(graph.Reshape(_batched(shape)), shape)
    for node in movements:
        inverse: graph.Reshape | graph.Transpose = graph.Reshape(node.operands[0].shape)
        if isinstance(node.operation, graph.Transpose):
            inverse = graph.Transpose(tuple(np.argsort(node.operation.axes).tolist()))
        view = view.of(inverse, node.results[0].shape)
    return view


@dataclass
class _Operands:
    """Collects the tensors that the kernel reads."""

    tensors: list[Array] = field(default_factory=list)

    def read(self, tensor: Array, view: View, suits: Callable[[View], bool]) -> View:
        """Through as many movements as suit. If none does, the tensor is first stored as the view shows it."""
        if found := view.through(tensor, suits):
            view, tensor = found
        else:
            for movement, _ in reversed(view.steps):
                tensor = movement(tensor)
            view = View(view.shape)
        self.tensors.append(tensor)
        return view

    def read_mask(self, tensor: Array, view: View, lanes: int) -> View:
        """One that several heads share is transposed here, once, and not by the kernel for each head."""
        if tensor.ndim >= 2 and tensor.size < math.prod(view.shape) and view.shape[ROW] >= lanes:
            axes = *range(tensor.ndim - 2), tensor.ndim - 1, tensor.ndim - 2
            turned = view.of(graph.Transpose(axes), tuple(tensor.shape[axis] for axis in axes))
            if has_queries_in_lanes(turned, lanes):
                self.tensors.append(tensor.transpose(axes))
                return turned
        return self.read(tensor, view, _suits_mask)

    def read_matrices(self, tensor: Array, suits: Callable[[View], bool], is_transposed: bool = False) -> View:
        batches = tensor.reshape(_batched(tensor.shape))
        batches = batches.transpose(0, 2, 1) if is_transposed else batches
        return self.read(batches, View(batches.shape), suits)


def _as_kernel(match: _Match, movements: list[Node], rewritten: Callable[[Array], Array], backend: Backend) -> Array:
    operands, shape = _Operands(), _batched(match.first.results[0].shape)
    queries = operands.read_matrices(rewritten(match.first.operands[0]), _has_whole_rows)
    is_long = shape[ROW] >= _MANY_PASSES * widest_tile(backend.machine) and shape[COLUMN] >= _MANY_KEYS
    suits = _is_packed if is_long else _is_strided
    keys = operands.read_matrices(rewritten(match.first.operands[1]), suits)
    values = operands.read_matrices(rewritten(match.second.operands[1]), suits, is_transposed=True)

    masks: list[View] = []
    inputs = [Tensor(TensorType((), "float32"))]
    previous, score = match.first.results[0], inputs[0]
    for node in match.steps:
        arguments = []
        for operand in node.operands:
            if operand is previous or (is_constant(operand) and operand.size == 1):
                arguments.append(score if operand is previous else operand.reshape(()))
                continue
            view = View.broadcasting(operand.shape, node.results[0].shape, shape)
            masks.append(operands.read_mask(rewritten(operand).astype(np.float32), view, backend.machine.lanes))
            inputs.append(Tensor(TensorType((), "float32")))
            arguments.append(inputs[-1] != 0 if operand.dtype == bool else inputs[-1])
        previous, score = (
            node.results[0],
            node.operation(*arguments) if isinstance(node.operation, Elementwise) else score,
        )

    result = [match.second, *movements][-1].results[0].type
    outputs, scoring = _output_view(match.second, movements), Graph(tuple(inputs), (score,))
    attention = Attention(queries, keys, values, tuple(masks), outputs, result, scoring, match.beta)
    kernel = (WideAttention if shape[ROW] >= backend.machine.lanes else NarrowAttention)(backend.machine, attention)
    return kernel(*operands.tensors) if kernel.stack_bytes <= backend.machine.stack_bytes else None


def _batched(shape: tuple[int, ...]) -> tuple[int, ...]:
    return math.prod(shape[:-2]), *shape[-2:]


def _has_whole_rows(view: View) -> bool:
    return view.shape[COLUMN] == 1 or view.stride(COLUMN) == 1


def _is_strided(view: View) -> bool:
    """Whether both axes of a matrix have a stride, and one of them is contiguous."""
    strides = view.stride(ROW), view.stride(COLUMN)
    return None not in strides and 1 in strides


def _is_packed(view: View) -> bool:
    """Whether each matrix lies in rows with nothing between them."""
    return _has_whole_rows(view) and view.stride(ROW) == view.shape[COLUMN]


def _suits_mask(view: View) -> bool:
    return _has_whole_rows(view) or view.stride(COLUMN) == view.stride(ROW) == 0
