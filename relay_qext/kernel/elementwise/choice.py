"""Chooses the kernel for an elementwise operator on two 8-bit tensors."""

from dataclasses import replace

from relay_qext.graph import Array, TensorType
from relay_qext.kernel.elementwise.addition import sum_formula
from relay_qext.kernel.elementwise.broadcasting import Broadcasting, row_length, with_longer_rows
from relay_qext.kernel.elementwise.multiplication import Product, Rectifier
from relay_qext.kernel.elementwise.pairwise import Pairwise, as_blocks
from relay_qext.kernel.elementwise.squared_difference import Square
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.isa import InstructionSet
from relay_qext.kernel.machine import Machine
from relay_qext.op.activation import Prelu
from relay_qext.op.binary import Additive, Mul, SquaredDifference
from relay_qext.quant.fixed_point import look_up


def combine(machine: Machine, layer: Additive | Mul | Prelu, left: Array, right: Array) -> Array:
    """None if no kernel takes the layer."""
    if isinstance(layer, Mul) and left.size < right.size:  # a product does more of its work on the right operand
        swapped = replace(layer, lhs=layer.rhs, rhs=layer.lhs)
        return combine(machine, swapped, right, left)
    shape = layer.result_type(TensorType.of(left), TensorType.of(right)).shape
    blocks, width = as_blocks(left.shape, right.shape), machine.instructions.narrowed_vectors * machine.lanes
    if blocks and 1 < blocks[0][2] < width and blocks[0][1] > 1:
        (_, rows, length), has_rows = blocks
        if has_rows[0]:
            left, right = with_longer_rows(machine, left, right, rows, length)
        else:
            right, left = with_longer_rows(machine, right, left, rows, length)
        blocks = as_blocks(left.shape, right.shape)
    dtype, result = left.dtype.name, layer.result_type(TensorType.of(left), TensorType.of(right))
    is_broadcast = min(left.size, right.size) < result.size
    by_rows = is_broadcast and row_length(result.shape, left.shape, right.shape) >= machine.lanes
    if not by_rows and (not blocks or blocks[0][2] == 1):  # rows of one element cannot fill a vector
        return None
    if (formula := _formula(machine.instructions, layer, dtype)) is None:
        return None
    if blocks and not by_rows:
        return Pairwise(machine, formula, result, *blocks)(left, right).reshape(shape)
    return Broadcasting(machine, formula, result, left.shape, right.shape)(left, right).reshape(shape)


def _formula(instructions: InstructionSet, layer: Additive | Mul | Prelu, dtype: str) -> Formula | None:
    if isinstance(layer, Additive):
        return sum_formula(instructions, layer, dtype)
    if isinstance(layer, Mul):
        return Product.prove(instructions, layer, dtype)
    return Rectifier.prove(instructions, layer, dtype)


def square_difference(machine: Machine, layer: SquaredDifference, data: Array, centres: Array) -> Array:
    """None unless the centres are broadcast."""
    result = layer.result_type(TensorType.of(data), TensorType.of(centres))
    if centres.size == result.size or row_length(result.shape, data.shape, centres.shape) < machine.lanes:
        return None
    if not (formula := Square.prove(machine.instructions, layer, data.dtype.name)):
        return None
    return Broadcasting(machine, formula, result, data.shape, centres.shape)(data, look_up(formula.centres, centres))
