"""Kernels as OpenCL takes them: whole buffers, and a table that says where each tensor lies."""

from typing import Any

from relay_qext.backend.device import DeviceBuilder, spread
from relay_qext.codegen import Kernel, Pointer
from relay_qext.codegen.elements import Elements
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.value import integer, nodes, size_of
from relay_qext.graph import Node, is_constant
from relay_qext.host.dialect import statements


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
        offset = self._table.load() >> (size_of(dtype).bit_length() - 1)  # from bytes to elements
        self._table += 1
        return self.pointer(self._constants if constant else self._arena, dtype) + self.index(offset, 2**31)

    def _bind_position(self, body: Any) -> Any:
        groups, group_size = self._grid()
        for variable, tag, extent in (self._member, "threadIdx.x", group_size), (self._group, "blockIdx.x", groups):
            axis = nodes.IterVar((0, extent), variable, nodes.IterVar.ThreadIndex, tag)
            body = nodes.AttrStmt(axis, "thread_extent", integer(extent), body)
        return body


def opencl_function(kernel: Kernel, node: Node) -> Any:
    """Each position of a loop nest gets a work item. A loop or a branch is sequential, so it runs in a single one."""
    builder = TableBuilder()
    operands = [builder.tensor(operand.dtype.name, is_constant(operand)) for operand in node.operands]
    results = [builder.tensor(result.dtype.name) for result in node.results]
    if isinstance(kernel, LoopNest):
        spread(kernel, Elements(builder, dict(zip(map(id, kernel.body.inputs), operands, strict=True))), results[0])
    else:
        with builder.work_items(()):
            kernel.emit(builder, operands, results)
    return builder.function()
