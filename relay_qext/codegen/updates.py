"""Finds the updates, such as scatters, that can work in place. A loop then need not copy its carried tensors."""

from collections.abc import Sequence

from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.storage import Storage
from relay_qext.graph import Array, Node, is_constant


def with_late_updates(nodes: Sequence[Node]) -> list[Node]:
    """Order the nodes so that a tensor's readers come before the kernel that updates it in place.

    They are sorted by the number of updates on the longest path to each.
    """
    depths: dict[Node | None, int] = {}
    for node in nodes:
        operand_depths = [depths.get(operand.node, 0) for operand in node.operands if not is_constant(operand)]
        depths[node] = max(operand_depths, default=0)
        if _updated_operand(node) is not None:
            depths[node] += 1
    return sorted(nodes, key=lambda node: depths[node])


def updates_in_place(nodes: Sequence[Node], storage: Storage, writable: Sequence[Array]) -> dict[int, int]:
    """The updates that can work in place: by the `id` of each one's result, the index of the operand it overwrites."""
    updates = {}
    may_overwrite = set(map(id, writable))
    for position, node in enumerate(nodes):
        index = overwritable_operand(node, position, storage)
        if index is not None and id(node.operands[index]) in may_overwrite:
            updates[id(node.results[0])] = index
            may_overwrite.add(id(node.results[0]))
    return updates


def overwritable_operand(node: Node, position: int, storage: Storage) -> int | None:
    """The index of the operand that the node updates, if that is the last read of its bytes."""
    index = _updated_operand(node)
    if index is None:
        return None
    owner = storage.owner(node.operands[index])
    is_read_once = sum(storage.owner(operand) is owner for operand in node.operands) == 1
    return index if is_read_once and storage.last_read(owner) == position else None


def _updated_operand(node: Node) -> int | None:
    return node.operation.updated_operand if isinstance(node.operation, Kernel) else None
