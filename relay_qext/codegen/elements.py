"""The code for one element of a tensor. Operands that are not in memory are computed on the spot."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, singledispatchmethod

from relay_qext import graph
from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.float_functions import INLINE_FUNCTIONS
from relay_qext.codegen.index import Index, flatten
from relay_qext.codegen.value import Value, size_of
from relay_qext.codegen.views import Movement, Position, broadcast_position, source_position
from relay_qext.codegen.walk import post_order
from relay_qext.graph import Array, Node, Operation, Tensor

# One term of a reduction, given the position in the result and the step of the reduction.
Term = Callable[["Elements", Position, Position], Value]


def _divide_safely(node: str) -> Callable[[Value, Value], Value]:
    """Floor division or its remainder, with NumPy's results where x86 would trap: for x // 0 and INT_MIN // -1."""

    def divide(dividend: Value, divisor: Value) -> Value:
        if divisor.dtype.startswith("float"):
            quotient = dividend.combine("Div", divisor).call("floor")
            return quotient if node == "FloorDiv" else dividend - quotient * divisor
        if divisor.is_positive_constant:
            return dividend.combine(node, divisor)
        negates = divisor.equals(-1) & (divisor < 0)  # the largest unsigned integer also equals -1
        safe_divisor = (divisor.equals(0) | negates).select(divisor.like(1), divisor)
        result = dividend.combine(node, safe_divisor)
        if node == "FloorMod":
            return result
        return divisor.equals(0).select(divisor.like(0), negates.select(-result, result))

    return divide


SCALAR_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda left, right: left.combine("Div", right),
    "floor_divide": _divide_safely("FloorDiv"),
    "remainder": _divide_safely("FloorMod"),
    "power": lambda base, exponent: base.call("power", exponent),
    "minimum": Value.minimum,
    "maximum": Value.maximum,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "equal": Value.equals,
    "not_equal": lambda left, right: ~left.equals(right),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "negative": operator.neg,
    "absolute": lambda value: value.call("abs"),
    "where": Value.select,
    **{
        name: operator.methodcaller("call", name)
        for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tanh")
    },
}


def apply_function(builder: Builder, operation: graph.Elementwise, values: Sequence[Value]) -> Value:
    """On scalars or on vectors."""
    if operation.function in INLINE_FUNCTIONS and values[0].dtype == "float32":
        return INLINE_FUNCTIONS[operation.function](builder, *values)
    return SCALAR_FUNCTIONS[operation.function](*values)


def accumulate(function: str, total: Value, term: Value) -> Value:
    """One step of a reduction. A minimum or maximum gives its second operand if either is NaN, so that is the total."""
    skips_nan = function in ("minimum", "maximum") and total.dtype.startswith("float")
    return SCALAR_FUNCTIONS[function](term, total) if skips_nan else SCALAR_FUNCTIONS[function](total, term)


@dataclass(frozen=True)
class Reduction:
    """A reduction: `function` over `term(position, step)` for every step of `steps`."""

    function: str
    steps: tuple[int, ...]
    term: Term
    reads_rows: bool  # whether the last step walks along the operands' last axis
    in_order: bool = False  # whether the terms must be added one by one, in order, to round as the runtime does


def reduction_of(node: Node) -> Reduction | None:
    """The reduction that a node computes, or None."""
    operation, operands = node.operation, node.operands
    source = operands[0] if operands else None
    if isinstance(operation, graph.Reduce):
        axes = operation.axes

        def element(elements: Elements, position: Position, step: Position) -> Value:
            reduced = dict(zip(axes, step, strict=True))
            return elements.at(source, tuple(reduced.get(axis, index) for axis, index in enumerate(position)))

        steps = tuple(operands[0].shape[axis] for axis in axes)
        reads_rows = all(size == 1 for size in operands[0].shape[axes[-1] + 1 :])
        return Reduction(operation.function, steps, element, reads_rows, isinstance(operation, graph.OrderedSum))
    if isinstance(operation, graph.MatrixProduct):

        def product(elements: Elements, position: Position, step: Position) -> Value:
            *batch, row, column = position
            return elements.at(source, (*batch, row, *step)) * elements.at(operands[1], (*batch, column, *step))

        return _sum_of_products(operands[0].shape[-1:], product, reads_rows=True, in_order=operation.in_order)
    if isinstance(operation, graph.Convolution | graph.WindowMaximum):
        return _window_reduction(operation, operands)
    return None


