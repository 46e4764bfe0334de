"""The back end of `llvm` targets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from relay_qext.backend.base import Backend, Capability, Dump, Linked, StandaloneRequest
from relay_qext.backend.cpu.entries import link_entries, one_step, whole_run
from relay_qext.backend.cpu.machines import SELECTORS, machine_for
from relay_qext.backend.cpu.region import region_entry, region_symbol
from relay_qext.backend.program import Call, Program
from relay_qext.backend.standalone.header import write_header
from relay_qext.backend.standalone.library import StandaloneLibrary
from relay_qext.backend.standalone.llvm_messages import intercepted
from relay_qext.backend.standalone.llvm_object import write_object
from relay_qext.codegen import Builder, Kernel
from relay_qext.codegen.machine_code import generate_code, object_file
from relay_qext.errors import UnsupportedError
from relay_qext.graph import Array, Node, Operation, is_constant
from relay_qext.host.dialect import foreign_code, statements
from relay_qext.host.foreign import Foreign
from relay_qext.runtime.executor import Executor, NativeExecutor
from relay_qext.runtime.executor.shared_object import UnlinkedCode
from relay_qext.runtime.manifest import MODEL_FUNCTION, MODEL_STEP_FUNCTION, RUN_FUNCTION, STEP_FUNCTION
from relay_qext.target.parsing import Target

_VECTOR_FEATURES = frozenset({"sse2", "neon", "v"})  # of x86, Arm and RISC-V
_SMALL_ARCHITECTURES = ("thumb", "armv6m", "armv7m", "armv7em", "armv8m", "armv8.1m", "riscv32")
_RUNTIME_CALL = re.compile(r"TVMBackend(AllocWorkspace|ParallelLaunch)|= malloc\(")
# TVM warns of this for Thumb and RISC-V. It uses the width only to align buffers.
_UNKNOWN_VECTOR_WIDTH = r".*Set native vector bits to be .*"


class CpuBackend(Backend):
    capabilities = Capability.CPU
    needs_c_compiler = True
    can_be_interrupted = True
    most_constant_bytes = 2**36

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.features & _VECTOR_FEATURES:
            self.capabilities |= Capability.VECTOR_UNIT
        elif target.architecture.startswith(_SMALL_ARCHITECTURES):
            self.capabilities |= Capability.SMALL_CORE
        if machine := machine_for(target):
            self.machine = machine
            self.capabilities |= Capability.TUNED_KERNELS
            self.links_regions = True

    def select_kernel(self, operation: Operation, operands: Sequence[Array]) -> Array:
        return SELECTORS[type(self.machine)](operation, operands, self.machine)

    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        leads = self.leads(kernel, node)
        builder = Builder(threads and not leads)
        operands = [
            builder.parameter("operand", operand.dtype.name, may_overlap=index in leads)
            for index, operand in enumerate(node.operands)
        ]
        results = [builder.parameter("result", result.dtype.name, may_overlap=bool(leads)) for result in node.results]
        kernel.emit(builder, operands, results)
        # Inlined, a kernel's frame would stay on the stack under every other kernel's.
        builder.never_inlined = Capability.SMALL_CORE in self.capabilities
        return builder.function()

    def leads(self, kernel: Kernel, node: Node) -> Mapping[int, int]:
        return {index: lead for index, lead in kernel.leads.items() if not is_constant(node.operands[index])}

    def emit_foreign(self, operator: Foreign) -> Any:
        return foreign_code.lower(operator.call, operator.module, self.target.tvm_target)

    def link(self, program: Program, module: Any) -> Linked:
        functions = link_entries(program, module, {MODEL_FUNCTION: whole_run, MODEL_STEP_FUNCTION: one_step})
        return Linked(functions, self.describe(program), program.constants)

    def generate(self, linked: Linked, dump: Dump) -> Executor:
        library = self._machine_code(linked.module, dump)
        code = UnlinkedCode("model.o", cache(partial(object_file, library)))
        return NativeExecutor(linked.manifest, linked.constants, code)

    def link_region(self, program: Program, module: Any) -> tuple[str, Any]:
        symbol = region_symbol(program, module, self.target.text)
        functions = link_entries(program, module, {symbol: region_entry}, prefix=f"{symbol}_")
        return symbol, generate_code(functions, self.target.tvm_target)

    def link_standalone(
        self, program: Program, module: Any, request: StandaloneRequest, dump: Dump
    ) -> StandaloneLibrary:
        steps = {STEP_FUNCTION: one_step} if request.with_steps else {}
        run = partial(whole_run, spares_stack=Capability.SMALL_CORE in self.capabilities)
        functions = link_entries(program, module, {RUN_FUNCTION: run, **steps})
        dump(("tir",), lambda _: str(functions))
        source = self.standalone_source(functions, dump)
        if _RUNTIME_CALL.search(source):
            self._refuse_runtime_calls(program, module)
        return self.standalone_library(source, program, request)

    def standalone_source(self, functions: Any, dump: Dump) -> str:
        """The kernels and the entry as text, in the language from which `standalone_library` makes the object."""
        with intercepted(_UNKNOWN_VECTOR_WIDTH):
            return str(statements.source_of(self._machine_code(functions, dump), "ll"))

    def standalone_library(self, source: str, program: Program, request: StandaloneRequest) -> StandaloneLibrary:
        name = request.name
        content, stack_bytes = write_object(name, source, program, self.target)
        files = {f"{name}.h": write_header(name, self.target.text, program, stack_bytes), f"{name}.o": content}
        return StandaloneLibrary(name, files, program, stack_bytes)

    def _machine_code(self, functions: Any, dump: Dump) -> Any:
        library = generate_code(functions, self.target.tvm_target)
        dump(("ll", "asm"), lambda language: statements.source_of(library, language))
        return library

    def _refuse_runtime_calls(self, program: Program, module: Any) -> None:
        """Name the kernel that allocates: a stock operator that TVM lowered, found by generating each kernel alone."""
        for call in {step.function: step for step in program.steps if isinstance(step, Call)}.values():
            alone = link_entries(replace(program, steps=(call,)), module, {RUN_FUNCTION: whole_run})
            if _RUNTIME_CALL.search(self.standalone_source(alone, lambda languages, text: None)):
                raise UnsupportedError(
                    f"{call.description.kernel} allocates a workspace at run time, so the model cannot be a "
                    "standalone library; compile it into an ordinary archive"
                )
