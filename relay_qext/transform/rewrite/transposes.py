"""Gives the transposes that move the last axis a kernel of their own."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Transpose
from relay_qext.kernel.movement.transposition import TILE_SIDE, Transposition

_FEWEST_ELEMENTS = 4096  # a smaller tensor is read in place, a stride apart


def transpose_in_tiles(source: Graph, backend: Backend) -> Graph:
    def rule(node: Node, operands: list[Array]) -> Array:
        if not isinstance(node.operation, Transpose) or operands[0].size < _FEWEST_ELEMENTS:
            return None
        data = operands[0]
        long_axes = [axis for axis in node.operation.axes if data.shape[axis] > 1]
        read_along, written_along = max(long_axes), long_axes[-1]
        if read_along == written_along or min(data.shape[read_along], data.shape[written_along]) < TILE_SIDE:
            return None
        if data.dtype == bool or data.dtype == "float16":
            return None
        return Transposition(backend.machine, data.shape, node.operation.axes, read_along, written_along)(data)

    return source.rewrite(rule)
