"""The back end of the `c` target: the CPU's link, printed as C. Every operator takes its canonical form."""

from functools import partial
from typing import Any

from relay_qext.backend.base import Dump, Linked, StandaloneRequest
from relay_qext.backend.c.functions import print_module
from relay_qext.backend.cpu import CpuBackend
from relay_qext.backend.cpu.entries import PART_PREFIX
from relay_qext.backend.program import Program
from relay_qext.backend.standalone.c_object import compile_source, write_source
from relay_qext.backend.standalone.header import write_header
from relay_qext.backend.standalone.library import StandaloneLibrary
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

    def standalone_library(self, source: str, program: Program, request: StandaloneRequest) -> StandaloneLibrary:
        name, compiler = request.name, find_compiler(request.compiler)
        header = partial(write_header, name, self.target.text, program)
        files = {f"{name}.h": header(None), f"{name}.c": write_source(name, source, program).encode()}
        content, stack_bytes = compile_source(name, files, program, compiler, request.compiler_options)
        files |= {f"{name}.h": header(stack_bytes), f"{name}.o": content}
        return StandaloneLibrary(name, files, program, stack_bytes)


def _print_with_entries_last(module: Any) -> str:
    """C needs the kernels first, then the entries' parts, then the entries. A module may list them in any order."""
    functions = {str(variable.name_hint): function for variable, function in module.functions.items()}
    names = sorted(functions, key=lambda name: ("global_symbol" in functions[name].attrs, name.startswith(PART_PREFIX)))
    return print_module({name: functions[name] for name in names})