def _window_reduction(operation: graph.Convolution | graph.WindowMaximum, operands: Sequence[Array]) -> Reduction:
    def tap(elements: Elements, position: Position, step: Position, channel: Index) -> Value:
        row = position[1] * operation.strides[0] + step[0] * operation.dilation[0]
        column = position[2] * operation.strides[1] + step[1] * operation.dilation[1]
        return elements.at(operands[0], (position[0], row, column, channel))

    def pooled(elements: Elements, position: Position, step: Position) -> Value:
        return tap(elements, position, step, channel=position[3])

    if isinstance(operation, graph.WindowMaximum):
        return Reduction("maximum", operation.size, pooled, reads_rows=False)
    filters, *window, depth = operands[1].shape
    filters_per_group = filters // (operands[0].shape[3] // depth)

    def product(elements: Elements, position: Position, step: Position) -> Value:
        channel = position[3] // filters_per_group * depth + step[2]
        return tap(elements, position, step, channel) * elements.at(operands[1], (position[3], *step))

    return _sum_of_products((*window, depth), product, reads_rows=depth > 1, in_order=operation.in_order)


def _sum_of_products(steps: tuple[int, ...], product: Term, reads_rows: bool, in_order: bool) -> Reduction:
    def rounded_product(elements: "Elements", position: Position, step: Position) -> Value:
        return rounded(product(elements, position, step))

    return Reduction("add", steps, rounded_product if in_order else product, reads_rows, in_order)


def rounded(product: Value) -> Value:
    """A term of a long sum of products, rounded before the sum reads it.

    LLVM fuses a product and the sum that reads it into an FMA, which skips the product's rounding. Here it fuses the
    product with a sum of 0 instead, which rounds as the product alone would.
    """
    return product + 0


def unfused(operation: graph.Elementwise, operands: Sequence[Array], values: list[Value]) -> list[Value]:
    """The operands' values, such that a float product among them is rounded before a sum reads it."""
    if operation.function not in ("add", "subtract") or operands[0].dtype.kind != "f":
        return values
    pairs = zip(values, operands, strict=True)
    return [_unfusable(value) if _is_product(operand) else value for value, operand in pairs]


def _unfusable(product: Value) -> Value:
    """The same product, by way of its bits, so that no compiler can fuse it into a sum.

    `rounded` would not do: LLVM drops a sum with 0 where the sign of a zero cannot matter, as before adding a
    constant. These two bounds only turn one NaN into another, and whatever it knows of the sign, LLVM must keep one.
    """
    bits = 8 * size_of(product.dtype)
    signed = product.view(f"int{bits}").minimum(2 ** (bits - 1) - 2)
    return signed.view(f"uint{bits}").minimum(2**bits - 2).view(product.dtype)


def _is_product(tensor: Array) -> bool:
    while isinstance(graph.producer(tensor), graph.Reshape | graph.Transpose | graph.Slice | graph.Broadcast):
        tensor = tensor.node.operands[0]
    return graph.producer(tensor) in (graph.Elementwise("multiply"), graph.Elementwise("divide"))


def is_pointwise(node: Node, index: int) -> bool:
    """Whether each element of the result reads this operand at its own position, and nowhere else."""
    operation = node.operation
    is_aligned = isinstance(operation, graph.Elementwise | graph.Cast) or (
        isinstance(operation, graph.Take) and index == 1
    )
    return is_aligned and node.operands[index].shape == node.results[0].shape


