"""The back end of the `c` target: the CPU's link, printed as C. Every operator takes its canonical form."""

from typing import Any

from relay_qext.backend.base import Dump, Linked, StandaloneRequest
from relay_qext.backend.c.functions import print_module
from relay_qext.backend.c.packed import generate_packed
from relay_qext.backend.cpu import CpuBackend
from relay_qext.backend.program import Program
from relay_qext.backend.standalone.c_object import compile_source, write_source
from relay_qext.codegen import Kernel
from relay_qext.graph import Node
from relay_qext.host.dialect import statements
from relay_qext.runtime.executor import CSourceExecutor, Executor
from relay_qext.runtime.executor.shared_object import find_compiler
from relay_qext.runtime.manifest import RUN_FUNCTION


class CBackend(CpuBackend):
    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        """Portable C has no thread pool."""
        return super().emit(kernel, node, threads=False)

    def generate(self, linked: Linked, dump: Dump) -> Executor:
        library = generate_packed(linked.module, self.target.tvm_target)
        dump(("c",), lambda language: statements.source_of(library, language))
        return CSourceExecutor(linked.manifest, linked.constants, library)

    def standalone_source(self, functions: Any, dump: Dump) -> str:
        by_name = {str(variable.name_hint): function for variable, function in functions.functions.items()}
        entry = by_name.pop(RUN_FUNCTION)  # C needs it after the kernels, and a module may list it anywhere
        return print_module(by_name | {RUN_FUNCTION: entry})

    def standalone_files(
        self, header: dict[str, bytes], source: str, program: Program, request: StandaloneRequest
    ) -> dict[str, bytes]:
        name, compiler = request.name, find_compiler(request.compiler)
        files = header | {f"{name}.c": write_source(name, source, program).encode()}
        return files | {f"{name}.o": compile_source(name, files, compiler, request.compiler_options)}
