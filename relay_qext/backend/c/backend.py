"""The back end of the `c` target: the CPU's link, printed as C. Every operator takes its canonical form."""

from typing import Any

from relay_qext.backend.base import Dump, Linked, StandaloneRequest
from relay_qext.backend.c.functions import print_module
from relay_qext.backend.cpu import CpuBackend
from relay_qext.backend.program import Program
from relay_qext.backend.standalone.c_object import compile_source, write_source
from relay_qext.codegen import Kernel
from relay_qext.graph import Node
from relay_qext.runtime.executor import Executor, NativeExecutor
from relay_qext.runtime.executor.shared_object import UnlinkedCode, find_compiler
from relay_qext.runtime.manifest import MODEL_FUNCTION, MODEL_STEP_FUNCTION

_EXPORTS = f"""
int {MODEL_FUNCTION}(void *arena, void *constants) {{ return tir_{MODEL_FUNCTION}(arena, constants); }}
int {MODEL_STEP_FUNCTION}(void *arena, void *constants, void *step) {{
  return tir_{MODEL_STEP_FUNCTION}(arena, constants, step);
}}
"""


class CBackend(CpuBackend):
    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        """Portable C has no thread pool."""
        return super().emit(kernel, node, threads=False)

    def generate(self, linked: Linked, dump: Dump) -> Executor:
        source = _print_with_entries_last(linked.module) + _EXPORTS
        dump(("c",), lambda _: source)
        return NativeExecutor(linked.manifest, linked.constants, UnlinkedCode("model.c", source.encode))

    def standalone_source(self, functions: Any, dump: Dump) -> str:
        return _print_with_entries_last(functions)

    def standalone_files(
        self, header: dict[str, bytes], source: str, program: Program, request: StandaloneRequest
    ) -> dict[str, bytes]:
        name, compiler = request.name, find_compiler(request.compiler)
        files = header | {f"{name}.c": write_source(name, source, program).encode()}
        return files | {f"{name}.o": compile_source(name, files, compiler, request.compiler_options)}


def _print_with_entries_last(module: Any) -> str:
    """C needs the entries after the kernels that they call, and a module may list them anywhere."""
    functions = sorted(module.functions.items(), key=lambda item: "global_symbol" in item[1].attrs)
    return print_module({str(variable.name_hint): function for variable, function in functions})
