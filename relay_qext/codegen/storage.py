"""Which tensors of a graph of kernels share their bytes, and for how long those are read."""

from collections.abc import Sequence

from relay_qext.codegen.kernel import alias_offset
from relay_qext.graph import Array, Node


def shared_offset(node: Node) -> int | None:
    """If the node's result lies in its last operand, at which byte."""
    return 0 if getattr(node.operation, "overwrites_last_operand", False) else alias_offset(node)


class Storage:
    """Which tensor first holds each tensor's bytes, and the position of the last node that reads any of them."""

    def __init__(self, nodes: Sequence[Node], kept: Sequence[Array]) -> None:
        """The tensors in `kept` are read after the last node."""
        self._owners: dict[int, Array] = {}
        self._last_reads: dict[int, int] = {}
        for position, node in enumerate(nodes):
            self._last_reads.update({id(self.owner(operand)): position for operand in node.operands})
            if shared_offset(node) is not None:
                self._owners[id(node.results[0])] = self.owner(node.operands[-1])
        self._last_reads.update({id(self.owner(value)): len(nodes) for value in kept})

    def owner(self, value: Array) -> Array:
        return self._owners.get(id(value), value)

    def last_read(self, value: Array) -> int:
        return self._last_reads.get(id(self.owner(value)), -1)
