"""Gives a microcontroller's loop nests its own instructions."""

from relay_qext.backend import Backend
from relay_qext.codegen.loop_nest import LoopNest
from relay_qext.graph import Array, Graph, Node
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.nests import CoreNest


def tune_nests(source: Graph, backend: Backend) -> Graph:
    core = backend.machine.instructions

    def rule(node: Node, operands: list[Array]) -> Array:
        nest = node.operation
        if isinstance(core, Core) and isinstance(nest, LoopNest) and CoreNest.gains(nest):
            return CoreNest(nest, core).record(*operands)
        return None

    return source.rewrite(rule)
