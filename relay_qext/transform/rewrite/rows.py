"""Gathers the float steps around a reduction along rows, or a function such as exp, into one kernel of row passes."""

from collections import defaultdict
from dataclasses import dataclass

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.codegen.float_functions import is_approximated
from relay_qext.codegen.views import View
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType, as_tuple, is_constant, originating
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.reduction.row_passes import RowPasses

_SHORTEST_ROW = 8
_MOST_NODES = 400  # of one kernel, whose function must not grow without limit


@dataclass(frozen=True)
class _Role:
    """A tensor as [rows, length] if it is wide, and otherwise as one number for each of those rows."""

    rows: int
    length: int
    is_wide: bool


def fuse_rows(source: Graph, backend: Backend) -> Graph:
    grouping, readers = _Grouping(source.nodes()), source.consumers()
    values: dict[int, Array] = {}
    for nodes in grouping.in_order():
        if not any(map(grouping.is_costly, nodes)) or not _fuse(nodes, grouping, readers, values, backend.machine):
            for node in nodes:
                with originating(node.origin):
                    results = node.operation(*(values.get(id(operand), operand) for operand in node.operands))
                values.update(zip(map(id, node.results), as_tuple(results), strict=True))
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)


class _Grouping:
    """A node's level is the most edges on any path to it that no kernel could keep inside.

    Nodes of one level that are joined by other edges form a group. A path that leaves a group cannot return to it.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.roles: dict[Node, _Role] = {}
        self._levels: dict[Node, int] = {}
        self._groups: dict[Node, list[Node]] = {}
        for node in nodes:
            if role := self._role(node):
                self.roles[node] = role
            producers = [(x.node, self._joins(x, node)) for x in node.operands if graph.producer(x)]
            level = max((self._levels[other] + (not joins) for other, joins in producers), default=0)
            joined = {
                id(group): group
                for other, _ in producers
                if self._levels[other] == level
                for group in [self._groups[other]]
            }
            if sum(map(len, joined.values())) >= _MOST_NODES:
                level, joined = level + 1, {}
            group, *others = sorted(joined.values(), key=len, reverse=True) or [[]]
            for member in *(member for other in others for member in other), node:
                group.append(member)
                self._groups[member] = group
            self._levels[node] = level

    def in_order(self) -> list[list[Node]]:
        groups: dict[int, list[Node]] = defaultdict(list)
        for node in sorted(self.nodes, key=self._levels.__getitem__):
            groups[id(self._groups[node])].append(node)
        return list(groups.values())

    def is_costly(self, node: Node) -> bool:
        """Whether the node is worth a kernel. Plain loops serve the other steps as well."""
        if node not in self.roles or node.results[0].dtype != "float32":
            return False
        return isinstance(node.operation, graph.Reduce) or (self.roles[node].is_wide and is_approximated(node))

    def _role(self, node: Node) -> _Role | None:
        """That of the node's result, if a kernel can compute it."""
        kind, result = type(node.operation), node.results[0]
        if kind not in (graph.Elementwise, graph.Cast, graph.Reshape, graph.Reduce):
            return None
        if any(value.dtype == "float16" for value in (result, *node.operands)):
            return None
        if isinstance(node.operation, graph.Reduce):
            data = node.operands[0]
            folds_rows = node.operation.axes == (data.ndim - 1,) and data.shape[-1] >= _SHORTEST_ROW
            return _Role(result.size, data.shape[-1], False) if folds_rows and data.dtype == "float32" else None
        for operand in node.operands if all(x.size in (1, result.size) for x in node.operands) else ():
            role = self.roles.get(operand.node) if graph.producer(operand) else None
            if role and operand.size == result.size and (not role.is_wide or kind is graph.Reshape):
                return role if not role.is_wide or result.shape[-1:] == (role.length,) else None
        length = result.shape[-1] if result.ndim else 1
        return (
            _Role(result.size // length, length, True)
            if length >= _SHORTEST_ROW and kind is not graph.Reshape
            else None
        )

    def _joins(self, operand: Tensor, reader: Node) -> bool:
        """Whether one kernel can compute both an operand and its reader."""
        assert operand.node
        made, read = self.roles.get(operand.node), self.roles.get(reader)
        if not made or not read or (made.rows, made.length) != (read.rows, read.length):
            return False
        if isinstance(reader.operation, graph.Reduce):
            return made.is_wide and operand.shape[-1] == made.length
        return made.is_wide == read.is_wide or (read.is_wide and operand.shape[-1:] in ((), (1,)))


def _fuse(
    nodes: list[Node],
    grouping: _Grouping,
    readers: dict[int, list[Node | None]],
    values: dict[int, Array],
    machine: Machine,
) -> bool:
    """Record the group's kernel, and note its results in `values`. False if it would need too much of the stack."""
    rows, length = grouping.roles[nodes[0]].rows, grouping.roles[nodes[0]].length
    inputs: dict[tuple[int, View], tuple[Tensor, Array]] = {}
    inner: dict[int, Tensor] = {}

    def inside(operand: Array, node: Node) -> Array:
        if id(operand) in inner:
            return inner[id(operand)]
        if is_constant(operand) and operand.size == 1:
            return operand.reshape(())
        is_reduced = isinstance(node.operation, graph.Reduce)
        shape = rows, length if is_reduced or grouping.roles[node].is_wide else 1
        view = View.broadcasting(operand.shape, (operand if is_reduced else node.results[0]).shape, shape)
        tensor: Array = values.get(id(operand), operand)
        if shape[1] > 1:
            view, tensor = view.through(tensor, lambda view: view.stride(1) in (0, 1)) or (view, tensor)
        elif operand.size < rows:
            view, tensor = View(shape), graph.Broadcast(shape)(tensor.reshape(1, 1))
        return inputs.setdefault(
            (id(tensor), _simplified(view)), (Tensor(TensorType(shape, operand.dtype.name)), tensor)
        )[0]

    for node in nodes:
        operation = node.operation
        operation = graph.Reduce(operation.function, (1,)) if isinstance(operation, graph.Reduce) else operation
        if isinstance(operation, graph.Reshape) and id(node.operands[0]) in inner:
            inner[id(node.results[0])] = inner[id(node.operands[0])]
            continue
        with originating(node.origin):
            inner[id(node.results[0])] = operation.record(*(inside(operand, node) for operand in node.operands))
    members = set(nodes)
    leaving = [node.results[0] for node in nodes if not members.issuperset(readers[id(node.results[0])])]
    outputs = {id(inner[id(tensor)]): inner[id(tensor)] for tensor in leaving}
    body = Graph(tuple(tensor for tensor, _ in inputs.values()), tuple(outputs.values()))
    kernel = RowPasses(machine, body, [view for _, view in inputs], rows, length)
    if kernel.stack_bytes > machine.stack_bytes:
        return False
    with originating(next(node.origin for node in nodes if grouping.is_costly(node))):
        results = dict(zip(outputs, kernel.record(*(tensor for _, tensor in inputs.values())), strict=True))
        values.update({id(tensor): results[id(inner[id(tensor)])].reshape(tensor.shape) for tensor in leaving})
    return True


def _simplified(view: View) -> View:
    """So that two reads of a whole tensor are one operand."""
    is_whole = view.stride(1) == min(view.shape[1] - 1, 1) and view.stride(0) == (
        view.shape[1] if view.shape[0] > 1 else 0
    )
    return View(view.shape) if is_whole and view.offset(0, 0).constant == 0 else view
