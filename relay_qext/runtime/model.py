"""A compiled model: run it, reset it, save it and load it.

The archive's module is imported where it is used, since tarfile and json would slow the start of every application.
"""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from relay_qext.errors import InputError
from relay_qext.runtime.executor import Executor, Workspace, executor_for
from relay_qext.runtime.inputs import order_inputs
from relay_qext.runtime.locks import ForkSafeLock
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC, TensorInfo

if TYPE_CHECKING:
    from relay_qext.runtime.archive import Archive

__all__ = ["Model", "checked_thread_count", "from_archive", "load"]


class Model:
    """The compiled code of one model, made by `compile` or `load`.

    Threads may share a model. Their runs overlap if it has no state, and take turns if it has. A model goes on
    working after `fork`, and is pickled with its current state.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.manifest = manifest = executor.manifest
        self._input_names = dict.fromkeys(slot.tensor.name for slot in manifest.inputs).keys()
        self._input_count = len(manifest.inputs)
        self._is_stateful = bool(manifest.states)
        # Workspaces are made on first use, so that a model for another processor can still be built and saved.
        self._idle_workspaces: list[Workspace] = []
        self._stateful_workspace: Workspace | None = None
        self._state_lock = ForkSafeLock()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [slot.tensor for slot in self.manifest.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [slot.tensor for slot in self.manifest.outputs]

    @property
    def arithmetic(self) -> str:
        """The name of the arithmetic that it was compiled with."""
        return self.manifest.arithmetic

    def run(self, /, *arrays: ArrayLike | Mapping[str, ArrayLike], **by_name: ArrayLike) -> list[NDArray[Any]]:
        """Run once on inputs given by position, by keyword or as one dict, and return new arrays in the file's order.

        Each input must have exactly the model's dtype and shape. Its memory layout and byte order are free.
        A CUDA model also takes DLPack tensors on its GPU, and then returns CuPy arrays.

        Raises RunError where a layer has no result, as for an index out of range. The state is then as it was.
        """
        if by_name or len(arrays) != self._input_count:
            arrays = self._put_in_order(arrays, by_name)
        if self._is_stateful:
            with self._state_lock.plain:
                return (self._stateful_workspace or self._open_stateful_workspace()).infer(arrays)
        # `pop` and `append` are atomic, so a model without state needs no lock.
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = None
        # Made outside the handler, so that its errors do not show the IndexError as their context.
        workspace = workspace or self.executor.new_workspace()
        try:
            return workspace.infer(arrays)
        finally:
            self._idle_workspaces.append(workspace)

    def reset(self) -> None:
        """Return the state to its initial values."""
        with self._state_lock:
            if self._stateful_workspace:
                self._stateful_workspace.reset()

    def read_state(self) -> dict[str, NDArray[Any]]:
        """A copy of each state tensor as the last run left it, by name."""
        if not self._is_stateful:
            return {}
        with self._state_lock:
            states = (self._stateful_workspace or self._open_stateful_workspace()).states
            return {slot.tensor.name: state.copy() for slot, state in zip(self.manifest.states, states, strict=True)}

    def save(
        self,
        path: str | os.PathLike[str],
        cross_compiler: str | None = None,
        cross_compiler_options: str | Sequence[str] = (),
    ) -> None:
        """Write an archive for `load`, without the current state.

        A C compiler links the code: `cross_compiler` if given, else the system's. A loaded model is linked already.
        """
        from relay_qext.runtime.archive import Archive, write_archive

        code = self.executor.export(cross_compiler, cross_compiler_options)
        write_archive(path, Archive(self.manifest, code, self.executor.constants))

    def __reduce__(self) -> tuple[Any, ...]:
        from relay_qext.runtime.archive import Archive

        archive = Archive(self.manifest, self.executor.export(None, ()), self.executor.constants)
        return from_archive, (archive, self.executor.num_threads), {"states": list(self.read_state().values())}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if self._is_stateful:
            self._open_stateful_workspace().write_states(pickled["states"])

    def __repr__(self) -> str:
        def describe(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{tensor.name!r}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)

        label = "" if self.arithmetic == DEFAULT_ARITHMETIC else f", arithmetic {self.arithmetic!r}"
        return f"<Model ({describe(self.inputs)}) -> ({describe(self.outputs)}) for {self.manifest.target!r}{label}>"

    def _put_in_order(self, arrays: tuple[Any, ...], by_name: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs by position. The workspace checks their types and shapes afterwards."""
        named: object = None
        if not arrays:
            named = by_name
        elif len(arrays) == 1 and not by_name:
            named = arrays[0]
        # The usual call by name gives exactly the model's names, and skips the slower general case.
        if type(named) is dict and len(named) == self._input_count and named.keys() == self._input_names:
            return tuple(map(named.__getitem__, self._input_names))
        return order_inputs(self.inputs, arrays, by_name)

    def _open_stateful_workspace(self) -> Workspace:
        self._stateful_workspace = self.executor.new_workspace()
        return self._stateful_workspace


def load(path: str | os.PathLike[str], num_threads: int | None = None) -> Model:
    """Open an archive. It holds native code, so trust it as you would a shared library.

    `num_threads` is the most threads that one run on a CPU uses. The default is `TVM_NUM_THREADS`, or else every core.
    """
    from relay_qext.runtime.archive import read_archive

    return from_archive(read_archive(path), num_threads)


def from_archive(archive: "Archive", num_threads: int | None = None) -> Model:
    manifest, threads = archive.manifest, checked_thread_count(num_threads)
    return Model(executor_for(manifest).load(manifest, archive.constants, archive.code, threads))


def checked_thread_count(num_threads: Any) -> int | None:
    if num_threads is None:
        return None
    if not isinstance(num_threads, Integral) or isinstance(num_threads, bool) or int(num_threads) < 1:
        raise InputError(f"num_threads must be a positive integer or None, got {num_threads!r}")
    return int(num_threads)
