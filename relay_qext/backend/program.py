"""A planned model, as a back end receives it: steps in order, over one arena and one buffer of constants."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.runtime.manifest import ALIGNMENT, DEFAULT_ARITHMETIC, Slot, Step

MOST_BYTES = 2**31 - 1  # of a buffer in which offsets are int32


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Address(NamedTuple):
    buffer: str  # the manifest's ARENA or CONSTANTS
    offset: int


@dataclass(frozen=True)
class Call:
    """A call of one of the module's TIR functions. The arguments are its operands, and then its results."""

    function: str
    description: Step
    arguments: tuple[Address, ...] = ()


@dataclass(frozen=True)
class Copy:
    """The arguments are the source and the destination."""

    size: int  # in bytes
    description: Step
    arguments: tuple[Address, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Call | Copy, ...]
    arena_bytes: int
    constants: NDArray[np.uint8]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]
    status: Slot | None = None  # these four are as in the manifest
    failures: tuple[str, ...] = ()
    work_limit: Slot | None = None
    arithmetic: str = DEFAULT_ARITHMETIC
    peak_layer: str = ""  # the origin of the step that needs the most of the arena
