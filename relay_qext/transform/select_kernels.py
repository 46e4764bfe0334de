"""Chooses the code for every operator: a tuned kernel where the target has one, and otherwise its canonical form."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from relay_qext.errors import UnsupportedError
from relay_qext.host.cuda import cuda_function
from relay_qext.host.dialect import foreign_code, statements
from relay_qext.host.foreign import Foreign
from relay_qext.host.graph import Array, Graph, Node, as_tuple
from relay_qext.host.lowering import expand, lower_to_kernels
from relay_qext.host.reader import read_module
from relay_qext.host.target import Target, parse_target
from relay_qext.host.tir import Builder, Kernel
from relay_qext.host.tir.device import device_function
from relay_qext.host.writer import write_module
from relay_qext.kernel import instruction_set_for, tune, tune_for_cuda
from relay_qext.transform.float_order import order_sums_before_quantization
from relay_qext.transform.interface import Interface
from relay_qext.transform.kernel_call import KernelCall
from relay_qext.transform.passes import Module, Pass, is_enabled, module_pass

Progress = Callable[[str, int, int], None]


def SelectKernels(target: Any = None, *, threads: bool = True, progress: Progress | None = None) -> Pass:
    """Turn `main` into calls of TIR functions, whose constant operands are packed for them.

    At `opt_level` 0, or with the pass `qext.TunedKernels` disabled, every operator takes its canonical form.
    `threads` lets large layers use TVM's thread pool. `progress` is called with a stage, a count and a total.
    """
    parsed = parse_target(target)

    def select(module: Module) -> Module:
        graph = read_module(module)
        graph.attributes |= Interface.of(graph).as_attributes()
        return _FunctionWriter(parsed, threads, progress).write(choose_kernels(graph, parsed))

    return module_pass("SelectKernels", select)


def choose_kernels(graph: Graph, target: Target) -> Graph:
    """The same computation as kernels, aliases and foreign operators."""
    graph, is_tuned = order_sums_before_quantization(graph), is_enabled("TunedKernels", opt_level=1)
    if target.is_device:
        return lower_to_kernels(
            graph, False, tune_for_cuda if is_tuned and "mma" in target.features else expand, expand
        )
    instructions = instruction_set_for(target) if is_tuned else None
    prepare = partial(tune, instructions=instructions) if instructions else expand
    return lower_to_kernels(graph, target.has_vector_unit, prepare)


class _FunctionWriter:
    """Emits each kernel as a TIR function. Layers that differ only in their constants share one."""

    def __init__(self, target: Target, threads: bool, progress: Progress | None) -> None:
        self.target, self.threads, self.progress = target, threads and target.kind == "llvm", progress
        self.functions: dict[str, Any] = {}
        self.names_by_hash: dict[int, list[str]] = {}

    def write(self, graph: Graph) -> Module:
        numbers = {node: number for number, node in enumerate(graph.nodes(), start=1)}

        def call(node: Node, operands: list[Array]) -> Array:
            if self.progress:
                self.progress("generating kernels", numbers[node], len(numbers))
            kernel = node.operation
            if isinstance(kernel, Foreign):
                if self.target.is_device:
                    raise UnsupportedError(f"the stock operator {kernel.name} has no kernel for {self.target.kind}")
                function = foreign_code.lower(kernel.call, kernel.module, self.target.native)
                description = kernel.name, False, 0, False
            elif isinstance(kernel, Kernel):
                function = self._emit(kernel, node)
                description = kernel.name, kernel.tuned, kernel.multiply_adds, kernel.overwrites_last_operand
            else:
                return None
            results = tuple((result.shape, result.dtype.name) for result in node.results)
            return as_tuple(KernelCall(self._add(function, kernel.name), results, *description)(*operands))

        return write_module(graph.rewrite(call), self.functions)

    def _emit(self, kernel: Kernel, node: Node) -> Any:
        if self.target.is_device:
            return (cuda_function if self.target.kind == "cuda" else device_function)(kernel, node)
        builder = Builder(self.threads)
        operands = [builder.parameter("operand", operand.dtype.name) for operand in node.operands]
        kernel.emit(builder, operands, [builder.parameter("result", result.dtype.name) for result in node.results])
        return builder.function()

    def _add(self, function: Any, kernel_name: str) -> str:
        alike = self.names_by_hash.setdefault(statements.structural_hash(function), [])
        for name in alike:
            if statements.structural_equal(self.functions[name], function):
                return name
        alike.append(re.sub(r"^(?=\d)|\W+", "_", f"{kernel_name}_{len(self.functions)}"))
        self.functions[alike[-1]] = function
        return alike[-1]
