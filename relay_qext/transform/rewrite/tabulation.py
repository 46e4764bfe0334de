"""Finds the tensors that are a function of one 8-bit tensor alone, and computes each by one table.

That covers table activations, requantization, arithmetic with a scalar, and chains such as x * sigmoid(x).
"""

from dataclasses import dataclass

import numpy as np

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.codegen.lowering import expand
from relay_qext.graph import Array, Graph, Node, Tensor, as_tuple, is_constant
from relay_qext.graph.registered import RegisteredOperation
from relay_qext.kernel.elementwise.lookup import Lookup
from relay_qext.kernel.machine import Machine
from relay_qext.op.arguments import EIGHT_BIT
from relay_qext.op.binary import Binary
from relay_qext.quant.fixed_point import look_up
from relay_qext.quant.output_stage import OutputStage

_FEWEST_ELEMENTS = 8


@dataclass(frozen=True, eq=False)
class ByteFunction:
    """A tensor whose every element is one function of the same element of an 8-bit tensor."""

    source: Array
    values: Array  # for each raw byte of the source


def tabulate(source: Graph, backend: Backend) -> Graph:
    """Follows chains of elementwise nodes, operators and primitives alike, and evaluates each on all 256 bytes."""
    functions: dict[int, ByteFunction] = {}

    def function_of(old: Array, new: Array) -> ByteFunction | None:
        if id(old) in functions:
            return functions[id(old)]
        return ByteFunction(new, _bytes(new)) if new.dtype in EIGHT_BIT else None

    def rule(node: Node, operands: list[Array]) -> Array:
        result = node.results[0]
        if len(node.results) > 1 or result.size < _FEWEST_ELEMENTS:
            return None
        known = {i: function_of(node.operands[i], new) for i, new in enumerate(operands) if not is_constant(new)}
        sources = [function.source for function in known.values() if function]
        if len(sources) < len(known) or len(set(map(id, sources))) != 1 or sources[0].size != result.size:
            return None
        form = _elementwise_form(node)
        if form is None:
            return None
        (values,) = form.apply([function.values for function in known.values() if function], _on_every_byte)
        if not is_constant(values) or values.shape != (256,):
            return None
        functions[id(result)] = ByteFunction(sources[0], values)
        if values.dtype not in EIGHT_BIT:
            return None
        return _by_table(sources[0], values, backend.machine).reshape(result.shape)

    return source.rewrite(rule)


def _elementwise_form(node: Node) -> Graph | None:
    """The node in primitives, as a function of its tensors, if it does the same to every element."""
    if not isinstance(node.operation, RegisteredOperation | graph.Take | graph.Elementwise | graph.Cast):
        return None
    fresh = [operand if is_constant(operand) else Tensor(operand.type) for operand in node.operands]
    if not isinstance(node.operation, graph.Take):
        if isinstance(node.operation, Binary) and not (
            node.operation.lhs.per_channel or node.operation.rhs.per_channel
        ):
            fresh = list(map(_as_scalar, fresh))
        if any(x.size > 1 for x in fresh if is_constant(x)):
            return None
    form = expand(Graph(tuple(x for x in fresh if not is_constant(x)), as_tuple(node.operation(*fresh))))
    return form if all(map(_is_elementwise, form.nodes())) else None


def _as_scalar(operand: Array) -> Array:
    """One element of a constant whose elements are all equal, such as a mask that hides nothing."""
    is_uniform = is_constant(operand) and (operand == operand.flat[0]).all()
    return operand[(slice(1),) * operand.ndim] if is_uniform and operand.size > 1 else operand


def _is_elementwise(node: Node) -> bool:
    if isinstance(node.operation, graph.Take):
        return is_constant(node.operands[0]) and node.operands[0].ndim == 1
    return isinstance(node.operation, graph.Elementwise | graph.Cast) and _has_scalar_constants(node)


def _has_scalar_constants(node: Node) -> bool:
    return all(operand.size == 1 for operand in node.operands if is_constant(operand))


def _on_every_byte(node: Node, operands: list[Array]) -> Array:
    """Evaluate a node on vectors of 256 values. A scalar constant drops its axes, which would broadcast with those."""
    if isinstance(node.operation, graph.Take):
        return None
    return node.operation(*(operand.reshape(()) if operand.size == 1 else operand for operand in operands))


def _by_table(source: Array, values: Array, machine: Machine) -> Array:
    """The cheapest way to apply a table: as an offset, as a clamp, or else by looking it up."""
    if values.dtype == source.dtype and (values == _bytes(source)).all():
        return source
    ordered = np.roll(values, 128) if source.dtype == "int8" else values
    if (np.diff(ordered.astype(np.int32)) == 1).all():  # only an offset
        return look_up(ordered, source)
    if values.dtype == source.dtype and (values == np.clip(_bytes(source), values.min(), values.max())).all():
        return OutputStage(source.dtype.name, 0, int(values.min()), int(values.max())).clamp(source)
    return Lookup(machine, source.size)(source, values)


def _bytes(tensor: Array) -> Array:
    return np.arange(256).astype(tensor.dtype)
