"""Computes only the rows that are read, where a slice follows layers that treat each row by itself.

A transformer that classifies keeps one token of its last layer. Rows are counted along a tensor's first axis that is
longer than 1, so any of them that are adjacent are one range of its elements, whatever reshapes follow.
"""

from typing import NamedTuple

from relay_qext.backend import Backend
from relay_qext.graph import Array, Cast, Elementwise, Graph, Node, Reshape, Slice, as_tuple, originating
from relay_qext.op.layout import Pointwise
from relay_qext.op.matrix import Dense
from relay_qext.op.normalization import Softmax
from relay_qext.op.reduction import Reduction
from relay_qext.quant.parameters import Quantization


class _Piece(NamedTuple):
    """A range of a tensor's elements, and the shape in which a node reads them."""

    elements: range
    shape: tuple[int, ...]


def keep_needed_rows(source: Graph, backend: Backend) -> Graph:
    nodes = source.nodes()
    needed = {id(output): range(output.size) for output in source.outputs}
    cuts: dict[Node, tuple[int, list[_Piece]]] = {}  # the first element that a node computes, and what it then reads
    for node in reversed(nodes):
        if len(node.results) == 1 and (cut := _cut(node, needed[id(node.results[0])])):
            cuts[node] = cut
        pieces = cuts[node][1] if node in cuts else map(_whole, node.operands)
        for operand, (elements, _) in zip(node.operands, pieces, strict=True):
            others = needed.get(id(operand), elements)
            needed[id(operand)] = range(min(elements.start, others.start), max(elements.stop, others.stop))
    if all(isinstance(node.operation, Reshape | Slice) for node in cuts):
        return source
    held: dict[int, tuple[int, Array]] = {}  # the first element that has been computed, and the array from there on

    def read(value: Array, piece: _Piece) -> Array:
        first, array = held.get(id(value), (0, value))
        if len(piece.elements) < array.size:
            array = array.reshape(-1)[piece.elements.start - first : piece.elements.stop - first]
        # A needless reshape would give each reader its own copy of a reshape before it, and hide that they share it.
        return array if array.shape == piece.shape else array.reshape(piece.shape)

    for node in nodes:
        first, pieces = cuts.get(node) or (0, list(map(_whole, node.operands)))
        with originating(node.origin):
            operands = list(map(read, node.operands, pieces))
            is_view = node in cuts and isinstance(node.operation, Reshape | Slice)
            results = operands if is_view else as_tuple(node.operation(*operands))
        held.update({id(old): (first, new) for old, new in zip(node.results, results, strict=True)})
    return Graph(source.inputs, tuple(read(output, _whole(output)) for output in source.outputs), source.attributes)


def _cut(node: Node, needed: range) -> tuple[int, list[_Piece]] | None:
    """Where the node must begin to compute, and what it then reads. None if it reads all of its operands."""
    operation, result = node.operation, node.results[0]
    if not needed:
        return None
    if isinstance(operation, Reshape | Slice):
        start = operation.contiguous_start(node.operands[0].shape) if isinstance(operation, Slice) else 0
        if start is None or len(needed) == node.operands[0].size:
            return None
        shape = result.shape if len(needed) == result.size else (len(needed),)
        return needed.start, [_Piece(range(start + needed.start, start + needed.stop), shape)]
    if len(needed) == result.size or (axes := _row_axes(node)) is None:
        return None
    count = result.shape[_first_long_axis(result)]
    length = result.size // count
    first, stop = needed.start // length, -(-needed.stop // length)

    def piece(operand: Array, axis: int | None) -> _Piece:
        if axis is None:
            return _whole(operand)
        shape = (*operand.shape[:axis], stop - first, *operand.shape[axis + 1 :])
        return _Piece(range(first * operand.size // count, stop * operand.size // count), shape)

    return (first * length, list(map(piece, node.operands, axes))) if stop - first < count else None


def _row_axes(node: Node) -> list[int | None] | None:
    """For each operand, the axis of its rows, or None if all rows read all of it. None if rows are not independent."""
    operation, result = node.operation, node.results[0]
    if isinstance(operation, Pointwise | Elementwise | Cast):
        if any(isinstance(field, Quantization) and field.per_channel for field in vars(operation).values()):
            return None
        axes = [_first_long_axis(result) - result.ndim + operand.ndim for operand in node.operands]
        return [axis if axis >= 0 and x.shape[axis] > 1 else None for axis, x in zip(axes, node.operands, strict=True)]
    if not isinstance(operation, Dense | Reduction | Softmax):
        return None
    data = node.operands[0]
    axis = _first_long_axis(data)
    if isinstance(operation, Dense) and axis < data.ndim - 1:
        return [axis, None, None]
    if isinstance(operation, Reduction) and data.size and axis not in operation.axes_of(data.ndim):
        return [axis]
    return [axis] if isinstance(operation, Softmax) and axis != operation.axis % data.ndim else None


def _first_long_axis(value: Array) -> int:
    return next((axis for axis, size in enumerate(value.shape) if size > 1), value.ndim)


def _whole(value: Array) -> _Piece:
    return _Piece(range(value.size), value.shape)
