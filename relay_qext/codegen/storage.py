"""Which tensors of a graph of kernels share their bytes, and how long those bytes are live."""

from collections.abc import Sequence

from relay_qext.codegen.kernel import alias_offset
from relay_qext.graph import Array, Node


def shared_offset(node: Node) -> int | None:
    """The byte offset of the node's result within its last operand, or None if the result has its own memory."""
    return 0 if getattr(node.operation, "overwrites_last_operand", False) else alias_offset(node)


class Storage:
    """The liveness of tensors, where a position is an index into the nodes.

    A tensor that lies in another's bytes has that one as its owner. An owner is live until the last read of its bytes.
    """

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
