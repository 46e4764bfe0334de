"""Gives inner 8-bit tensors the signedness that the dot instruction takes, so that no kernel converts its data.

Adding 128 to an int8 tensor and to its zero point leaves every real value, and so every result, as it was.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from relay_qext.backend import Backend
from relay_qext.graph import Array, Concatenate, Graph, Node, Pad, Reshape, Slice, Take, Transpose, is_constant
from relay_qext.kernel.elementwise.lookup import Lookup
from relay_qext.kernel.isa import conversion_offset
from relay_qext.op.arguments import EIGHT_BIT
from relay_qext.op.binary import Additive, Mul, SquaredDifference
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense
from relay_qext.op.pooling import MaxPool2D
from relay_qext.op.reduction import Summing
from relay_qext.quant.parameters import Quantization

_MOVES = Reshape | Transpose | Slice | Concatenate | Pad
_BINARY = Additive | Mul | SquaredDifference
_CLAMPING = Conv2D | Dense | _BINARY | MaxPool2D


def choose_signedness(source: Graph, backend: Backend) -> Graph:
    if backend.machine.instructions.byte_dot is None:
        return source
    dtype = backend.machine.instructions.byte_dot.data_dtype
    kept, offset = _fixed_tensors(source), conversion_offset(_other_signedness(dtype), dtype)

    def changes(value: Array) -> bool:
        return value.dtype in EIGHT_BIT and value.dtype != dtype and id(value) not in kept

    moved = partial(_moved, offset=offset)

    def rule(node: Node, operands: list[Array]) -> Array:
        layer, result = node.operation, node.results[0]
        if isinstance(layer, Conv2D | Dense) and (changes(node.operands[0]) or changes(result)):
            source = moved(layer.input) if changes(node.operands[0]) else layer.input
            if changes(result) and layer.output:
                return replace(layer, input=source, output=moved(layer.output), out_dtype=dtype)(*operands)
            return replace(layer, input=source, out_dtype=result.dtype.name)(*operands)
        if isinstance(layer, Lookup) and (changes(node.operands[0]) or changes(result)):
            table = np.roll(operands[1], 128) if changes(node.operands[0]) else operands[1]
            return layer(operands[0], _flipped(table) if changes(result) else table)
        if not changes(result):
            return None
        if isinstance(layer, Take):
            return layer(*operands)
        operands = [_flipped(x) if is_constant(x) else x for x in operands]
        if isinstance(layer, _BINARY):
            return replace(layer, lhs=moved(layer.lhs), rhs=moved(layer.rhs), output=moved(layer.output))(*operands)
        if isinstance(layer, MaxPool2D | Summing):
            return replace(layer, input=moved(layer.input), output=moved(layer.output))(*operands)
        return (replace(layer, fill=layer.fill + offset) if isinstance(layer, Pad) else layer)(*operands)

    return source.rewrite(rule)


def _bounds_follow(node: Node) -> bool:
    """Whether an activation's bounds move with the zero point. Those rounded after it is added may not."""
    layer, dtype = node.operation, node.results[0].dtype.name if node.results else ""
    if not isinstance(layer, _CLAMPING) or layer.output is None or dtype not in EIGHT_BIT:
        return True
    other = _other_signedness(dtype)
    offset = conversion_offset(dtype, other)
    moved = replace(layer, output=_moved(layer.output, offset))
    if isinstance(moved, Conv2D | Dense):
        moved = replace(moved, out_dtype=other)
    before, after = layer.stage_for(dtype), moved.stage_for(other)
    return (after.low, after.high) == (before.low + offset, before.high + offset)


def _sums_centred(node: Node) -> bool:
    """The other roundings of a mean or a sum treat the zero point by itself."""
    return isinstance(node.operation, Summing) and node.operation.rounding is None


def _is_selection(node: Node) -> bool:
    """Whether it gathers from a tensor at fixed positions."""
    return isinstance(node.operation, Take) and is_constant(node.operands[1])


def _flipped(values: Array) -> Array:
    return (values.view(np.uint8) ^ np.uint8(128)).view(_other_signedness(values.dtype.name))


def _moved(quantization: Quantization, offset: int) -> Quantization:
    return replace(quantization, zero_points=tuple(point + offset for point in quantization.zero_points))


def _other_signedness(dtype: str) -> str:
    return "int8" if dtype == "uint8" else "uint8"


def _fixed_tensors(source: Graph) -> set[int]:
    """The `id` of each tensor that must keep its type.

    Those are the graph's inputs and outputs, and the tensors of any operator that cannot absorb the change. Some
    operators need one type for all their tensors, so if one of those is fixed, the others are too.
    """
    fixed = [*source.inputs, *source.outputs]
    alike: dict[int, list[list[Array]]] = {}
    for node in source.nodes():
        tensors = [value for value in (*node.operands, *node.results) if not is_constant(value)]
        if not _bounds_follow(node):
            fixed += tensors
        elif isinstance(node.operation, Conv2D | Dense):
            fixed += node.operands[1:] if not is_constant(node.operands[0]) else node.operands
        elif isinstance(node.operation, _MOVES | _BINARY | MaxPool2D) or _sums_centred(node) or _is_selection(node):
            for tensor in tensors:
                alike.setdefault(id(tensor), []).append(tensors)
        elif not isinstance(node.operation, Lookup):
            fixed += tensors
    found = set()
    while fixed:
        found.add(id(tensor := fixed.pop()))
        fixed += [other for group in alike.pop(id(tensor), []) for other in group]
    return found
