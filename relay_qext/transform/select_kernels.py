"""Chooses the code for every operator: a tuned kernel where the target has one, and otherwise its canonical form."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from relay_qext.backend import Backend, Capability, backend_for
from relay_qext.graph import Array, Graph, Node, as_tuple
from relay_qext.host.dialect import statements
from relay_qext.host.foreign import Foreign
from relay_qext.host.reader import read_module
from relay_qext.host.writer import write_module
from relay_qext.transform.interface import Interface
from relay_qext.transform.kernel_call import KernelCall
from relay_qext.transform.passes import Module, Pass, module_pass
from relay_qext.transform.rewrite.table import rewrite_into_kernels
from relay_qext.transform.sharing import share_code
from relay_qext.transform.status import with_status

Progress = Callable[[str, int, int], None]


def SelectKernels(
    target: Any = None, *, threads: bool = True, interruptible: bool = True, progress: Progress | None = None
) -> Pass:
    """Turn `main` into calls of TIR functions, whose constant operands are packed for them.

    At `opt_level` 0, or with the pass `qext.TunedKernels` disabled, every operator takes its canonical form.
    `threads` lets large layers use TVM's thread pool, and `interruptible` lets Ctrl-C end loops on a CPU.
    `progress` is called with a stage, a count and a total.
    """
    backend = backend_for(target)

    def select(module: Module) -> Module:
        graph = read_module(module)
        graph.attributes |= Interface.of(graph).as_attributes()
        graph = with_status(graph, interruptible and backend.can_be_interrupted)
        return _FunctionWriter(backend, threads, progress).write(rewrite_into_kernels(graph, backend))

    return module_pass("SelectKernels", select)


class _FunctionWriter:
    """Emits each kernel as a TIR function. Layers that differ only in their constants share one.

    Most are known to be alike beforehand, and are emitted once. The others are found by comparing their TIR.
    """

    def __init__(self, backend: Backend, threads: bool, progress: Progress | None) -> None:
        self.backend, self.threads, self.progress = backend, threads, progress
        self.functions: dict[str, Any] = {}
        self.names_by_hash: dict[int, list[str]] = {}

    def write(self, graph: Graph) -> Module:
        numbers = {node: number for number, node in enumerate(graph.nodes(), start=1)}
        loads_settings = Capability.VECTOR_UNIT in self.backend.capabilities
        shared = share_code(list(numbers), loads_settings, self.backend.placement)
        emitted: dict[int, tuple[str, dict[int, int]]] = {}  # the function's name and leads, by the code's number

        def call(node: Node, operands: list[Array]) -> Array:
            if self.progress:
                self.progress("generating kernels", numbers[node], len(numbers))
            kernel = node.operation
            if isinstance(kernel, Foreign):
                name = self._add(self.backend.emit_foreign(kernel), kernel.name)
                description = kernel.name, False, 0, False
                leads: dict[int, int] = {}
            elif node in shared:
                number, kernel, added = shared[node]
                operands = [*added, *operands]
                if number not in emitted:
                    whole = replace(node, operation=kernel, operands=(*added, *node.operands))
                    name = self._add(self.backend.emit(kernel, whole, self.threads), kernel.name)
                    emitted[number] = name, dict(self.backend.leads(kernel, whole))
                name, leads = emitted[number]
                description = kernel.name, kernel.tuned, kernel.multiply_adds, kernel.overwrites_last_operand
            else:
                return None
            results = tuple((result.shape, result.dtype.name) for result in node.results)
            return as_tuple(KernelCall(name, results, *description, tuple(leads.items()))(*operands))

        return write_module(graph.rewrite(call), self.functions, borrows=True)

    def _add(self, function: Any, kernel_name: str) -> str:
        alike = self.names_by_hash.setdefault(statements.structural_hash(function), [])
        for name in alike:
            if statements.structural_equal(self.functions[name], function):
                return name
        alike.append(re.sub(r"^(?=\d)|\W+", "_", f"{kernel_name}_{len(self.functions)}"))
        self.functions[alike[-1]] = function
        return alike[-1]
