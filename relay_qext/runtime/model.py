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
from relay_qext.runtime.inputs import conform, order_inputs
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC, TensorInfo
from relay_qext.runtime.signatures import Signatures

if TYPE_CHECKING:
    from relay_qext.runtime.archive import Archive

__all__ = ["Model", "checked_thread_count", "from_archive", "from_executors", "load"]


class Model:
    """The compiled code of one model, made by `compile` or `load`.

    Threads may share a model. Their runs overlap if it has no state, and take turns if it has. A model goes on
    working after `fork`, and is pickled with its current state.

    If several signatures were compiled together, this model runs one of them, and `signatures` has them all.
    """

    def __init__(self, executor: Executor, shared: Signatures | None = None) -> None:
        self.executor = executor
        self._shared = shared or Signatures([executor])
        self._siblings: dict[Executor, Model] = {}
        self.manifest = manifest = executor.manifest
        self._input_names = dict.fromkeys(slot.tensor.name for slot in manifest.inputs).keys()
        self._input_count = len(manifest.inputs)
        self._is_stateful = bool(manifest.states)
        # Workspaces are made on first use, so that a model for another processor can still be built and saved.
        self._idle_workspaces: list[Workspace] = []
        self._stateful_workspace: Workspace | None = None
        self._state_lock = self._shared.state_lock

    @property
    def signatures(self) -> dict[str, "Model"]:
        """A model for each signature that was compiled by its key. They share their weights and their state."""
        for executor in self._others:
            if executor not in self._siblings:
                self._siblings[executor] = Model(executor, self._shared)
        models = (self._siblings.get(executor, self) for executor in self._shared.executors)
        return {model.manifest.signature: model for model in models if model.manifest.signature is not None}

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
            if workspace := next(iter(self._shared.stateful_workspaces.values()), None):
                workspace.reset()

    def read_state(self) -> dict[str, NDArray[Any]]:
        """A copy of each state tensor as the last run left it, by name."""
        if not self._is_stateful:
            return {}
        with self._state_lock:
            states = (self._stateful_workspace or self._open_stateful_workspace()).states
            return {slot.tensor.name: state.copy() for slot, state in zip(self.manifest.states, states, strict=True)}

    def write_state(self, values: Mapping[str, ArrayLike]) -> None:
        """Set state tensors by name, as `read_state` gives them. The others keep their values."""
        if not isinstance(values, Mapping):
            raise InputError(f"the state must be a dict from names to arrays, got {type(values).__name__}")
        tensors = {slot.tensor.name: slot.tensor for slot in self.manifest.states}
        if unknown := [name for name in values if name not in tensors]:
            known = ", ".join(map(repr, tensors)) or "none"
            raise InputError(f"the model has no state {unknown[0]!r}; its states are {known}")
        arrays = {name: conform(tensors[name], value) for name, value in values.items()}
        if arrays:
            with self._state_lock:
                workspace = self._stateful_workspace or self._open_stateful_workspace()
                workspace.write_states(list(map(arrays.get, tensors, workspace.states)))

    def save(
        self,
        path: str | os.PathLike[str],
        cross_compiler: str | None = None,
        cross_compiler_options: str | Sequence[str] = (),
    ) -> None:
        """Write an archive for `load`, with every signature and without the current state.

        A C compiler links the code: `cross_compiler` if given, else the system's. A loaded model is linked already.
        """
        from relay_qext.runtime.archive import write_archive

        write_archive(path, self._archive(cross_compiler, cross_compiler_options))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_archive, (self._archive(None, ()), self.executor.num_threads), {"states": self.read_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self.write_state(pickled["states"])

    def __repr__(self) -> str:
        def describe(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{tensor.name!r}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)

        label = "" if self.arithmetic == DEFAULT_ARITHMETIC else f", arithmetic {self.arithmetic!r}"
        return f"<Model ({describe(self.inputs)}) -> ({describe(self.outputs)}) for {self.manifest.target!r}{label}>"

    @property
    def _others(self) -> list[Executor]:
        return [executor for executor in self._shared.executors if executor is not self.executor]

    def _archive(self, cross_compiler: str | None, options: str | Sequence[str]) -> "Archive":
        from relay_qext.runtime.archive import Archive

        others = tuple((other.manifest, other.export(cross_compiler, options)) for other in self._others)
        return Archive(self.manifest, self.executor.export(cross_compiler, options), self.executor.constants, others)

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
        self._stateful_workspace = self._shared.stateful_workspace(self.executor)
        return self._stateful_workspace


def load(path: str | os.PathLike[str], num_threads: int | None = None) -> Model:
    """Open an archive. It holds native code, so trust it as you would a shared library.

    `num_threads` is the most threads that one run on a CPU uses. The default is `TVM_NUM_THREADS`, or else every core.
    """
    from relay_qext.runtime.archive import read_archive

    return from_archive(read_archive(path), num_threads)


def from_archive(archive: "Archive", num_threads: int | None = None) -> Model:
    threads = checked_thread_count(num_threads)
    executors, constants = [], archive.constants
    for manifest, code in archive.signatures:
        executors.append(executor_for(manifest).load(manifest, constants, code, threads))
        constants = executors[-1].constants  # which it may have moved, to align them
    return from_executors(executors)


def from_executors(executors: Sequence[Executor]) -> Model:
    """The model of the first signature."""
    return Model(executors[0], Signatures(executors))


def checked_thread_count(num_threads: Any) -> int | None:
    if num_threads is None:
        return None
    if not isinstance(num_threads, Integral) or isinstance(num_threads, bool) or int(num_threads) < 1:
        raise InputError(f"num_threads must be a positive integer or None, got {num_threads!r}")
    return int(num_threads)
