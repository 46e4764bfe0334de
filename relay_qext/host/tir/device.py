"""Kernels for a device that runs many work items at once. Nothing here depends on the device's language."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import Any

from relay_qext.host import graph
from relay_qext.host.dialect import statements
from relay_qext.host.graph import Array, Node, is_constant
from relay_qext.host.tir.builder import Builder, Pointer
from relay_qext.host.tir.elements import SCALAR_FUNCTIONS, Elements, Position
from relay_qext.host.tir.index import Index, flatten, unflatten
from relay_qext.host.tir.kernel import Kernel
from relay_qext.host.tir.loop_nest import LoopNest
from relay_qext.host.tir.value import Value, integer, nodes, size_of

_GROUPS, _GROUP_SIZE = "qext.groups", "qext.group_size"


class DeviceBuilder(Builder):
    """Collects the code of one work item."""

    group_size = 64

    def __init__(self) -> None:
        super().__init__()
        self._group, self._member, self._item = (nodes.Var(name, "int32") for name in ("group", "member", "item"))
        self._item_count = 0

    def tensor(self, dtype: str, constant: bool = False) -> Pointer:
        """The kernel's next tensor."""
        raise NotImplementedError

    @contextmanager
    def work_items(self, shape: Sequence[int]) -> Iterator[Position]:
        """Give each position of a shape a work item of its own. None may touch what another one writes."""
        item, count = Value(self._item, "int32") - self._item_count, math.prod(shape)
        self._item_count += count
        with self.when((item >= 0) & (item < count)):
            yield unflatten(self.index(item, max(count, 1)), shape)

    def function(self) -> Any:
        groups, group_size = self._grid()
        item = Value(self._group, "int32") * group_size + Value(self._member, "int32")
        body = self._bind_position(statements.sequence([statements.let(self._item, item.expression), self.body()]))
        return nodes.PrimFunc(self.parameters, body).with_attr({_GROUPS: groups, _GROUP_SIZE: group_size})

    def _grid(self) -> tuple[int, int]:
        group_size = self.group_size if self._item_count > 1 else 1
        return max(1, -(-self._item_count // group_size)), group_size

    def _bind_position(self, body: Any) -> Any:
        """Give the numbers of the group, and of the member within it, their values."""
        raise NotImplementedError


class TableBuilder(DeviceBuilder):
    """For a device that takes whole buffers and few arguments: every kernel is `kernel(arena, constants, table)`.

    The byte offsets of its tensors are int32 values in the constants, from index `table` on.
    """

    def __init__(self) -> None:
        super().__init__()
        self._arena, self._constants = map(statements.pointer_variable, ("arena", "constants"))
        self.parameters += [self._arena, self._constants]
        table = self.index(self.scalar_parameter("table", "int32"), 2**31)
        self._table = self.pointer(self._constants, "int32") + table

    def tensor(self, dtype: str, constant: bool = False) -> Pointer:
        offset = self._table.load() >> (size_of(dtype).bit_length() - 1)
        self._table += 1
        return self.pointer(self._constants if constant else self._arena, dtype) + self.index(offset, 2**31)

    def _bind_position(self, body: Any) -> Any:
        groups, group_size = self._grid()
        for variable, tag, extent in (self._member, "threadIdx.x", group_size), (self._group, "blockIdx.x", groups):
            axis = nodes.IterVar((0, extent), variable, nodes.IterVar.ThreadIndex, tag)
            body = nodes.AttrStmt(axis, "thread_extent", integer(extent), body)
        return body


def device_function(kernel: Kernel, node: Node) -> Any:
    """A loop nest's positions become work items. A loop or branch, whose steps depend on each other, gets one."""
    builder = TableBuilder()
    operands = [builder.tensor(operand.dtype.name, is_constant(operand)) for operand in node.operands]
    results = [builder.tensor(result.dtype.name) for result in node.results]
    if isinstance(kernel, LoopNest):
        spread(kernel, Elements(builder, dict(zip(map(id, kernel.body.inputs), operands, strict=True))), results[0])
    else:
        with builder.work_items(()):
            kernel.emit(builder, operands, results)
    return builder.function()


def copy_function(builder: DeviceBuilder, size: int, from_constants: bool) -> Any:
    source, destination = builder.tensor("uint8", from_constants), builder.tensor("uint8")
    with builder.work_items((size,)) as (byte,):
        (destination + byte).store((source + byte).load())
    return builder.function()


def grid_of(function: Any) -> tuple[int, int]:
    """How many work groups a device function is launched with, and their size."""
    return int(function.attrs[_GROUPS]), int(function.attrs[_GROUP_SIZE])


def spread(nest: LoopNest, code: Elements, target: Pointer) -> None:
    """Give each element of the result a work item."""
    builder, result, operation = code.builder, nest.result, graph.producer(nest.result)
    assert isinstance(builder, DeviceBuilder)
    if not result.size:
        return
    if isinstance(operation, graph.Pad):
        with builder.work_items(result.shape) as position:
            _pad(code, operation, result.node.operands[0], position, target + flatten(position, result.shape))
    elif isinstance(operation, graph.Scatter):
        with builder.work_items(result.shape[1:]) as (column,):
            _scatter(code, operation.function, result.node.operands, column, target)
    else:
        corner = [0] * result.ndim
        for part in result.node.operands if isinstance(operation, graph.Concatenate) else [result]:
            if part.size:
                with builder.work_items(part.shape) as position:
                    moved = [index + start for index, start in zip(position, corner, strict=True)]
                    (target + flatten(moved, result.shape)).store(code.scope().at(part, position))
            if isinstance(operation, graph.Concatenate):
                corner[operation.axis] += part.shape[operation.axis]


def _pad(code: Elements, operation: graph.Pad, source: Array, position: Position, element: Pointer) -> None:
    builder = code.builder
    element.store(Value.constant(operation.fill, element.dtype))
    if not source.size:
        return
    inner, tests = list(position), [Value.constant(True, "bool")]
    for axis, (size, widths) in enumerate(zip(source.shape, operation.widths, strict=True)):
        if any(widths):
            index = builder.value(position[axis] - widths[0])
            inner[axis] = builder.index(index, size)
            tests += [index >= 0, index < size]
    with builder.when(reduce(and_, tests)):
        element.store(code.scope().at(source, tuple(inner)))


def _scatter(code: Elements, function: str, operands: Sequence[Array], column: Index, target: Pointer) -> None:
    """Updates may meet in one row, so a work item applies them all to its column, in order."""
    builder, (source, indices, updates) = code.builder, operands
    rows, width = source.shape
    if not code.lies_at(source, target):
        with builder.loop(rows) as row:
            (target + row * width + column).store(code.scope().at(source, (row, column)))
    with builder.loop(indices.size) as update:
        row = builder.index(code.scope().at(indices, (update,)).clamp(0, rows - 1), rows)
        element, value = target + row * width + column, code.scope().at(updates, (update, column))
        element.store(value if function == "replace" else SCALAR_FUNCTIONS[function](element.load(), value))
