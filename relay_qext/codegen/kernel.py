"""Operations that come with their own code."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.graph import Node, Operation, Reshape, Slice


class Kernel(Operation):
    """An operation that writes its results through pointers. Scratch memory is one more result, which nothing reads."""

    tuned: bool = False
    name: str
    multiply_adds: int = 0
    # Whether the kernel changes part of its last operand in place, and returns it. Nothing else may read that operand.
    overwrites_last_operand: bool = False

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        raise NotImplementedError

    @property
    def updated_operand(self) -> int | None:
        """The operand of which the result is a copy with a part changed. At one address, they need no copy."""
        return None

    @property
    def leads(self) -> Mapping[int, int]:
        """The operands, by position, over which the first result may be written if this is their last read.

        Each has its lead: the result must begin at least so many bytes below the operand, or else lie clear of it.
        The writes then never catch up with the reads.
        """
        return {}

    def part(self, count: int) -> "Part | None":
        """How to compute one of `count` equal, contiguous parts of the result. None if they are not independent."""
        return None


# The kernel for one part, and for each operand whether it is cut into parts too. If not, every part reads all of it.
Part: TypeAlias = tuple[Kernel, Sequence[bool]]


def alias_offset(node: Node) -> int | None:
    """The byte offset of the node's result within its operand, if it lies there contiguously and so needs no code."""
    if isinstance(node.operation, Reshape):
        return 0
    if isinstance(node.operation, Slice):
        start = node.operation.contiguous_start(node.operands[0].shape)
        return None if start is None else start * node.operands[0].dtype.itemsize
    return None
