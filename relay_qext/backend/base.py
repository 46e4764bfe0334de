"""What the passes and the driver ask of a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend.program import MOST_BYTES, Program
from relay_qext.backend.standalone.library import StandaloneLibrary
from relay_qext.codegen import Kernel
from relay_qext.errors import TargetError, UnsupportedError
from relay_qext.graph import Array, Node, Operation
from relay_qext.host.foreign import Foreign
from relay_qext.kernel.isa.portable import SCALAR
from relay_qext.kernel.machine import Machine
from relay_qext.runtime import tvm_runtime
from relay_qext.runtime.executor import Executor
from relay_qext.runtime.manifest import Launch, Manifest
from relay_qext.target.parsing import Target


class Capability(Flag):
    """What a back end offers to rewrites. Each rewrite says which of these it needs."""

    TUNED_KERNELS = auto()  # `select_kernel` takes some operators
    CPU = auto()  # `emit` takes any kernel, since it need not be spread over a device's threads
    VECTOR_UNIT = auto()  # a CPU with vector registers, and caches in front of its memory
    SMALL_CORE = auto()  # a microcontroller: 32-bit registers, little flash, and perhaps no floating-point unit


class Dump(Protocol):
    def __call__(self, languages: Sequence[str], text: Callable[[str], str]) -> None:
        """Offer intermediate code. `text` is called only for those of the languages that the user has asked for."""


@dataclass(frozen=True, eq=False)
class Linked:
    """A module of TIR functions alone, with all that it needs to run."""

    module: Any
    manifest: Manifest
    constants: NDArray[np.uint8]


@dataclass(frozen=True)
class StandaloneRequest:
    name: str  # the prefix of the library's files, functions and macros
    compiler: str | None = None  # the C compiler, for a back end that generates C
    compiler_options: str = ""
    with_steps: bool = False  # for profiling: an object made by LLVM then also has a function that runs one step


class Backend(ABC):
    """A model passes through `select_kernel`, `emit`, `link` and `generate`, in that order."""

    machine = Machine(SCALAR)
    capabilities = Capability(0)  # they decide which rewrites run
    links_regions = False  # whether `Partition` has anything to gain
    needs_c_compiler = False  # to save an archive
    most_constant_bytes = MOST_BYTES  # in an archive
    can_be_interrupted = False  # whether running code sees what the caller writes into its arena

    def __init__(self, target: Target) -> None:
        self.target = target

    @property
    def body_capabilities(self) -> Capability:
        """The capabilities that are available inside a loop or a branch."""
        return self.capabilities

    def select_kernel(self, operation: Operation, operands: Sequence[Array]) -> Array:
        """The operation's result as tuned kernels compute it, or None to leave it to its canonical form."""
        return None

    @abstractmethod
    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        """The TIR function of a node's kernel. With `threads`, it may share a large layer among a CPU's cores."""

    def placement(self, node: Node) -> Hashable:
        """What `emit` assumes of the addresses of a node's tensors. Nodes that differ in it share no function."""
        return None

    def leads(self, kernel: Kernel, node: Node) -> Mapping[int, int]:
        """Those of the kernel's leads that hold for the function from `emit`. None do where work runs in parallel."""
        return {}

    def emit_foreign(self, operator: Foreign) -> Any:
        """The TIR function of a stock operator that the graph has no primitive for."""
        raise UnsupportedError(f"the stock operator {operator.name} has no kernel for {self.target.kind}")

    @abstractmethod
    def link(self, program: Program, module: Any) -> Linked:
        """Join the module's TIR functions, which the program calls, into what an archive holds."""

    @abstractmethod
    def generate(self, linked: Linked, dump: Dump) -> Executor:
        """Generate machine code or source, and return the executor that runs and saves it."""

    def link_standalone(
        self, program: Program, module: Any, request: StandaloneRequest, dump: Dump
    ) -> StandaloneLibrary:
        """A library that needs no runtime."""
        raise TargetError(f"a standalone library needs an llvm or c target, not {self.target.kind}")

    def link_region(self, program: Program, module: Any) -> tuple[str, Any]:
        """A library for TVM's own executors, and the symbol of its function over the inputs and then the outputs."""
        raise TargetError(f"a region of TVM's own build needs an llvm target, not {self.target.kind}")

    def describe(self, program: Program, launches: Sequence[Launch] = ()) -> Manifest:
        return Manifest(
            host=tvm_runtime.NAME,
            target=self.target.text,
            architecture=self.target.architecture,
            cpu_features=self.target.cpu_flags,
            arena_bytes=program.arena_bytes,
            inputs=program.inputs,
            outputs=program.outputs,
            states=program.states,
            steps=tuple(step.description for step in program.steps),
            launches=tuple(launches),
            status=program.status,
            failures=program.failures,
            work_limit=program.work_limit,
            arithmetic=program.arithmetic,
        )
