"""Moves the cheap operators that follow a convolution or dense kernel into its epilogue.

Those are tables, clamps, biases, float activations, residual additions and max pools. A batched product also writes
through a transpose that follows it.
"""

from collections.abc import Sequence

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.codegen import Builder, Value, join
from relay_qext.graph import Array, Graph, Node, is_constant, originating, producer
from relay_qext.kernel.convolution.batched import BatchedProduct
from relay_qext.kernel.elementwise.lookup import Lookup
from relay_qext.kernel.elementwise.pairwise import Pairwise
from relay_qext.kernel.finishing import Clamp, FusedStep, FusibleKernel, Residual
from relay_qext.kernel.floating.activation import Activation
from relay_qext.kernel.reduction.pooling import MaxPool
from relay_qext.quant.fixed_point import limits
from relay_qext.transform.rewrite.activations import find_activations


def fuse(source: Graph, backend: Backend) -> Graph:
    """A kernel absorbs an operator only if nothing else reads the kernel's result, which is then never stored."""
    readers = source.consumers()
    activations = find_activations(source, readers)
    replayed: dict[int, Array] = {}

    def has_one_reader(value: Array) -> bool:
        is_view = isinstance(producer(value), graph.Reshape)
        return len(readers[id(value)]) == 1 and (not is_view or has_one_reader(value.node.operands[0]))

    def activated(function: Graph) -> Array:
        root = function.inputs[0]
        is_shared = (
            root.node and isinstance(producer(root), graph.Reshape) and not has_one_reader(root.node.operands[0])
        )
        return None if is_shared else _activated(function, _kernel_node(replayed[id(root)]))

    def rule(node: Node, operands: list[Array]) -> Array:
        replayed.update(zip(map(id, node.operands), operands, strict=True))
        producers = [
            _kernel_node(new) if has_one_reader(old) else None for old, new in zip(node.operands, operands, strict=True)
        ]
        if isinstance(node.operation, graph.Transpose):
            return _transposed_in_place(node.operation, operands[0], producers[0])
        if isinstance(node.operation, MaxPool):
            return _pooled(node.operation, producers[0])
        # Prefer the kernel that runs last: by then the operator's other operand has been computed.
        candidates = sorted(filter(None, producers), key=lambda candidate: -candidate.results[0].serial)
        for candidate in candidates:
            if (fused := _fused(node, operands, candidate, producers.index(candidate))) is not None:
                return fused
        return activated(activations[node]) if node in activations else None

    return source.rewrite(rule)


def _kernel_node(value: Array) -> Node | None:
    """The node that computes the value, if its kernel has an epilogue."""
    value = value.node.operands[0] if isinstance(producer(value), graph.Reshape) else value
    return value.node if isinstance(producer(value), FusibleKernel) else None


def _fused(node: Node, operands: list[Array], candidate: Node, position: int) -> Array:
    """The node's result from the candidate's kernel, which computes the operand at `position`, or else None."""
    kernel, result = candidate.operation, node.results[0]
    others = operands[:position] + operands[position + 1 :]
    assert isinstance(kernel, FusibleKernel)
    if result.size != operands[position].size:
        return None
    with originating(candidate.origin):
        if node.operation == graph.Elementwise("add") and _is_bias(others[0], operands[position], kernel):
            data, weights, table, *rest = candidate.operands
            if (table := kernel.with_bias(table, others[0].ravel())) is not None:
                return kernel(data, weights, table, *rest).reshape(result.shape)
        if (step := _as_step(node, others, position)) is None:
            return None
        extras = others if step.has_operand else []
        return kernel.followed_by(step, result.dtype.name)(*candidate.operands, *extras).reshape(result.shape)


def _transposed_in_place(transpose: graph.Transpose, data: Array, candidate: Node | None) -> Array:
    if not candidate or not isinstance(candidate.operation, BatchedProduct):
        return None
    kernel = candidate.operation.writing_transposed(data.shape, transpose.axes)
    with originating(candidate.origin):
        return kernel(*candidate.operands) if kernel else None


def _pooled(pool: MaxPool, candidate: Node | None) -> Array:
    clamps = (pool.stage.low, pool.stage.high) != limits(pool.dtype)
    if not candidate or not isinstance(candidate.operation, FusibleKernel) or clamps:
        return None
    kernel = candidate.operation.max_pooled(pool.window)
    with originating(candidate.origin):
        return kernel(*candidate.operands) if kernel else None


def _activated(function: Graph, candidate: Node | None) -> Array:
    """The function of the candidate's result, from its kernel, or else None."""
    kernel, result = candidate and candidate.operation, function.outputs[0]
    if not candidate or not isinstance(kernel, FusibleKernel) or not kernel.sums_floats:
        return None
    step = Activation.of(function, kernel.epilogue.instructions.lanes, kernel.pitch, kernel.filters.dot.in_order)
    if kernel.dtype != "float32" or any(row.size != kernel.pitch for row in step.rows):
        return None
    with originating(candidate.origin):
        extras = [step.table()] if step.has_operand else []
        return kernel.followed_by(step, "float32")(*candidate.operands, *extras).reshape(result.shape)


def _is_bias(other: Array, outputs: Array, kernel: FusibleKernel) -> bool:
    along_channels = is_constant(other) and other.shape[-1:] == (other.size,) == outputs.shape[-1:] == kernel.shape[3:]
    return along_channels and other.dtype == "float32" and not kernel.steps


def _as_step(node: Node, others: list[Array], position: int) -> FusedStep | None:
    operation, result = node.operation, node.results[0]
    if isinstance(operation, Lookup):
        return operation.step
    same_shape = len(others) == 1 and others[0].size == result.size
    if isinstance(operation, Pairwise) and same_shape:
        return Residual(operation.formula, position == 0)
    if not isinstance(operation, graph.Elementwise):
        return None
    if operation.function in ("minimum", "maximum") and is_constant(others[0]) and others[0].size == 1:
        return Clamp(operation.function, others[0].item(), keeps_nan=position == 1 and result.dtype.kind == "f")
    if operation.function == "add" and same_shape and result.dtype == "float32":
        return Residual(_FloatSum(), outputs_are_left=True)
    return None


class _FloatSum:
    name = "add"

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        return join([left + right for left, right in zip(lefts, rights, strict=True)])
