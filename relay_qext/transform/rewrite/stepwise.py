"""Moves a recurrent layer's product with its input into the loop over time.

One product for all steps holds every gate's sum for every step at once, which is many times the size of the layer's
input and output. In return it reads the weights less often, which matters only if they overflow a cache.
"""

import math
from collections.abc import Callable

from relay_qext import graph
from relay_qext.backend import Backend, Capability
from relay_qext.graph import Array, Graph, Node, Scan, is_constant, producer, scan
from relay_qext.op.matrix import Dense
from relay_qext.op.recurrent.float_cells import FloatCell
from relay_qext.op.recurrent.interpolating_lstm import InterpolatingLstm
from relay_qext.op.recurrent.lstm import Lstm

_RECURRENT = Lstm | InterpolatingLstm | FloatCell

# Maps a matrix to one with as many rows, each computed from its own row alone.
_RowFunction = Callable[[Array], Array]


def multiply_stepwise(source: Graph, backend: Backend) -> Graph:
    if Capability.SMALL_CORE in backend.capabilities:
        most_weight_bytes = math.inf
    elif Capability.VECTOR_UNIT in backend.capabilities:
        most_weight_bytes = backend.machine.first_level_cache_bytes // 3
    else:
        return source
    has_moved = False

    def show_loop(node: Node, operands: list[Array]) -> Array:
        return node.operation.canonicalize(*operands) if isinstance(node.operation, _RECURRENT) else None

    def move(node: Node, operands: list[Array]) -> Array:
        nonlocal has_moved
        results = _shorten_sequence(node, operands, most_weight_bytes)
        has_moved = has_moved or results is not None
        return results

    if not any(isinstance(node.operation, _RECURRENT) for node in source.nodes()):
        return source
    moved = source.rewrite(show_loop).rewrite(move)
    return moved if has_moved else source


def _shorten_sequence(node: Node, operands: list[Array], most_weight_bytes: float) -> Array:
    """Let a scan over one sequence of matrices walk over the narrower tensor that this is computed from."""
    loop = node.operation
    if not isinstance(loop, Scan) or loop.sequences != 1 or operands[loop.carried].ndim != 3:
        return None
    carried, (sequence, *fixed) = operands[: loop.carried], operands[loop.carried :]
    if not sequence.size:
        return None
    rows, function = _split(sequence)
    row_bytes = rows.shape[-1] * rows.dtype.itemsize
    if row_bytes >= sequence.shape[-1] * sequence.dtype.itemsize or row_bytes * sequence.shape[-1] > most_weight_bytes:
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
