"""Protects a canonical form from what the host's own build would do to it."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import (
    Array,
    Cast,
    Elementwise,
    Graph,
    Node,
    Operation,
    Reduce,
    TensorType,
    WindowMaximum,
    identity,
    is_constant,
    producer,
)

_PRODUCTS = Elementwise("multiply"), Elementwise("divide")
_SUMS = Elementwise("add"), Elementwise("subtract")
_EQUALITIES = Elementwise("equal"), Elementwise("not_equal")
_LARGEST_REPEATED_EXPRESSION = 24  # operators


@dataclass(frozen=True)
class Stored(Operation):
    """The same value, which the host must not fuse into its readers."""

    def infer(self, operand: TensorType) -> TensorType:
        return operand


def safeguarded(graph: Graph) -> Graph:
    return _with_short_expressions(_with_strict_floats(nan_safe(graph)))


def nan_safe(graph: Graph) -> Graph:
    """The same graph, in forms that survive the host's assumption that no float is NaN or infinite."""

    def respell(node: Node, operands: list[Array]) -> Array:
        operation = node.operation
        if operation == Elementwise("logical_not"):  # the host turns "not less" into "greater or equal"
            return operation(_stored_once(operands[0]))
        if not operands or operands[0].dtype.kind != "f":
            return None
        if function := _extreme_function(operation):  # the host's reductions do not skip NaN
            dtype = operands[0].dtype
            return operation(Elementwise(function)(operands[0], np.array(identity(function, dtype.name), dtype)))
        if operation in _EQUALITIES or (operation == Elementwise("subtract") and operands[0] is operands[1]):
            left, right = operands[0], -_stored_once(-operands[1])  # the host folds x == x and x - x
            if operation == Elementwise("not_equal"):  # and its x != y is false for NaN
                return np.logical_not(_stored_once(np.equal(left, right)))
            return operation(left, right)
        if operation in _PRODUCTS and any(map(_absorbs, operands)):  # it folds x * 0, but only for a scalar 0
            vectors = [operand.reshape(1) if _absorbs(operand) else operand for operand in operands]
            return operation(*vectors).reshape(node.results[0].shape)
        return None

    return graph.rewrite(respell)


def without_nan_guard(operation: Reduce | WindowMaximum, operand: Array) -> Array:
    """A reduction of what `nan_safe` has guarded. Our own reductions skip NaN for free, so they drop the guard."""
    function = _extreme_function(operation)
    if function and operand.dtype.kind == "f" and producer(operand) == Elementwise(function):
        value, bound = operand.node.operands
        if is_constant(bound) and not bound.ndim and bound == identity(function, bound.dtype.name):
            return operation(value)
    return operation(operand)


def _extreme_function(operation: Operation) -> str | None:
    """The function by which an operation reduces, if that is the minimum or the maximum."""
    if isinstance(operation, Reduce) and operation.function in ("minimum", "maximum"):
        return operation.function
    return "maximum" if isinstance(operation, WindowMaximum) else None


def _absorbs(factor: Array) -> bool:
    """Whether a factor or divisor is a scalar constant that makes every finite number 0."""
    return is_constant(factor) and not factor.ndim and bool(factor == 0 or np.isinf(factor))


def _with_strict_floats(graph: Graph) -> Graph:
    """Keep the host from merging or reordering float32 steps, by taking each through float64 and back.

    For +, -, * and /, rounding to float64 and then to float32 gives exactly the float32 result. That still holds when
    Relay turns a division into a product with a float64 reciprocal. LLVM, however, narrows these steps to float32
    again, and would then fuse a product and a sum into an FMA. A maximum with the lowest float32 keeps the two apart.
    """
    products: set[int] = set()  # the `id` of each tensor whose elements come straight from a product

    def widen(node: Node, operands: list[Array]) -> Array:
        result = node.results[0]
        if result.dtype != "float32":
            return None
        if node.operation not in _PRODUCTS + _SUMS:
            only_moves_data = not isinstance(node.operation, Elementwise | Cast)
            if only_moves_data and id(node.operands[0]) in products:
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
    """Store the graph's outputs, and each long expression that has several readers.

    Relay inlines fused operators into one expression, with a copy of a value for each of its readers. Simplifying that
    expression can take minutes.
    """
    readers = graph.consumers()
    sizes: dict[int, int] = {}  # by a tensor's `id`, the number of operators in its inlined expression

    def store(node: Node, operands: list[Array]) -> Array:
        result = node.results[0]
        size = 1 + sum(sizes.get(id(operand), 0) for operand in node.operands)
        if size > _LARGEST_REPEATED_EXPRESSION and len(readers[id(result)]) > 1:
            return Stored()(node.operation(*operands))
        sizes[id(result)] = size
        return None

    outputs = graph.rewrite(store).outputs
    return Graph(graph.inputs, tuple(map(_stored_once, outputs)))


def _stored_once(value: Array) -> Array:
    return value if is_constant(value) or producer(value) == Stored() else Stored()(value)
