"""Which of a microcontroller's kernels takes which operator. A rule returns None to leave it to its canonical form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np

from relay_qext.graph import (
    Array,
    Cast,
    Convolution,
    Elementwise,
    MatrixProduct,
    Operation,
    Reshape,
    TensorType,
    is_constant,
    producer,
)
from relay_qext.graph.ranges import value_range
from relay_qext.kernel import selection
from relay_qext.kernel.convolution.choice import absorb_padding, as_image, has_constant_weights
from relay_qext.kernel.elementwise.pairwise import Pairwise, as_blocks
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.microcontroller.addition import integer_formula
from relay_qext.kernel.microcontroller.compression import CompressedProduct
from relay_qext.kernel.microcontroller.convolution import TiledProduct
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.depthwise import TiledDepthwise
from relay_qext.kernel.microcontroller.filters import ByteFilters
from relay_qext.kernel.window import Window
from relay_qext.op.arguments import QUANTIZED, centred
from relay_qext.op.binary import Additive
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense
from relay_qext.op.pooling import Pool2D
from relay_qext.op.reduction import Summing
from relay_qext.op.regularity import is_regular
from relay_qext.op.update import UpdateSlice
from relay_qext.quant.fixed_point import limits


@dataclass(frozen=True)
class Microcontroller(Machine):
    instructions: Core

    stack_bytes: int = 1 << 10
    overwrites_operands: bool = True
    parallel_instructions: int = 1 << 62  # there is one core


@singledispatch
def select(operation: Operation, operands: Sequence[Array], machine: Microcontroller) -> Array:
    """The operation's result, computed by tuned kernels."""
    return None


for _shared in Pool2D, Summing, UpdateSlice:
    select.register(_shared, selection.select.dispatch(_shared))


@select.register
def _linear(layer: Conv2D | Dense, operands: Sequence[Array], machine: Microcontroller) -> Array:
    if not has_constant_weights(operands) or not is_regular(layer, operands):
        return None
    image = as_image(layer, operands)
    weights = centred(image.weights, layer.kernel, "int64")
    dtype = image.data.dtype.name
    sums = ByteFilters.of(machine.instructions, dtype, layer.input.zero_point, weights, layer.accumulator_for(dtype))
    if sums is None:
        return None
    finished = sums.finished_by(layer, operands[2])
    result = _convolve(image.kind, image.data, image.window, finished or sums, layer.compressed)
    return image.restore(result if finished else sums.finish_apart(layer, result, operands[2]))


@select.register
def _matrix_product(operation: MatrixProduct, operands: Sequence[Array], machine: Microcontroller) -> Array:
    left, right = operands
    if not has_constant_weights(operands) or right.ndim != 2 or not (narrow := _narrowed(left)):
        return None
    data, zero_point = narrow
    weights = right.astype(np.int64)[:, None, None]
    filters = ByteFilters.of(machine.instructions, data.dtype.name, zero_point, weights, left.dtype.name)
    rows = data.reshape(1, -1, 1, left.shape[-1])
    if filters is None:
        return None
    sums = _convolve("matrix product", rows, Window(rows.shape, (1, 1)), filters)
    return sums.reshape(-1, len(right)).astype(left.dtype)


@select.register
def _convolution(operation: Convolution, operands: Sequence[Array], machine: Microcontroller) -> Array:
    wide, weights = operands
    window = Window(wide.shape, weights.shape[1:3], operation.strides, operation.dilation)
    wide, window = absorb_padding(wide, window, 0)
    if not has_constant_weights(operands) or not (narrow := _narrowed(wide)):
        return None
    data, zero_point = narrow
    data, window = absorb_padding(data, window, zero_point)
    core, dtype = machine.instructions, wide.dtype.name
    filters = ByteFilters.of(core, data.dtype.name, zero_point, weights.astype(np.int64), dtype)
    return filters and _convolve("convolution", data, window, filters).astype(dtype)


@select.register
def _addition(layer: Additive, operands: Sequence[Array], machine: Microcontroller) -> Array:
    left, right = operands
    blocks = as_blocks(left.shape, right.shape)
    if layer.lhs.per_channel or layer.rhs.per_channel or not blocks or not is_regular(layer, operands):
        return None
    result = layer.result_type(*map(TensorType.of, operands))
    formula = integer_formula(machine.instructions, layer, left.dtype.name) if result.size else None
    return formula and Pairwise(machine, formula, result, *blocks)(left, right)


def _convolve(kind: str, data: Array, window: Window, filters: ByteFilters, compressed: bool = False) -> Array:
    count, *_, depth = filters.weights.shape
    if depth == 1 and count == data.shape[3] > 1 and not filters.is_wide:
        return _depthwise(data, window, filters)
    if compressed and depth == data.shape[3] and (kernel := CompressedProduct(kind, window, filters)).saves_flash:
        return kernel.apply(data)
    return TiledProduct(kind, window, filters).apply(data)


def _depthwise(data: Array, window: Window, filters: ByteFilters) -> Array:
    """A tile runs along a row, so an image of one column is taken for one row. Both lie alike in memory."""
    (batch, height, width, channels), (top, left, bottom, right) = data.shape, window.padding
    if width > 1 or left or right or window.positions[0] == 1:
        return TiledDepthwise(window, filters).apply(data)
    row = data.reshape(batch, 1, height, channels)
    turned = Window(row.shape, window.size[::-1], window.strides[::-1], window.dilation[::-1], (0, top, 0, bottom))
    kernel = TiledDepthwise(turned, replace(filters, weights=filters.weights.swapaxes(1, 2)))
    return kernel.apply(row).reshape(batch, -1, 1, channels)


def _narrowed(value: Array) -> tuple[Array, int] | None:
    """A tensor of at most 16 bits and a zero point, whose difference is this int32 or int64 tensor."""
    if value.dtype in QUANTIZED:
        return value, 0
    if value.dtype not in ("int32", "int64"):
        return None
    operation, operands = producer(value), list(value.node.operands) if producer(value) else []
    widens = isinstance(operation, Cast) and np.can_cast(operands[0].dtype, value.dtype)
    if (widens or isinstance(operation, Reshape)) and (found := _narrowed(operands[0])):
        return found[0].reshape(value.shape), found[1]
    is_centred = operation == Elementwise("subtract") and is_constant(operands[1]) and operands[1].size == 1
    if is_centred and (found := _narrowed(operands[0])):
        low, high = limits(found[0].dtype)
        if low <= (zero_point := found[1] + int(operands[1].item())) <= high:
            return found[0].reshape(value.shape), zero_point
    bounds = value_range(value)
    return (value.astype("int16"), 0) if bounds.low >= -(2**15) and bounds.high < 2**15 else None
