"""A compiled model: run it, reset it, save it and load it."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relay_qext.errors import TargetError
from relay_qext.host import runtime as host
from relay_qext.runtime import cpu
from relay_qext.runtime.archive import Archive, read_archive, write_archive
from relay_qext.runtime.arena import Arena, Workspace, aligned_copy
from relay_qext.runtime.cuda import CudaArena, CudaProgram
from relay_qext.runtime.inputs import order_inputs
from relay_qext.runtime.manifest import CUDA, Manifest, TensorInfo
from relay_qext.runtime.opencl import DeviceArena, DeviceProgram
from relay_qext.runtime.shared_object import link_shared_object, open_shared_object

__all__ = ["Model", "load"]


class Model:
    """Native code for one model, made by `compile` or `load`.

    Threads may share a model. Their runs overlap if it has no state, and take turns if it has.
    """

    def __init__(self, manifest: Manifest, library: host.Library, constants: NDArray[np.uint8]) -> None:
        self.manifest = manifest
        self._library = library
        self._constants = aligned_copy(constants)
        self._shared_object: bytes | None = None
        self._compiled: host.Library | None = None  # from C source, at the first run
        self._input_names = dict.fromkeys(slot.tensor.name for slot in manifest.inputs).keys()
        self._input_count = len(manifest.inputs)
        self._is_stateful = bool(manifest.states)
        # Arenas are made on first use, so that a model for another machine can still be built and saved.
        self._idle_arenas: list[Workspace] = []
        self._state_arena: Workspace | None = None
        self._state_lock = threading.Lock()
        self._library_lock = threading.Lock()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [slot.tensor for slot in self.manifest.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [slot.tensor for slot in self.manifest.outputs]

    def run(self, /, *arrays: ArrayLike | Mapping[str, ArrayLike], **by_name: ArrayLike) -> list[NDArray[Any]]:
        """Run once on inputs given by position, by keyword or as one dict, and return new arrays in the file's order.

        Each input must have exactly the model's dtype and shape. Its memory layout and byte order are free.
        A CUDA model also takes DLPack tensors on its GPU, and then returns CuPy arrays.
        """
        if by_name or len(arrays) != self._input_count:
            arrays = self._put_in_order(arrays, by_name)
        if self._is_stateful:
            with self._state_lock:
                return (self._state_arena or self._open_state_arena()).infer(arrays)
        # `pop` and `append` are atomic, which spares the stateless path a lock.
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = None
        arena = arena or self._new_arena()
        try:
            return arena.infer(arrays)
        finally:
            self._idle_arenas.append(arena)

    def reset(self) -> None:
        """Return the state to its initial values."""
        with self._state_lock:
            if self._state_arena:
                self._state_arena.reset()

    def read_state(self) -> dict[str, NDArray[Any]]:
        """A copy of each state tensor as the last run left it, by name."""
        if not self._is_stateful:
            return {}
        with self._state_lock:
            states = (self._state_arena or self._open_state_arena()).states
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
        shared_object = self._shared_object
        if shared_object is None:
            with self._library_lock:
                shared_object = link_shared_object(self._library, self.manifest, cross_compiler, cross_compiler_options)
        write_archive(path, Archive(self.manifest, shared_object, self._constants))

    def __repr__(self) -> str:
        def describe(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{tensor.name!r}: {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)

        return f"<Model ({describe(self.inputs)}) -> ({describe(self.outputs)}) for {self.manifest.target!r}>"

    def _put_in_order(self, arrays: tuple[Any, ...], by_name: dict[str, Any]) -> tuple[Any, ...]:
        """Calls that are wholly by name take a short cut: the arena checks their arrays, as it does positional ones."""
        named = by_name if not arrays else arrays[0] if len(arrays) == 1 and not by_name else None
        if type(named) is dict and len(named) == self._input_count and named.keys() == self._input_names:
            return tuple(map(named.__getitem__, self._input_names))
        return order_inputs(self.inputs, arrays, by_name)

    def _new_arena(self) -> Workspace:
        cpu.check_runs_here(self.manifest)
        with self._library_lock:
            if self.manifest.is_c_source and self._shared_object is None:
                self._compiled = self._compiled or open_shared_object(
                    link_shared_object(self._library, self.manifest, None, ())
                )
            return Arena(self.manifest, self._compiled or self._library, self._constants)

    def _open_state_arena(self) -> Workspace:
        self._state_arena = self._new_arena()
        return self._state_arena


class DeviceModel(Model):
    """Kernels as source text, which the device's driver builds at the first run."""

    def __init__(self, manifest: Manifest, source: str, constants: NDArray[np.uint8]) -> None:
        super().__init__(manifest, None, constants)
        self.source = source

    def save(
        self,
        path: str | os.PathLike[str],
        cross_compiler: str | None = None,
        cross_compiler_options: str | Sequence[str] = (),
    ) -> None:
        if cross_compiler or cross_compiler_options:
            raise TargetError("an archive for a device holds source text, so it takes no cross compiler")
        write_archive(path, Archive(self.manifest, self.source.encode(), self._constants))

    def _new_arena(self) -> Workspace:
        with self._library_lock:
            if self.manifest.architecture == CUDA:
                self._library = self._library or CudaProgram(self.manifest, self.source, self._constants)
                return CudaArena(self.manifest, self._library)
            self._library = self._library or DeviceProgram(self.manifest, self.source, self._constants)
            return DeviceArena(self.manifest, self._library, self._constants)


def load(path: str | os.PathLike[str]) -> Model:
    """Open an archive. It holds native code, so trust it as you would a shared library."""
    archive = read_archive(path)
    if archive.manifest.is_for_a_device:
        return DeviceModel(archive.manifest, archive.shared_object.decode(errors="replace"), archive.constants)
    cpu.check_runs_here(archive.manifest)
    model = Model(archive.manifest, open_shared_object(archive.shared_object), archive.constants)
    model._shared_object = archive.shared_object
    return model
