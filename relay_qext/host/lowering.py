"""From registered operators down to primitives, and from there to kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from relay_qext.host.graph import Array, Control, Graph, Node, Operation
from relay_qext.host.registered import RegisteredOperation
from relay_qext.host.tir import Builder, Pointer, group_into_nests
from relay_qext.host.tir.inline import ControlKernel, Inlined
from relay_qext.host.tir.strips import run_in_strips

# Gives an operation's results by other means, or None.
Rule = Callable[[Operation, list[Array]], Array]
Preparation = Callable[[Graph], Graph]


def expand(graph: Graph, preferred: Rule | None = None) -> Graph:
    """Replace each registered operator by its canonical form, which may hold further ones, unless a rule takes it."""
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


def lower_to_kernels(
    graph: Graph, vectorizes: bool, prepare: Preparation = expand, prepare_bodies: Preparation | None = None
) -> Graph:
    """The same computation as kernels, aliases and foreign operators.

    `prepare` must leave no registered operator. It also serves loops and branches, unless `prepare_bodies` is given.
    """

    def lower_control(node: Node, operands: list[Array]) -> Array:
        if not isinstance(node.operation, Control):
            return None
        graphs = tuple(lower_to_kernels(part, vectorizes, prepare_bodies or prepare) for part in node.operation.graphs)
        return ControlKernel(replace(node.operation, graphs=graphs), operands).apply()

    kernels = group_into_nests(prepare(graph).rewrite(lower_control), vectorizes)
    return run_in_strips(kernels) if vectorizes else kernels


def has_control(graph: Graph) -> bool:
    return any(isinstance(node.operation, Control) for node in graph.nodes())


class PortableCode:
    """A graph as the body of one TIR function, for a host's own pipeline to call."""

    def __init__(self, graph: Graph) -> None:
        self.inlined = Inlined(lower_to_kernels(graph, vectorizes=False))
        self.constants = self.inlined.constants

    def body(self, inputs: Sequence[Any], constants: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The arguments are addresses."""
        builder, graph = Builder(), self.inlined.graph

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
