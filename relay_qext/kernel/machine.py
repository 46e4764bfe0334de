"""All that differs between two processors, as far as the choice and the shape of kernels go."""

from dataclasses import dataclass, replace
from typing import Self

from relay_qext.kernel.isa import InstructionSet

_LEAST_LANES = 4  # no vector register is narrower


@dataclass(frozen=True)
class Machine:
    """An instruction set, and the budgets within which kernels are tiled.

    The defaults are sizes that every application core since Haswell and Cortex-A53 has. They are not read from the
    compiling computer, so that a target always gets the same code.
    """

    instructions: InstructionSet
    features: frozenset[str] = frozenset()  # what a target must have: its architecture, and LLVM's feature names

    first_level_cache_bytes: int = 32 << 10
    second_level_cache_bytes: int = 256 << 10
    cache_line_bytes: int = 64
    stack_bytes: int = 2 << 20  # the most that one kernel may keep on its thread's stack
    overwrites_operands: bool = False  # whether memory is worth more than threads and wide, reordered accesses

    # The budget for code size: how many vectors of data one unrolled step may read.
    unrolled_vectors: int = 160
    simple_per_cycle: float = 2  # vector additions and shifts, for every two dot instructions
    dot_latency: int = 5  # cycles until a dot instruction's sum can be added to again
    # How many vector instructions a layer needs before sharing it with other threads repays the hand-over.
    parallel_instructions: int = 8_000

    @property
    def name(self) -> str:
        return self.instructions.name

    @property
    def lanes(self) -> int:
        return self.instructions.lanes

    def narrowed_to(self, floats: int) -> Self:
        """With the narrowest registers that hold so many floats, of which some cores multiply twice as many."""
        lanes = min(self.lanes, max(_LEAST_LANES, 1 << (floats - 1).bit_length()))
        return replace(self, instructions=replace(self.instructions, lanes=lanes))
