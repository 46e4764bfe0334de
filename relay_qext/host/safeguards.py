"""Protects a canonical form from what the host's own build would do to it."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, Cast, Elementwise, Graph, Node, Operation, TensorType, is_constant, producer

_PRODUCTS = Elementwise("multiply"), Elementwise("divide")
_SUMS = Elementwise("add"), Elementwise("subtract")
_LARGEST_REPEATED_EXPRESSION = 24


@dataclass(frozen=True)
class Stored(Operation):
    """The same value, which the host must not fuse into its readers."""

    def infer(self, operand: TensorType) -> TensorType:
        return operand


def safeguarded(graph: Graph) -> Graph:
    return _with_short_expressions(_with_strict_floats(graph))


def _with_strict_floats(graph: Graph) -> Graph:
    """Keep the host from merging or reordering float32 steps, by taking each through float64 and back.

    For +, -, * and /, rounding twice in this way gives the float32 result exactly, and so does dividing by way of a
    float64 reciprocal, as Relay will. LLVM narrows such steps again and then fuses a product into the sum that reads
    it, so a comparison goes between the two.
    """
    products: set[int] = set()

    def widen(node: Node, operands: list[Array]) -> Array:
        result = node.results[0]
        if result.dtype != "float32":
            return None
        if node.operation not in _PRODUCTS + _SUMS:
            if not isinstance(node.operation, Elementwise | Cast) and id(node.operands[0]) in products:
                products.add(id(result))
            return None
        if node.operation in _PRODUCTS:
            products.add(id(result))
        else:
            lowest = np.finfo(np.float32).min
            pairs = zip(node.operands, operands, strict=True)
            operands = [np.maximum(lowest, new) if id(old) in products else new for old, new in pairs]
        return node.operation(*(operand.astype("float64") for operand in operands)).astype("float32")

    return graph.rewrite(widen)


def _with_short_expressions(graph: Graph) -> Graph:
    """Relay inlines fused operators into one expression, with a copy of a value for each use, and then takes minutes
    to simplify it. So long expressions with several uses are stored, and so is each operator's result.
    """
    readers, sizes = graph.consumers(), dict[int, int]()

    def store(node: Node, operands: list[Array]) -> Array:
        result = node.results[0]
        size = 1 + sum(sizes.get(id(operand), 0) for operand in node.operands)
        if size > _LARGEST_REPEATED_EXPRESSION and len(readers[id(result)]) > 1:
            return Stored()(node.operation(*operands))
        sizes[id(result)] = size
        return None

    outputs = graph.rewrite(store).outputs
    return Graph(graph.inputs, tuple(x if is_constant(x) or producer(x) == Stored() else Stored()(x) for x in outputs))
