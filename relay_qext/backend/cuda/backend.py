"""The back end of `cuda` targets."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import tvm

from relay_qext.backend.base import Backend, Capability, Dump, Linked
from relay_qext.backend.cuda.builder import CudaBuilder
from relay_qext.backend.cuda.kernels.selection import select_kernel
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.backend.cuda.mapping import alignment, cuda_function
from relay_qext.backend.cuda.source import generate_source, uses_tensor_cores
from relay_qext.backend.device import functions_of_steps, grid_of
from relay_qext.backend.program import Program
from relay_qext.codegen import Kernel
from relay_qext.graph import Array, Node, Operation
from relay_qext.runtime.executor import CudaExecutor, Executor
from relay_qext.runtime.manifest import TENSOR_CORES, Launch
from relay_qext.target.parsing import Target


class CudaBackend(Backend):
    machine = MACHINE

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if "mma" in target.features:
            self.capabilities = Capability.TUNED_KERNELS

    @property
    def body_capabilities(self) -> Capability:
        """A loop or a branch runs on one group of threads, and a tuned kernel needs a whole grid."""
        return Capability(0)

    def select_kernel(self, operation: Operation, operands: Sequence[Array]) -> Array:
        return select_kernel(operation, operands)

    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        return cuda_function(kernel, node)

    def placement(self, node: Node) -> Hashable:
        return tuple(map(alignment, (*node.operands, *node.results)))

    def link(self, program: Program, module: Any) -> Linked:
        functions, launches = {}, []
        for step, name, function in functions_of_steps(program, module, CudaBuilder):
            functions[name] = function
            launches.append(Launch(name, *grid_of(function), arguments=step.arguments, may_start_early=True))
        return Linked(tvm.IRModule(functions), self.describe(program, launches), program.constants)

    def generate(self, linked: Linked, dump: Dump) -> Executor:
        source = generate_source(linked.module)
        dump(("cu",), lambda _: source)
        features = (TENSOR_CORES,) if uses_tensor_cores(source) else ()
        return CudaExecutor(replace(linked.manifest, device_features=features), linked.constants, source)
