"""Gathers rows ahead of the layers that treat each row by itself, if nothing else reads what those compute.

A detector's heads are read only at its few peaks. A row is the last axis, and the positions may depend on the input.
"""

import math

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Reshape, Take, is_constant, originating, producer
from relay_qext.kernel.elementwise.lookup import Lookup
from relay_qext.kernel.window import Window
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense


def gather_rows_first(source: Graph, backend: Backend) -> Graph:
    readers = source.consumers()
    replayed: dict[int, Array] = {}

    def is_passed(value: Array) -> bool:
        return bool(producer(value)) and len(readers[id(value)]) == 1 and _maps_rows(value.node)

    def rule(node: Node, operands: list[Array]) -> Array:
        replayed.update(zip(map(id, node.operands), operands, strict=True))
        if not isinstance(node.operation, Take) or not _takes_few_rows(node.operation, *node.operands):
            return None
        value, chain = node.operands[0], []
        while is_passed(value):
            chain.append(value.node)
            value = value.node.operands[0]
        layers = [layer for layer in reversed(chain) if not isinstance(layer.operation, Reshape)]
        if not layers:
            return None
        rows = Take(0)(replayed[id(value)].reshape(-1, value.shape[-1]), operands[1].reshape(-1))
        for layer in layers:
            rows = _applied(layer, rows)
        return rows.reshape(node.results[0].shape)

    return source.rewrite(rule)


def _takes_few_rows(take: Take, data: Array, positions: Array) -> bool:
    rows = math.prod(data.shape[:-1])
    return bool(take.axis < data.ndim - 1 and data.shape[take.axis] == rows and 2 * positions.size <= rows)


def _maps_rows(node: Node) -> bool:
    """Whether each row of the result comes from the same row of the first operand, and from constants."""
    operation, (data, *others), result = node.operation, node.operands, node.results[0]
    if is_constant(data) or not all(map(is_constant, others)) or min(data.ndim, result.ndim) < 2:
        return False
    if isinstance(operation, Conv2D) and operation.data_layout == "NHWC":
        size = operation.filters(others[0], data.shape[3]).shape[1:3]
        return Window(data.shape, size, operation.strides, padding=operation.padding).is_pointwise
    if isinstance(operation, Reshape):
        return bool(data.shape[-1] == result.shape[-1])
    return isinstance(operation, Dense | Lookup)


def _applied(node: Node, rows: Array) -> Array:
    """The node's layer, on other rows than its own."""
    operation, (data, *constants) = node.operation, node.operands
    operation = Lookup(operation.machine, rows.size) if isinstance(operation, Lookup) else operation
    with originating(node.origin):
        return operation(rows.reshape(*[1] * (data.ndim - 2), -1, data.shape[-1]), *constants)
