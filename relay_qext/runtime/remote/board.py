"""A model in the memory of an RPC server."""

import statistics
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.archive import Archive
from relay_qext.runtime.executor import executor_for
from relay_qext.runtime.executor.packed import check_same_host
from relay_qext.runtime.executor.status import raise_failure
from relay_qext.runtime.inputs import match_inputs
from relay_qext.runtime.manifest import RUN_FUNCTION, Manifest, Slot, TensorInfo
from relay_qext.runtime.remote.session import Session
from relay_qext.runtime.remote.tracker import Address
from relay_qext.target.this_cpu import listed_features

__all__ = ["Board", "RemoteModel", "check_is_for_a_cpu", "last_line"]

# As `support/board.c` defines them.
CPU_FUNCTION, TIME_FUNCTION = "qext_describe_cpu", "qext_time"
CPU_TEXT_BYTES = 8192


class Board:
    """The computer behind one RPC server, borrowed for the length of a session."""

    def __init__(self, address: Address, session: Session) -> None:
        self.address = address
        self._session = session

    def load(self, archive: Archive) -> "RemoteModel":
        """Upload a model, and refuse code that would end the server with an illegal instruction."""
        manifest = archive.manifest
        check_same_host(manifest)
        try:
            library = self._session.load(archive.code)
        except Exception as error:
            if not self._session.is_alive():
                raise
            # The dynamic loader reports a library of another architecture as a missing file.
            reason = last_line(error).rpartition(".so: ")[2]
            raise TargetError(
                f"the server at {self.address} cannot load code for {manifest.architecture} "
                f"(target {manifest.target!r}); is that its architecture?\nIts loader says: {reason}"
            ) from None
        self._check_features(manifest, library)
        return RemoteModel(archive, self._session, library)

    def _check_features(self, manifest: Manifest, library: Any) -> None:
        text = self._session.tensor(np.zeros(CPU_TEXT_BYTES, np.uint8))
        library.get_function(CPU_FUNCTION)(text)
        reported = listed_features(text.numpy().tobytes().decode(errors="replace"))
        if reported and (missing := sorted(set(manifest.cpu_features) - reported)):
            raise TargetError(
                f"the model was compiled for {manifest.target!r} and needs {', '.join(missing)}, "
                f"which the CPU of the server at {self.address} does not report; compile it with that CPU's --target"
            )


class RemoteModel:
    """Runs as a `Model` does. TVM copies only whole tensors over RPC, so each run sends the arena there and back."""

    def __init__(self, archive: Archive, session: Session, library: Any) -> None:
        self.manifest = archive.manifest
        self._session, self._library = session, library
        self._memory = np.zeros(self.manifest.arena_bytes, np.uint8)
        for slot in self.manifest.states:
            if slot.initial_offset is not None:
                initial = np.ndarray(slot.tensor.shape, slot.tensor.dtype, archive.constants, slot.initial_offset)
                self._view(slot)[...] = initial
        self._arena = session.tensor(self._memory)
        self._constants = session.tensor(archive.constants)
        self._run = library.get_function(RUN_FUNCTION)

    @property
    def outputs(self) -> list[TensorInfo]:
        return [slot.tensor for slot in self.manifest.outputs]

    def run(self, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        self._send(arrays)
        self._run(self._arena, self._constants)
        self._memory = self._arena.numpy()
        if self.manifest.status:
            raise_failure(self.manifest, int(self._view(self.manifest.status)))
        return [self._view(slot).copy() for slot in self.manifest.outputs]

    def read_state(self) -> dict[str, NDArray[Any]]:
        return {slot.tensor.name: self._view(slot).copy() for slot in self.manifest.states}

    def time_runs(
        self, inputs: Sequence[NDArray[Any]], *, repeat: int, number: int, end_to_end: bool = False
    ) -> list[float]:
        """`repeat` samples, each the mean seconds of `number` runs: by the board's clock, or end to end by ours."""
        if end_to_end:
            return [statistics.fmean(self._time_round_trip(inputs) for _ in range(number)) for _ in range(repeat)]
        seconds = self._time(inputs, runs=repeat * number, steps=0)
        return [float(sample.mean()) for sample in seconds.reshape(repeat, number)]

    def time_steps(self, inputs: Sequence[NDArray[Any]], *, repeat: int) -> list[float]:
        """The median seconds of each of the manifest's steps."""
        steps = len(self.manifest.steps)
        return list(map(float, np.median(self._time(inputs, repeat, steps), axis=0)[:steps]))

    def _time_round_trip(self, inputs: Sequence[NDArray[Any]]) -> float:
        start = perf_counter()
        self.run(*inputs)
        return perf_counter() - start

    def _time(self, inputs: Sequence[NDArray[Any]], runs: int, steps: int) -> NDArray[np.float64]:
        """Seconds, with a row for each run and a column for each step; `steps=0` gives one column, for whole runs.

        An extra run comes first to warm the caches, and is left out.
        """
        self._send(inputs)
        places = [number for slot in self.manifest.inputs for number in (slot.offset, self._view(slot).nbytes)]
        saved = self._session.tensor(self._memory)
        plan = self._session.tensor(np.array([1 + runs, steps, len(inputs), *places], np.int64))
        nanoseconds = self._session.tensor(np.zeros((1 + runs, max(steps, 1)), np.int64))
        self._library.get_function(TIME_FUNCTION)(self._arena, self._constants, 0, saved, plan, nanoseconds)
        return np.asarray(nanoseconds.numpy()[1:] / 1e9, np.float64)

    def _send(self, arrays: Sequence[NDArray[Any]]) -> None:
        slots = self.manifest.inputs
        for slot, array in zip(slots, match_inputs([slot.tensor for slot in slots], arrays), strict=True):
            self._view(slot)[...] = array
        self._arena.copyfrom(self._memory)

    def _view(self, slot: Slot) -> NDArray[Any]:
        return np.ndarray(slot.tensor.shape, slot.tensor.dtype, self._memory, slot.offset)


def check_is_for_a_cpu(manifest: Manifest) -> None:
    if not executor_for(manifest).runs_on_cpu:
        raise TargetError(f"only code for a CPU runs over RPC, and the model was compiled for {manifest.target!r}")


def last_line(error: Exception) -> str:
    """An error's message, without the stack trace that TVM puts before it."""
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__
