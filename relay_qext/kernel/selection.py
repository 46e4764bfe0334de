"""Which tuned kernel takes which operator. A rule returns None to leave a call to its canonical form."""

import math
from collections.abc import Sequence
from functools import singledispatch

from relay_qext.host.graph import Array, Operation, TensorType, is_constant
from relay_qext.kernel.addition import LinearSum
from relay_qext.kernel.convolution import MOST_STAGED_BYTES, TiledConvolution
from relay_qext.kernel.depthwise import MOST_WINDOW_VECTORS, SlidingDepthwise
from relay_qext.kernel.filters import prepare_filters
from relay_qext.kernel.isa import InstructionSet
from relay_qext.kernel.pairwise import Pairwise, as_blocks
from relay_qext.kernel.pooling import AveragePool, MaxPool, WindowSum
from relay_qext.kernel.window import Window
from relay_qext.op.arguments import EIGHT_BIT, permutation
from relay_qext.op.binary import Additive
from relay_qext.op.convolution import Conv2D
from relay_qext.op.linear import Linear
from relay_qext.op.matrix import Dense
from relay_qext.op.pooling import AveragePool2D, Pool2D
from relay_qext.op.reduction import Mean

_FEW_PIXELS = 4  # up to here a layer waits for its weights, so they stay 8 bits wide


@singledispatch
def tune(operation: Operation, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    """The operation's result, computed by tuned kernels."""
    return None


@tune.register
def _dense(layer: Dense, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    data, weight, bias = operands
    if not _has_constant_weights(operands):
        return None
    rows = data.reshape(1, -1, 1, data.shape[-1])
    result = _tiled("dense", instructions, layer, Window(rows.shape, (1, 1)), rows, weight[:, None, None], bias)
    return None if result is None else result.reshape(*data.shape[:-1], len(weight))


@tune.register
def _convolution(layer: Conv2D, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    if not _has_constant_weights(operands):
        return None
    data, bias = operands[0].transpose(permutation(layer.data_layout, "NHWC")), operands[2]
    weights = layer.filters(operands[1], data.shape[3])
    window = Window(data.shape, weights.shape[1:3], layer.strides, layer.dilation, layer.padding)
    shape, result = (data.shape[0], *window.positions, len(weights)), None
    if layer.groups == len(weights) > 1 and weights.shape[3] == 1:
        filters = prepare_filters(instructions, layer, data.dtype.name, weights, bias)
        if filters and (kernel := SlidingDepthwise(window, filters)).window_vectors <= MOST_WINDOW_VECTORS:
            result = kernel.apply(data)
    elif window.is_pointwise:
        rows = data.reshape(1, -1, 1, data.shape[3])
        result = _tiled("1x1 convolution", instructions, layer, Window(rows.shape, (1, 1)), rows, weights, bias)
    else:
        result = _tiled("convolution", instructions, layer, window, data, weights, bias)
    return None if result is None else result.reshape(shape).transpose(permutation("NHWC", layer.data_layout))


@tune.register
def _addition(layer: Additive, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    left, right = operands
    blocks = as_blocks(left.shape, right.shape)
    if left.dtype not in EIGHT_BIT or layer.lhs.per_channel or layer.rhs.per_channel or blocks is None:
        return None
    formula = LinearSum.prove(instructions, layer, left.dtype.name) if blocks[0][2] > 1 else None
    return formula and Pairwise(formula, layer.result_type(*map(TensorType.of, operands)), *blocks)(left, right)


@tune.register
def _pooling(layer: Pool2D, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    data = operands[0].transpose(permutation(layer.layout, "NHWC"))
    (top, bottom), (left, right) = layer.borders()
    window = Window(data.shape, layer.pool_size, layer.strides, layer.dilation, (top, left, bottom, right))
    if layer.input != layer.output or layer.dilation != (1, 1) or not data.size:
        return None
    kernel: type[MaxPool | AveragePool] = MaxPool
    if isinstance(layer, AveragePool2D):
        counts_padding = layer.count_include_pad and any(layer.padding)
        if data.dtype not in EIGHT_BIT or counts_padding or math.prod(window.size) > AveragePool.MOST_POSITIONS:
            return None
        kernel = AveragePool
    return kernel(instructions, window, layer.stage_for(data.dtype.name))(data).transpose(
        permutation("NHWC", layer.layout)
    )


@tune.register
def _mean(layer: Mean, operands: Sequence[Array], instructions: InstructionSet) -> Array:
    data = operands[0]
    axes = layer.axes_of(data.ndim)
    if not axes or axes != tuple(range(axes[0], axes[-1] + 1)) or not data.size:
        return None
    count = math.prod(data.shape[axis] for axis in axes)
    columns = data.reshape(math.prod(data.shape[: axes[0]]), count, 1, -1)
    if columns.shape[3] == 1:
        return None
    kernel = WindowSum(
        "mean", instructions, Window(columns.shape, (count, 1)), lambda sums: layer.finish(sums, count, data.dtype.name)
    )
    return kernel(columns).reshape(layer.result_type(TensorType.of(data)).shape)


def _has_constant_weights(operands: Sequence[Array]) -> bool:
    return bool(operands[0].size) and all(map(is_constant, operands[1:]))


def _tiled(
    kind: str, instructions: InstructionSet, layer: Linear, window: Window, data: Array, weights: Array, bias: Array
) -> Array:
    compact = window.data_shape[0] * math.prod(window.positions) <= _FEW_PIXELS
    filters = prepare_filters(instructions, layer, data.dtype.name, weights, bias, compact)
    if filters is None or (kernel := TiledConvolution(kind, window, filters)).strip.nbytes > MOST_STAGED_BYTES:
        return None
    return kernel.apply(data)
