"""From registered operators down to primitives, and from there to kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from relay_qext.codegen import Builder, Kernel, Pointer, group_into_nests
from relay_qext.codegen.control import ControlKernel
from relay_qext.codegen.inline import InlinedGraph
from relay_qext.codegen.loop_nest import NestStyle
from relay_qext.graph import Array, Control, Graph, Node, Operation, OrderedSum, Reinterpret
from relay_qext.graph.registered import RegisteredOperation

# Takes an operation and its operands. Gives the results of a replacement, or None to decline.
Rule = Callable[[Operation, list[Array]], Array]


def expand(graph: Graph, preferred: Rule | None = None) -> Graph:
    """Replace registered operators by their canonical forms until none is left, as a form may hold further ones.

    The `preferred` rule is offered each operation first.
    """
    changed = True

    def step(node: Node, operands: list[Array]) -> Array:
        nonlocal changed
        results = preferred(node.operation, operands) if preferred else None
        if results is None and isinstance(node.operation, RegisteredOperation):
            results = node.operation.canonicalize(*operands)
        changed = changed or results is not None
        return results

    while changed:
        changed = False
        graph = graph.rewrite(step)
    return graph


def lower_to_kernels(graph: Graph, style: NestStyle, lower_body: Callable[[Graph], Graph]) -> Graph:
    """Turn a graph without registered operators into one of kernels, aliases and foreign operators.

    `lower_body` does the same for the graphs inside a loop or a branch, which may still hold registered operators.
    """
    readers = graph.consumers()

    def lower_control(node: Node, operands: list[Array]) -> Array:
        if not isinstance(node.operation, Control):
            return None
        bodies = tuple(map(lower_body, node.operation.graphs))
        is_read = [id(result) in readers for result in node.results]
        return ControlKernel(replace(node.operation, graphs=bodies), operands, is_read, style).apply()

    return group_into_nests(graph.rewrite(lower_control), style)


def _lower_portably(graph: Graph) -> Graph:
    return lower_to_kernels(expand(graph), NestStyle.PLAIN, _lower_portably)


def needs_portable_code(graph: Graph) -> bool:
    """Whether the graph holds something that stock operators cannot express."""
    return any(isinstance(node.operation, Control | Kernel | OrderedSum | Reinterpret) for node in graph.nodes())


class PortableCode:
    """A graph as the body of one TIR function, for a host's own pipeline to call."""

    def __init__(self, graph: Graph) -> None:
        self.inlined = InlinedGraph(_lower_portably(graph))
        self.constants = self.inlined.constants

    def body(self, inputs: Sequence[Any], constants: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The function's statements, given the TIR address of each input, constant and output."""
        builder = Builder()
        graph = self.inlined.graph

        def pointers(addresses: Sequence[Any], values: Sequence[Array]) -> list[Pointer]:
            return [
                builder.pointer(address, value.dtype.name) for address, value in zip(addresses, values, strict=True)
            ]

        temporaries = [builder.temporary(type.dtype, type.size) for type in self.inlined.temporaries]
        results = self.inlined.emit(
            builder, pointers(inputs, graph.inputs), pointers(constants, self.constants), temporaries
        )
        for source, target, value in zip(results, pointers(outputs, graph.outputs), graph.outputs, strict=True):
            builder.copy(source, target, value.size)
        return builder.body()
