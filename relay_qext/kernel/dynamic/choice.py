"""Shapes the kernel for a dense layer with packed weights. Each function gives None if the kernel does not take it."""

import numpy as np

from relay_qext.graph import Array, OrderedSum, is_constant
from relay_qext.kernel.dynamic.multipliers import choose_multiplier
from relay_qext.kernel.dynamic.packing import Panels
from relay_qext.kernel.dynamic.product import PackedDense
from relay_qext.kernel.dynamic.scaling import Scaling
from relay_qext.kernel.dynamic.staging import DigitStaging, Staging, digits_suffice
from relay_qext.kernel.machine import Machine
from relay_qext.quant.dynamic import QuantizedRows
from relay_qext.quant.packed_matrix import Matrix, pieces
from relay_qext.quant.packing import fewest_bits

_FEW_ROWS = 4
_SHORTEST_BLOCK = 16  # a shorter one could be padded to several times its size


def multiply_quantized(machine: Machine, rows: QuantizedRows, weights: Array, scales: Array) -> Array:
    """`scales` has one entry or one for each unit, or else it is [units, blocks]."""
    per_row = [rows.scales]
    if not is_constant(rows.zero_points) or rows.zero_points.any():
        per_row.append(rows.zero_points)
    per_row = [np.broadcast_to(operand, (*rows.values.shape[:-1], 1)) for operand in per_row]
    return _multiply("dynamic-range", machine, rows.values, weights, scales, *per_row)


def multiply_floats(machine: Machine, data: Array, weights: Array, scales: Array) -> Array:
    """`scales` is [units, blocks]."""
    return _multiply("weight-only", machine, data, weights, scales[:, 0] if scales.shape[1] == 1 else scales)


def gather_rows(machine: Machine, rows: Array, weights: Array, scales: Array) -> Array:
    """Rows of weights with [units, blocks] scales, read from where a dense layer with int8 rows keeps them."""
    blocks = scales.shape[1]
    if not (is_constant(weights) and is_constant(scales)) or weights.shape[1] < _SHORTEST_BLOCK * blocks:
        return None
    multiplier = choose_multiplier(machine.instructions, "int8", fewest_bits(weights))
    return Panels(multiplier, weights, np.ascontiguousarray(scales) if blocks > 1 else None).rows(rows)


def _multiply(kind: str, machine: Machine, data: Array, weights: Array, scales: Array, *per_row: Array) -> Array:
    if not (is_constant(weights) and is_constant(scales) and data.size) or weights.ndim != 2:
        return None
    (units, depth), has_blocks = weights.shape, scales.ndim == 2
    rows, bits, instructions = data.size // depth, fewest_bits(weights), machine.instructions
    if has_blocks and depth < _SHORTEST_BLOCK * scales.shape[1]:
        return None
    if instructions.matrix_dot and (bits, data.dtype) == (8, "int8") and rows > _FEW_ROWS and not has_blocks:
        return None  # the convolution's kernel has the faster instruction
    scales = np.ascontiguousarray(scales)
    scaling = Scaling.of(instructions, _weight_sums(weights, scales), None if has_blocks else scales)
    in_digits = data.dtype == "float32" and instructions.byte_dot and digits_suffice(weights, scales.reshape(units, -1))
    multiplier = choose_multiplier(instructions, "int8" if in_digits else data.dtype.name, bits)
    panels = Panels(multiplier, weights, scales if has_blocks else None)
    staging = DigitStaging(machine, panels) if in_digits else Staging(machine, panels)
    name = f"{kind} dense, {'blockwise ' * has_blocks}int{bits}{' by digits' if in_digits else ''}"
    kernel = PackedDense(name, machine, rows, staging, scaling, len(per_row))
    if kernel.stack_bytes > machine.stack_bytes:
        return None
    return kernel.apply(data, *per_row).reshape(*data.shape[:-1], units)


def _weight_sums(weights: Matrix, scales: Array) -> Array:
    """One for each unit. With blocks it is a float, to which each block adds its sum times its scale."""

    def of_units(units: slice) -> Array:
        if scales.ndim != 2:
            return np.sum(weights[units], -1, np.int32)
        block_sums = np.sum(weights[units].reshape(*scales[units].shape, -1), -1, np.int32)
        return OrderedSum.of_rows(block_sums.astype(np.float32) * scales[units])[:, 0]

    return np.concatenate(list(map(of_units, pieces(len(weights), weights.size))))
