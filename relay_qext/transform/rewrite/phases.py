"""Spares a microcontroller the zeros with which a transposed convolution's phases are filled to one size."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, is_constant
from relay_qext.op.transposed import Conv2DTranspose

_FEWEST_WEIGHTS = 4096  # with fewer, the code of further convolutions outweighs the zeros


def split_phases(source: Graph, backend: Backend) -> Graph:
    """Give each phase of a large transposed convolution its own window."""

    def rule(node: Node, operands: list[Array]) -> Array:
        layer = node.operation
        if isinstance(layer, Conv2DTranspose) and is_constant(operands[1]) and operands[1].size >= _FEWEST_WEIGHTS:
            return layer.canonicalize(operands[0], operands[1], operands[2], splits_phases=True)
        return None

    return source.rewrite(rule)
