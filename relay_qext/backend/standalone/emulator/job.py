"""The memory that one call on the board starts from and leaves behind. firmware.c declares the same header.

    header, counts, tables of pointers | stack | arena | each input and output

Bytes that the call may not write lie around each part. They hold noise, as do the stack and a new arena.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend.program import aligned
from relay_qext.backend.standalone.header import byte_count
from relay_qext.backend.standalone.library import StandaloneLibrary

_WORD = np.dtype("<u4")
_FIELDS = "bytes resets action steps arena inputs outputs ticks status stack_pointer has_faulted"
_HEADER = np.dtype([(name, "<i4" if name == "status" else _WORD) for name in _FIELDS.split()])
_GUARD_BYTES = 1024
_SPARE_STACK_BYTES = 16384  # so that a bound that is too low is measured, and harms nothing else


class Action(IntEnum):
    NOTHING = 0
    RUN = 1
    INVOKE = 2
    STEPS = 3


class Layout:
    """Where each part lies, as a slice of the job's bytes."""

    def __init__(self, library: StandaloneLibrary, address: int) -> None:
        program = library.program
        self.address, self.size = address, _HEADER.itemsize
        self.ticks = self._take(_WORD.itemsize * (len(program.steps) + 1))
        self.pointers = self._take(_WORD.itemsize * len(program.inputs + program.outputs))
        self.stack = self._take(aligned(library.stack_bytes or 0) + _SPARE_STACK_BYTES)
        self.arena = self._take(library.arena_bytes)
        # `net_run` takes tensors at any address, so these are odd.
        self.inputs = [self._take(byte_count(slot.tensor), misalignment=1) for slot in program.inputs]
        self.outputs = [self._take(byte_count(slot.tensor), misalignment=1) for slot in program.outputs]
        self.size = aligned(self.size) + _GUARD_BYTES

    def _take(self, size: int, misalignment: int = 0) -> slice:
        start = aligned(self.size) + _GUARD_BYTES + misalignment
        self.size = start + size
        return slice(start, self.size)


class Job:
    def __init__(self, layout: Layout, memory: NDArray[np.uint8]) -> None:
        self.layout, self.memory = layout, memory
        self.header: Any = memory[: _HEADER.itemsize].view(_HEADER)[0]

    @classmethod
    def new(cls, layout: Layout, action: Action, steps: int, resets: bool) -> "Job":
        job = cls(layout, np.frombuffer(np.random.default_rng(0).bytes(layout.size), np.uint8).copy())
        inputs = layout.address + layout.pointers.start
        outputs = inputs + _WORD.itemsize * len(layout.inputs)
        arena, ticks = layout.address + layout.arena.start, layout.address + layout.ticks.start
        header = layout.size, resets, action, steps, arena, inputs, outputs, ticks, 0, 0, 0
        job.memory[: _HEADER.itemsize].view(_HEADER)[0] = header
        job.memory[layout.pointers].view(_WORD)[:] = [
            layout.address + at.start for at in layout.inputs + layout.outputs
        ]
        return job

    @property
    def ticks(self) -> list[int]:
        return list(map(int, self.memory[self.layout.ticks].view(_WORD)[: self.header["steps"]]))

    def used_stack(self, before: "Job") -> int:
        """From the caller's stack pointer down to the lowest byte that has changed."""
        stack = self.layout.stack
        lowest = self.layout.address + stack.start + int(np.argmax(self.memory[stack] != before.memory[stack]))
        return max(0, int(self.header["stack_pointer"]) - lowest)

    def stray_write(self, before: "Job") -> int | None:
        """The offset from the arena's start of the first byte that has changed and should not have."""
        layout, changed = self.layout, self.memory != before.memory
        outputs = [] if self.header["status"] else layout.outputs  # a failed run leaves them alone
        for part in slice(_HEADER.itemsize), layout.ticks, layout.stack, layout.arena, *outputs:
            changed[part] = False
        return int(np.argmax(changed)) - layout.arena.start if changed.any() else None
