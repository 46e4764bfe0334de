"""What a model asks of the code behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.locks import ForkSafeLock
from relay_qext.runtime.manifest import Manifest

Inference: TypeAlias = Callable[[Sequence[Any]], list[NDArray[Any]]]
CompilerOptions: TypeAlias = str | Sequence[str]


class Workspace(Protocol):
    """One arena, with the calls that run the model over it. One thread at a time may use it."""

    @property
    def infer(self) -> Inference:
        """Checks and stores the inputs, runs the model and returns copies of the outputs."""

    @property
    def execute(self) -> Callable[[], object]:
        """Runs the model on the stored inputs, without checks or copies."""

    @property
    def states(self) -> list[NDArray[Any]]:
        """The current value of each state tensor, in the manifest's order."""

    def store(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Copy the inputs into the arena."""

    def reset(self) -> None:
        """Give the state tensors their initial values."""

    def write_states(self, values: Sequence[NDArray[Any]]) -> None:
        """Give the state tensors these values."""

    def bind_steps(self) -> list[Callable[[], object]]:
        """A call for each step of the manifest, which runs only that step."""


class Executor(ABC):
    """Holds a model's code and constants, which all its workspaces share. Threads may share an executor."""

    code_member: ClassVar[str]  # the name of the code in an archive
    device_name: ClassVar[str]  # as `tvmc run --device` names it
    runs_on_cpu: ClassVar[bool]  # if so, the code is a shared library; if not, it is source text for a device

    def __init__(self, manifest: Manifest, constants: NDArray[np.uint8]) -> None:
        self.manifest, self.constants = manifest, constants
        self.num_threads: int | None = None  # for a CPU; set it before the first run
        self._lock = ForkSafeLock()

    @classmethod
    @abstractmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes, num_threads: int | None) -> Self:
        """An executor for the contents of an archive."""

    @abstractmethod
    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        """The code as an archive holds it."""

    def check_runs_here(self) -> None:  # noqa: B027 (a device is checked later, when its kernels are built)
        """Refuse, without running anything, code that this computer cannot run."""

    @abstractmethod
    def new_workspace(self) -> Workspace:
        """This is the only method that needs the target's hardware, so cross-compiled models can still be saved."""

    def workspace_beside(self, other: Workspace) -> Workspace:
        """A workspace over the arena of another signature's."""
        raise TargetError(f"signatures cannot share their state on {self.manifest.kind}")


class DeviceExecutor(Executor):
    """Kernels as source text, which the device's driver builds when the first workspace is made."""

    runs_on_cpu = False

    def __init__(self, manifest: Manifest, constants: NDArray[np.uint8], source: str) -> None:
        super().__init__(manifest, constants)
        self.source = source

    @classmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes, num_threads: int | None) -> Self:
        return cls(manifest, constants, code.decode(errors="replace"))

    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        if cross_compiler or cross_compiler_options:
            raise TargetError("an archive for a device holds source text, so it takes no cross compiler")
        return self.source.encode()
