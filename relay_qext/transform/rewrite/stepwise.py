"""Moves a recurrent layer's product with its input into the loop over time.

One product for all steps is faster on a CPU with caches. But it holds every gate's sum for every step at once, which is
many times the size of the layer's input and output.
"""

from collections.abc import Callable

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Scan, is_constant, producer, scan
from relay_qext.op.matrix import Dense
from relay_qext.op.recurrent.float_cells import FloatCell
from relay_qext.op.recurrent.interpolating_lstm import InterpolatingLstm
from relay_qext.op.recurrent.lstm import Lstm

_RECURRENT = Lstm | InterpolatingLstm | FloatCell

# Maps a matrix to one with as many rows, each computed from its own row alone.
_RowFunction = Callable[[Array], Array]


def multiply_stepwise(source: Graph, backend: Backend) -> Graph:
    def show_loop(node: Node, operands: list[Array]) -> Array:
        return node.operation.canonicalize(*operands) if isinstance(node.operation, _RECURRENT) else None

    return source.rewrite(show_loop).rewrite(_shorten_sequence)


def _shorten_sequence(node: Node, operands: list[Array]) -> Array:
    """Let a scan over one sequence of matrices walk over the narrower tensor that this is computed from."""
    loop = node.operation
    if not isinstance(loop, Scan) or loop.sequences != 1 or operands[loop.carried].ndim != 3:
        return None
    carried, (sequence, *fixed) = operands[: loop.carried], operands[loop.carried :]
    if not sequence.size:
        return None
    rows, function = _split(sequence)
    if rows.size * rows.dtype.itemsize >= sequence.size * sequence.dtype.itemsize:
        return None

    def step(*values: Array) -> list[Array]:
        return loop.graphs[0].apply([*values[:-1], function(values[-1]), *fixed])

    return scan(step, carried, [rows])


def _split(value: Array) -> tuple[Array, _RowFunction]:
    """The operand of the product that gives this value, with its rows in the same order, and the function between."""
    operation = producer(value)
    computed = [operand for operand in value.node.operands if not is_constant(operand)] if operation else []
    if len(computed) != 1 or not value.ndim or not computed[0].ndim:
        return value, lambda rows: rows
    node, (operand,) = value.node, computed
    if isinstance(operation, graph.Reshape) and operand.shape[-1] == value.shape[-1]:
        source, function = _split(operand)
        return source.reshape(*value.shape[:-1], source.shape[-1]), function
    if isinstance(operation, graph.Transpose) and operation.axes[-1] == value.ndim - 1:
        source, function = _split(operand)
        return source.transpose(operation.axes), function

    def apply(rows: Array) -> Array:
        return node.operation(*(rows if x is operand else x for x in node.operands))

    if (
        isinstance(operation, Dense | graph.MatrixProduct)
        and operand is node.operands[0]
        and node.operands[1].ndim == 2
    ):
        return operand, apply
    is_by_rows = operand.shape == value.shape and all(x is operand or x.ndim <= 1 for x in node.operands)
    if isinstance(operation, graph.Elementwise) and is_by_rows:
        source, function = _split(operand)
        return source, lambda rows: apply(function(rows))
    return value, lambda rows: rows
