"""Kernels for a device that runs many work items at once. Nothing here depends on the device's language."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import Any

from relay_qext import graph
from relay_qext.backend.program import Call, Copy, Program
from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.elements import SCALAR_FUNCTIONS, Elements
from relay_qext.codegen.index import Index, flatten, unflatten
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.value import Value, nodes
from relay_qext.codegen.views import Position
from relay_qext.graph import Array
from relay_qext.host.dialect import statements
from relay_qext.runtime.manifest import CONSTANTS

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
        """Give each position of a shape a work item of its own. No item may touch what another one writes."""
        item = Value(self._item, "int32") - self._item_count  # earlier calls have taken the lower numbers
        count = math.prod(shape)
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
        return max(1, math.ceil(self._item_count / group_size)), group_size

    def _bind_position(self, body: Any) -> Any:
        """Wrap the body in what defines the work group's number, and the work item's number within the group."""
        raise NotImplementedError


def functions_of_steps(
    program: Program, module: Any, new_builder: Callable[[], DeviceBuilder]
) -> Iterator[tuple[Call | Copy, str, Any]]:
    """Each step, with the name and the TIR of the function that it launches. A copy gets a new function."""
    for step in program.steps:
        if isinstance(step, Call):
            yield step, step.function, module[step.function]
        else:
            from_constants = step.arguments[0].buffer == CONSTANTS
            name = f"copy_{step.size}_bytes_of_constants" if from_constants else f"copy_{step.size}_bytes"
            yield step, name, _copy_function(new_builder(), step.size, from_constants)


def _copy_function(builder: DeviceBuilder, size: int, from_constants: bool) -> Any:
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
    inner = list(position)
    tests = [Value.constant(True, "bool")]
    for axis, (size, widths) in enumerate(zip(source.shape, operation.widths, strict=True)):
        if any(widths):
            index = builder.value(position[axis] - widths[0])
            inner[axis] = builder.index(index, size)
            tests += [index >= 0, index < size]
    with builder.when(reduce(and_, tests)):
        element.store(code.scope().at(source, tuple(inner)))


def _scatter(code: Elements, function: str, operands: Sequence[Array], column: Index, target: Pointer) -> None:
    """Several updates may hit the same row, so one work item applies all of them to its column, in order."""
    builder = code.builder
    source, indices, updates = operands
    rows, width = source.shape
    if not code.lies_at(source, target):
        with builder.loop(rows) as row:
            (target + row * width + column).store(code.scope().at(source, (row, column)))
    with builder.loop(indices.size) as update:
        row = builder.index(code.scope().at(indices, (update,)).clamp(0, rows - 1), rows)
        element = target + row * width + column
        value = code.scope().at(updates, (update, column))
        element.store(value if function == "replace" else SCALAR_FUNCTIONS[function](element.load(), value))
