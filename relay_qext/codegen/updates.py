"""Lets the scatters in a loop update its carried tensors in place, so that an iteration need not copy them."""

from collections.abc import Sequence

from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.codegen.storage import Storage
from relay_qext.graph import Array, Node, is_constant


def with_late_updates(nodes: Sequence[Node]) -> list[Node]:
    """Order the nodes so that a tensor's readers come before the scatter that updates it in place.

    They are sorted by the number of scatters on the longest path to each.
    """
    depths: dict[Node | None, int] = {}
    for node in nodes:
        operand_depths = [depths.get(operand.node, 0) for operand in node.operands if not is_constant(operand)]
        depths[node] = max(operand_depths, default=0)
        if _updated_operand(node) is not None:
            depths[node] += 1
    return sorted(nodes, key=lambda node: depths[node])


def updates_in_place(nodes: Sequence[Node], storage: Storage, writable: Sequence[Array]) -> dict[int, int]:
    """The scatters that can work in place: by the `id` of each one's result, the index of the operand it overwrites."""
    updates = {}
    may_overwrite = set(map(id, writable))
    for position, node in enumerate(nodes):
        index = _updated_operand(node)
        if index is None:
            continue
        base = node.operands[index]
        is_last_read = storage.last_read(base) == position
        is_read_once = sum(storage.owner(operand) is base for operand in node.operands) == 1
        if id(base) in may_overwrite and is_last_read and is_read_once:
            updates[id(node.results[0])] = index
            may_overwrite.add(id(node.results[0]))
    return updates


def _updated_operand(node: Node) -> int | None:
    return node.operation.updated_operand if isinstance(node.operation, LoopNest) else None
