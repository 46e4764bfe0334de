"""Lets a loop's scatters write into the tensors that it carries, so that a round costs what it changes."""

from collections.abc import Sequence

from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.storage import Storage
from relay_qext.graph import Array, Node, is_constant


def with_late_updates(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, by how many scatters lead to each. Whatever can read a tensor before its update then does."""
    depths: dict[Node | None, int] = {}
    for node in nodes:
        before = (depths.get(operand.node, 0) for operand in node.operands if not is_constant(operand))
        depths[node] = max(before, default=0) + (_updated_operand(node) is not None)
    return sorted(nodes, key=depths.__getitem__)


def updates_in_place(nodes: Sequence[Node], storage: Storage, writable: Sequence[Array]) -> dict[int, int]:
    """By the `id` of a scatter's result, the position of the operand that it overwrites."""
    updates, free = {}, set(map(id, writable))
    for position, node in enumerate(nodes):
        if (index := _updated_operand(node)) is not None:
            base, owners = node.operands[index], [id(storage.owner(operand)) for operand in node.operands]
            if id(base) in free and storage.last_read(base) == position and owners.count(id(base)) == 1:
                updates[id(node.results[0])] = index
                free.add(id(node.results[0]))
    return updates


def _updated_operand(node: Node) -> int | None:
    return node.operation.updated_operand if isinstance(node.operation, LoopNest) else None
