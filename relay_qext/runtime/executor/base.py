"""What a model asks of the code behind it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.manifest import Manifest

Inference: TypeAlias = Callable[[Sequence[Any]], list[NDArray[Any]]]
CompilerOptions: TypeAlias = str | Sequence[str]


class Workspace(Protocol):
    """Inputs, activations, outputs and state for one thread at a time."""

    @property
    def infer(self) -> Inference:
        """Checks and stores the inputs, runs the model and returns copies of the outputs."""

    @property
    def execute(self) -> Callable[[], object]:
        """The run alone."""

    @property
    def states(self) -> list[NDArray[Any]]: ...

    def store(self, arrays: Sequence[NDArray[Any]]) -> None: ...

    def reset(self) -> None: ...

    def bind_steps(self) -> list[Callable[[], object]]: ...


class Executor(ABC):
    """Holds a model's code and constants, which all its workspaces share. Threads may share an executor."""

    code_member: ClassVar[str]  # the name of the code in an archive
    device: ClassVar[str]  # as `tvmc run --device` names it
    is_native: ClassVar[bool]  # whether that code is a shared library for a CPU

    def __init__(self, manifest: Manifest, constants: NDArray[np.uint8]) -> None:
        self.manifest, self.constants = manifest, constants
        self._lock = threading.Lock()

    @classmethod
    @abstractmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes) -> Self:
        """From what an archive holds."""

    @abstractmethod
    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        """The code as an archive holds it."""

    def check_runs_here(self) -> None:  # noqa: B027 (a device is asked only when the code is built for it)
        """Refuse, without running anything, code that this machine cannot run."""

    @abstractmethod
    def new_workspace(self) -> Workspace:
        """Only this needs the processor that the code is for, so a model for another can still be built and saved."""


class DeviceExecutor(Executor):
    """Kernels as source text, which the device's driver builds for the first workspace."""

    is_native = False

    def __init__(self, manifest: Manifest, constants: NDArray[np.uint8], source: str) -> None:
        super().__init__(manifest, constants)
        self.source = source

    @classmethod
    def load(cls, manifest: Manifest, constants: NDArray[np.uint8], code: bytes) -> Self:
        return cls(manifest, constants, code.decode(errors="replace"))

    def export(self, cross_compiler: str | None, cross_compiler_options: CompilerOptions) -> bytes:
        if cross_compiler or cross_compiler_options:
            raise TargetError("an archive for a device holds source text, so it takes no cross compiler")
        return self.source.encode()
