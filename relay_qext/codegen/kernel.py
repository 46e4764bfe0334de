"""Operations that come with their own code."""

from collections.abc import Sequence
from typing import TypeAlias

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.graph import Node, Operation, Reshape, Slice


class Kernel(Operation):
    """An operation that writes its results through pointers. Scratch memory is one more result, which nothing reads."""

    tuned: bool = False
    name: str
    multiply_adds: int = 0
    overwrites_last_operand: bool = False  # its one result is that operand, which nothing else reads, changed in part

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        raise NotImplementedError

    def part(self, count: int) -> "Part | None":
        """How to compute one of `count` equal runs of the one result, if they are independent."""
        return None


# A kernel, and whether each operand is cut into runs as the result is, or serves every run whole.
Part: TypeAlias = tuple[Kernel, Sequence[bool]]


def alias_offset(node: Node) -> int | None:
    """If the node's result is a run of its operand's bytes, and so needs no code, where that run starts."""
    if isinstance(node.operation, Reshape):
        return 0
    if isinstance(node.operation, Slice):
        start = node.operation.contiguous_start(node.operands[0].shape)
        return None if start is None else start * node.operands[0].dtype.itemsize
    return None
