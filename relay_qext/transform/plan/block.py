"""A tensor's bytes as the memory plan sees them, and how many bytes each step needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from relay_qext.runtime.manifest import ALIGNMENT

_SMALL_BYTES = 512


@dataclass(eq=False)
class Block:
    """Bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    # The blocks that step `first` may write this one over, each with its lead. See `Kernel.leads`.
    leads: dict["Block", int] = field(default_factory=dict, repr=False)
    offset: int = 0

    @property
    def alignment(self) -> int:
        """A cache line. A small block, which that would pad too much, takes a power of two that divides its size."""
        return math.gcd(self.size, ALIGNMENT) if self.size < _SMALL_BYTES else ALIGNMENT

    def clearance(self, above: "Block") -> int:
        """How far below a block that is live at the same time this one must begin, unless it lies wholly above it."""
        if above in self.leads and above.last == self.first:
            return min(self.leads[above], self.size)
        return self.size


def bytes_in_use(blocks: Sequence[Block]) -> NDArray[np.int64]:
    """For each step, the bytes that its live blocks cover if they overlap as far as they may. No arena is smaller."""
    changes = np.zeros(max((block.last for block in blocks), default=0) + 2, np.int64)
    for block in blocks:
        shared = sum(min(operand.size, block.size - block.clearance(operand)) for operand in block.leads)
        shared = min(shared, block.size)
        changes[block.first] += block.size - shared
        changes[block.first + 1] += shared
        changes[block.last + 1] -= block.size
    return np.cumsum(changes)
