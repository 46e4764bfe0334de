"""The workspace for a CPU: an arena in this process's memory, with every call over it prepared in advance."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from relay_qext.runtime.executor.base import Inference
from relay_qext.runtime.executor.status import NO_LIMIT, checking, interruptible
from relay_qext.runtime.inputs import match_inputs
from relay_qext.runtime.manifest import ALIGNMENT, Manifest, Slot

__all__ = ["Calls", "Code", "CpuWorkspace", "aligned", "aligned_copy", "aligned_zeros"]


# Up to this size, copying twice through `bytes` is cheaper than setting up one NumPy assignment.
_SMALL_INPUT_BYTES = 2048


class Calls(NamedTuple):
    """Native calls over one arena, which one thread at a time may make."""

    run: Callable[[], object]
    bind_step: Callable[[int], Callable[[], object]]  # gives the call that runs only the step of this number


class Code(Protocol):
    def prepare(self, arena: NDArray[np.uint8], constants: NDArray[np.uint8]) -> Calls: ...


class CpuWorkspace:
    """A `Workspace` whose inputs, outputs and states are NumPy views of its arena."""

    def __init__(
        self, manifest: Manifest, library: Any, constants: NDArray[np.uint8], arena: NDArray[np.uint8] | None = None
    ) -> None:
        """`arena` is that of another signature's workspace, and holds the state already."""
        self._manifest = manifest
        self._library = library
        self._constants = constants
        self.arena = memory = aligned_zeros(manifest.arena_bytes) if arena is None else arena
        self.inputs = [_view(memory, slot, slot.offset) for slot in manifest.inputs]
        self.outputs = [_view(memory, slot, slot.offset) for slot in manifest.outputs]
        self.states = [_view(memory, slot, slot.offset) for slot in manifest.states]
        self.execute = self._bind_run(memory)
        is_one_to_one = len(self.inputs) == len(self.outputs) == 1 and self.inputs[0].size > 0
        self._status = _word(memory, manifest.status) if manifest.status else None
        self._work_limit = _word(memory, manifest.work_limit) if manifest.work_limit else None
        self.infer = self.checked(self._prepare_one_to_one() if is_one_to_one else self._prepare_many_to_many())
        if arena is None:
            self.reset()

    def checked(self, infer: Inference) -> Inference:
        """`infer`, which stores the inputs and executes, made to raise the error of a failed run."""
        if self._status and self._work_limit:
            return interruptible(infer, self._manifest, self._status, self._work_limit)
        return checking(infer, self._manifest, self._status) if self._status else infer

    def store(self, arrays: Sequence[NDArray[Any]]) -> None:
        for view, array in zip(self.inputs, arrays, strict=True):
            view[...] = array
        if self._work_limit:
            self._work_limit[0] = NO_LIMIT

    def reset(self) -> None:
        for state, slot in zip(self.states, self._manifest.states, strict=True):
            state[...] = 0 if slot.initial_offset is None else _view(self._constants, slot, slot.initial_offset)

    def write_states(self, values: Sequence[NDArray[Any]]) -> None:
        for state, value in zip(self.states, values, strict=True):
            state[...] = value

    def bind_steps(self) -> list[Callable[[], object]]:
        """A native call for each step of the manifest."""
        return list(map(self._bind_step, range(len(self._manifest.steps))))

    def _bind_run(self, memory: NDArray[np.uint8]) -> Callable[[], object]:
        calls: Calls = self._library.prepare(memory, self._constants)
        self._bind_step = calls.bind_step
        return calls.run

    # A small model runs in less time than Python takes for a few attribute look-ups, so `infer` is a closure over local
    # variables. It compares dtypes by identity, which nearly always works, since NumPy's built-in dtypes are
    # singletons. An input that fails this quick test gets the full one in `match_inputs`.

    def _prepare_one_to_one(self) -> Inference:
        tensors = [slot.tensor for slot in self._manifest.inputs]
        (view,) = self.inputs
        dtype, shape = view.dtype, view.shape
        execute = self.execute
        copy_output = self.outputs[0].copy
        is_small = view.nbytes <= _SMALL_INPUT_BYTES
        raw_view = view.data.cast("B")

        def infer(arrays: Sequence[Any]) -> list[NDArray[Any]]:
            array = arrays[0]
            if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                (array,) = match_inputs(tensors, arrays)
            if is_small:
                raw_view[:] = array.tobytes()
            else:
                view[...] = array
            execute()
            return [copy_output()]

        return infer

    def _prepare_many_to_many(self) -> Inference:
        tensors = [slot.tensor for slot in self._manifest.inputs]
        expected = [(index, view, view.dtype, view.shape) for index, view in enumerate(self.inputs)]
        execute, outputs = self.execute, self.outputs
        copy = ndarray.copy

        def infer(arrays: Sequence[Any]) -> list[NDArray[Any]]:
            for index, view, dtype, shape in expected:
                array = arrays[index]
                if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                    arrays = match_inputs(tensors, arrays)
                    array = arrays[index]
                view[...] = array
            execute()
            return [*map(copy, outputs)]

        return infer


def aligned(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`data` itself if the code can read it where it is, and otherwise a copy."""
    is_usable = data.ndim == 1 and data.flags.c_contiguous and data.ctypes.data % ALIGNMENT == 0
    return data if is_usable else aligned_copy(data)


def aligned_copy(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    copy = aligned_zeros(data.size)
    copy[:] = data.ravel()
    return copy


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    padded = np.zeros(size + ALIGNMENT, np.uint8)
    to_next_boundary = -padded.ctypes.data % ALIGNMENT
    return ndarray(size, np.uint8, padded, to_next_boundary)


def _word(memory: NDArray[np.uint8], slot: Slot) -> memoryview:
    """An int32 of the arena. Python reads it faster through this than through NumPy."""
    return memory[slot.offset : slot.offset + 4].data.cast("i")


def _view(memory: NDArray[np.uint8], slot: Slot, offset: int) -> NDArray[Any]:
    return ndarray(slot.tensor.shape, slot.tensor.dtype, memory, offset)