class Elements:
    """Emits elements of tensors. `memory` holds, by `id`, those that are stored; the others are recomputed."""

    def __init__(self, builder: Builder, memory: dict[int, Pointer]) -> None:
        self.builder = builder
        self.memory = memory
        self.loads: list[tuple[Array, Index]] = []  # each stored tensor and offset read so far, in any scope
        self._known: dict[tuple[int, Position], Value] = {}

    def lies_at(self, tensor: Array, address: Pointer) -> bool:
        return self.memory.get(id(tensor)) == address

    def scope(self) -> "Elements":
        """For an inner block: it sees the values computed so far, and its own do not leak out."""
        inner = Elements(self.builder, self.memory)
        inner.loads, inner._known = self.loads, dict(self._known)
        return inner

    def at(self, tensor: Array, position: Position) -> Value:
        """One element: loaded if the tensor is stored, and otherwise computed, once in each scope."""
        key = id(tensor), position
        if key not in self._known:
            if id(tensor) in self.memory:
                offset = flatten(position, tensor.shape)
                self.loads.append((tensor, offset))
                value = (self.memory[id(tensor)] + offset).load().astype(tensor.dtype.name)
            elif isinstance(tensor, Tensor) and tensor.node:
                for earlier in post_order(tensor, partial(self._unknown_steps, position=position))[:-1]:
                    self.at(earlier, position)
                value = self.compute(tensor.node, position)
            else:  # a constant that is not stored has the same value everywhere
                value = Value.constant(tensor.flat[0] if tensor.size else 0, tensor.dtype.name)
            self._known[key] = self.builder.bind(value)
        return self._known[key]

    def compute(self, node: Node, position: Position) -> Value:
        reduction = reduction_of(node)
        if reduction is None:
            return self._element(node.operation, node.operands, position)
        dtype = node.results[0].type.dtype
        total = self.builder.variable(Value.constant(graph.identity(reduction.function, dtype), dtype))
        with self.builder.nest(reduction.steps) as step:
            term = self.builder.bind(reduction.term(self.scope(), position, step))
            total.assign(accumulate(reduction.function, total.value, term))
        return total.value

    def _unknown_steps(self, tensor: Array, position: Position) -> list[Array]:
        """The operands that are needed at this same position. Computed first, they keep the recursion shallow."""
        node = getattr(tensor, "node", None)
        operands = enumerate(node.operands) if node else ()
        return [x for index, x in operands if is_pointwise(tensor.node, index) and (id(x), position) not in self._known]

    def _broadcast(self, tensor: Array, position: Position) -> Value:
        return self.at(tensor, broadcast_position(tensor.shape, position))

    @singledispatchmethod
    def _element(self, operation: Operation, operands: Sequence[Array], position: Position) -> Value:
        raise TypeError(f"{operation} has no rule for single elements")

    @_element.register
    def _elementwise(self, operation: graph.Elementwise, operands: Sequence[Array], position: Position) -> Value:
        values = [self._broadcast(operand, position) for operand in operands]
        return apply_function(self.builder, operation, unfused(operation, operands, values))

    @_element.register
    def _compound(self, operation: graph.Compound, operands: Sequence[Array], position: Position) -> Value:
        inner = Elements(self.builder, {})
        for parameter, operand in zip(operation.body.inputs, operands, strict=True):
            inner._known[id(parameter), ()] = self._broadcast(operand, position)
        for node in operation.body.nodes():  # in order, so that nothing recurses
            inner.at(node.results[0], ())
        return inner.at(operation.body.outputs[0], ())

    @_element.register
    def _cast(self, operation: graph.Cast, operands: Sequence[Array], position: Position) -> Value:
        return self.at(operands[0], position).astype(operation.dtype)

    @_element.register
    def _reinterpret(self, operation: graph.Reinterpret, operands: Sequence[Array], position: Position) -> Value:
        return self.at(operands[0], position).view(operation.dtype)

    @_element.register
    def _movement(self, operation: Movement, operands: Sequence[Array], position: Position) -> Value:
        return self.at(operands[0], source_position(operation, operands[0].shape, position))

    @_element.register
    def _pad(self, operation: graph.Pad, operands: Sequence[Array], position: Position) -> Value:
        builder, source = self.builder, operands[0]
        held = "int8" if source.dtype == bool else source.dtype.name
        element = builder.variable(Value.constant(operation.fill, source.dtype.name).astype(held))
        inner = tuple(index - before for index, (before, _) in zip(position, operation.widths, strict=True))
        is_inside = Value.constant(source.size > 0, "bool")
        for index, size in zip(inner, source.shape, strict=True):
            least, greatest = index.bounds()
            if least < 0 or greatest >= size:
                is_inside &= builder.value(index).astype("uint32") < size  # a negative index becomes a huge one
        with builder.when(is_inside):
            element.assign(self.scope().at(source, inner).astype(held))
        return element.value.astype(source.dtype.name)

    @_element.register
    def _take(self, operation: graph.Take, operands: Sequence[Array], position: Position) -> Value:
        source, indices = operands
        axis = operation.axis
        chosen = self.at(indices, position[axis : axis + indices.ndim])
        chosen = chosen if chosen.dtype == "int64" else chosen.astype("int32")
        index = self.builder.index(chosen.clamp(0, source.shape[axis] - 1), source.shape[axis])
        return self.at(source, (*position[:axis], index, *position[axis + indices.ndim :]))
