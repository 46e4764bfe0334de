"""A `Model`'s executor for a library on an emulated board. Each call starts QEMU anew, on the arena of the last."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend.standalone.emulator.boards import Board, largest_board
from relay_qext.backend.standalone.emulator.firmware import Firmware, TooLargeError
from relay_qext.backend.standalone.emulator.job import Action, Job
from relay_qext.backend.standalone.library import StandaloneLibrary
from relay_qext.errors import Error, TargetError
from relay_qext.runtime.executor import Executor
from relay_qext.runtime.executor.base import CompilerOptions
from relay_qext.runtime.executor.status import raise_failure
from relay_qext.runtime.inputs import match_inputs
from relay_qext.runtime.manifest import Manifest, Slot
from relay_qext.target.parsing import Target

_NO_ARCHIVE = "a microcontroller's code is a standalone library, and has no archive"


class CrashError(Error):
    """The code has broken its header's promises: it faulted, wrote outside its memory, or took too much stack."""

    def __init__(self, cause: str, run: int) -> None:
        super().__init__(cause)
        self.run = run  # counted from the last reset


class EmulatedExecutor(Executor):
    def __init__(self, manifest: Manifest, library: StandaloneLibrary, target: Target, board: Board) -> None:
        super().__init__(manifest, library.program.constants)
        self.library, self._target, self._board = library, target, board

    @classmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes, num_threads: int | None) -> Self:
        raise TargetError(_NO_ARCHIVE)

    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        raise TargetError(_NO_ARCHIVE)

    @property
    def board(self) -> Board:
        """The one that was asked for, or the largest if the model does not fit that."""
        return self._firmware.board

    def check_runs_here(self) -> None:
        """Linking shows whether the model fits."""
        _ = self._firmware

    def new_workspace(self) -> "EmulatedWorkspace":
        return EmulatedWorkspace(self.manifest, self.library, self._firmware)

    @cached_property
    def _firmware(self) -> Firmware:
        try:
            return Firmware(self.library, self._target, self._board)
        except TooLargeError:
            return Firmware(self.library, self._target, largest_board(self._board))


class EmulatedWorkspace:
    """A `Workspace` that also checks the guard bytes and the stack after each call, and counts its instructions."""

    def __init__(self, manifest: Manifest, library: StandaloneLibrary, firmware: Firmware) -> None:
        self._manifest, self._library, self._firmware = manifest, library, firmware
        self._layout = firmware.layout
        self._arena = Job.new(self._layout, Action.NOTHING, 0, resets=False).memory[self._layout.arena]
        self.used_stack_bytes = 0  # by the last call
        self.reset()

    def infer(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        """Through `net_run`."""
        inputs = match_inputs([slot.tensor for slot in self._manifest.inputs], arrays)
        memory = self._call(Action.RUN, inputs=inputs).memory
        pairs = zip(self._manifest.outputs, self._layout.outputs, strict=True)
        return [_view(memory, slot, place.start).copy() for slot, place in pairs]

    def execute(self) -> int:
        """Through `net_invoke`, on the stored inputs. Returns the count of instructions."""
        return self._firmware.instructions(*self._call(Action.INVOKE).ticks)

    def count_steps(self) -> list[int]:
        """The instructions of each step, on the stored inputs. The library must have been built with its steps."""
        return list(map(self._firmware.instructions, self._call(Action.STEPS, len(self._manifest.steps)).ticks))

    def bind_steps(self) -> list[Callable[[], object]]:
        raise TargetError("time means nothing on an emulated board; count instructions instead")

    @property
    def outputs(self) -> list[NDArray[Any]]:
        return self._views(self._manifest.outputs)

    @property
    def states(self) -> list[NDArray[Any]]:
        if self._needs_reset:
            self._call(Action.NOTHING)
        return self._views(self._manifest.states)

    def store(self, arrays: Sequence[NDArray[Any]]) -> None:
        for view, array in zip(self._views(self._manifest.inputs), arrays, strict=True):
            view[...] = array

    def reset(self) -> None:
        """The next call begins with `net_reset`."""
        self._needs_reset, self._runs = True, 0

    def write_states(self, values: Sequence[NDArray[Any]]) -> None:
        for state, value in zip(self.states, values, strict=True):
            state[...] = value

    def _views(self, slots: Sequence[Slot]) -> list[NDArray[Any]]:
        return [_view(self._arena, slot, slot.offset) for slot in slots]

    def _call(self, action: Action, steps: int = 1, inputs: Sequence[NDArray[Any]] = ()) -> Job:
        before = Job.new(self._layout, action, steps, self._needs_reset)
        before.memory[self._layout.arena] = self._arena
        for place, array in zip(self._layout.inputs, inputs, strict=False):
            before.memory[place] = np.frombuffer(array.tobytes(), np.uint8)
        after = self._checked(self._firmware.run(before), before)
        self._arena[:] = after.memory[self._layout.arena]
        self._needs_reset = False
        self._runs += action is not Action.NOTHING
        raise_failure(self._manifest, int(after.header["status"]))
        return after

    def _checked(self, after: Job | None, before: Job) -> Job:
        if after is None or after.header["has_faulted"]:
            raise CrashError("the core took a fault, as for an unaligned access or an unknown instruction", self._runs)
        if (offset := after.stray_write(before)) is not None:
            cause = f"the code wrote to offset {offset} of an arena of {self._library.arena_bytes} bytes"
            raise CrashError(cause, self._runs)
        self.used_stack_bytes, bound = after.used_stack(before), self._library.stack_bytes
        if bound is not None and self.used_stack_bytes > bound:
            raise CrashError(f"the code used {self.used_stack_bytes} bytes of stack, and promised {bound}", self._runs)
        return after


def _view(memory: NDArray[np.uint8], slot: Slot, offset: int) -> NDArray[Any]:
    return np.ndarray(slot.tensor.shape, slot.tensor.dtype, memory, offset)
