"""Spares the zeros with which a transposed convolution's phases are filled to one size."""

from relay_qext.backend import Backend, Capability
from relay_qext.graph import Array, Graph, Node, is_constant
from relay_qext.op.transposed import Conv2DTranspose

_FEWEST_WEIGHTS = 4096  # with fewer, the code of further convolutions outweighs the zeros


def split_phases(source: Graph, backend: Backend) -> Graph:
    """Give each phase of a large transposed convolution its own window.

    With a vector unit, few filters need all their phases together to fill a vector.
    """
    if not backend.capabilities & (Capability.SMALL_CORE | Capability.VECTOR_UNIT):
        return source
    fewest_filters = backend.machine.lanes if Capability.VECTOR_UNIT in backend.capabilities else 1

    def rule(node: Node, operands: list[Array]) -> Array:
        layer = node.operation
        if not isinstance(layer, Conv2DTranspose) or not is_constant(operands[1]) or operands[1].size < _FEWEST_WEIGHTS:
            return None
        if operands[1].shape[layer.kernel_layout.index("O")] < fewest_filters:
            return None
        return layer.canonicalize(operands[0], operands[1], operands[2], splits_phases=True)

    return source.rewrite(rule)
