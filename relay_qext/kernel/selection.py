"""Which tuned kernel takes which operator. A rule returns None to leave a call to its canonical form."""

import math
from collections.abc import Sequence
from functools import partial, singledispatch

import numpy as np

from relay_qext.codegen import Kernel
from relay_qext.codegen.views import View
from relay_qext.graph import (
    Array,
    Broadcast,
    Cast,
    Convolution,
    Elementwise,
    MatrixProduct,
    Operation,
    OrderedSum,
    Reduce,
    Reshape,
    TensorType,
    Transpose,
    WindowMaximum,
    is_constant,
    producer,
)
from relay_qext.kernel.convolution.batched import BatchedProduct, suits_left, suits_right
from relay_qext.kernel.convolution.choice import absorb_padding, as_image, convolve, has_constant_weights
from relay_qext.kernel.convolution.filters import Filters, prepare_filters
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.dynamic.choice import gather_rows, multiply_floats, multiply_quantized
from relay_qext.kernel.elementwise.choice import combine, square_difference
from relay_qext.kernel.elementwise.multiplication import product_epilogue
from relay_qext.kernel.floating.choice import convolve_floats
from relay_qext.kernel.floating.fourier import RowTransform
from relay_qext.kernel.floating.pooling import LOWEST, FloatMaxPool
from relay_qext.kernel.floating.resize import FloatResize
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.movement.resize import BilinearResize
from relay_qext.kernel.movement.update import RowSlide, SliceUpdate
from relay_qext.kernel.reduction.byte_sums import SHORTEST_ROW, RowSum
from relay_qext.kernel.reduction.pooling import AveragePool, MaxPool, WindowSum
from relay_qext.kernel.reduction.positions import LONGEST_ROW, LargestPosition
from relay_qext.kernel.reduction.rows import OrderedRowSum
from relay_qext.kernel.reduction.softmax import softmax_of_rows, takes_rows
from relay_qext.kernel.window import Window
from relay_qext.op.activation import Prelu
from relay_qext.op.arguments import EIGHT_BIT, permutation
from relay_qext.op.binary import Additive, Mul, SquaredDifference
from relay_qext.op.blockwise import BlockwiseDense, WeightOnlyDense, WeightRows
from relay_qext.op.convolution import Conv2D
from relay_qext.op.dynamic import ScaledDense
from relay_qext.op.fourier import RealFourier
from relay_qext.op.matrix import BatchMatMul, Dense
from relay_qext.op.normalization import Softmax, probability_quantization
from relay_qext.op.pooling import AveragePool2D, MaxPool2D, Pool2D
from relay_qext.op.reduction import Summing
from relay_qext.op.regularity import is_regular
from relay_qext.op.resize import ResizeBilinear
from relay_qext.op.sorting import TopK
from relay_qext.op.update import SlideRows, UpdateSlice
from relay_qext.quant.dynamic import QuantizedRows
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.packed_matrix import as_matrix
from relay_qext.quant.packing import centre_blocks


@singledispatch
def select(operation: Operation, operands: Sequence[Array], machine: Machine) -> Array:
    """The operation's result, computed by tuned kernels."""
    return None


@select.register
def _linear(layer: Conv2D | Dense, operands: Sequence[Array], machine: Machine) -> Array:
    if not has_constant_weights(operands) or not is_regular(layer, operands):
        return None
    image = as_image(layer, operands)
    prepare = partial(prepare_filters, machine, layer, image.data.dtype.name, operands[2])
    result = convolve(image.kind, image.data, image.window, image.weights, prepare)
    return None if result is None else image.restore(result)


@select.register
def _update_slice(operation: UpdateSlice, operands: Sequence[Array], machine: Machine) -> Array:
    data, _, update = operands
    return SliceUpdate(TensorType.of(data), update.shape)(*operands)


@select.register
def _slide_rows(operation: SlideRows, operands: Sequence[Array], machine: Machine) -> Array:
    return RowSlide(TensorType.of(operands[0]))(*operands)


@select.register
def _float_convolution(operation: Convolution, operands: Sequence[Array], machine: Machine) -> Array:
    data, weights = operands
    if data.dtype != "float32" or not has_constant_weights(operands):
        return None
    data, window = absorb_padding(
        data, Window(data.shape, weights.shape[1:3], operation.strides, operation.dilation), 0
    )
    return convolve_floats(machine, data, window, weights, operation.in_order)


@select.register
def _float_max_pool(operation: WindowMaximum, operands: Sequence[Array], machine: Machine) -> Array:
    data = operands[0]
    if data.dtype != "float32" or math.prod(operation.size) > machine.unrolled_vectors:
        return None
    data, window = absorb_padding(
        data, Window(data.shape, operation.size, operation.strides, operation.dilation), LOWEST
    )
    kernel = FloatMaxPool(machine, window)
    return kernel.apply(data) if kernel.block.window_vectors <= machine.unrolled_vectors else None


@select.register
def _matrix_product(operation: MatrixProduct, operands: Sequence[Array], machine: Machine) -> Array:
    """A right operand that is not constant is packed at run time, which does not pay for one or two rows."""
    left, right = operands
    rows, depth = left.shape[-2:]
    columns = right.shape[-2]
    is_float = left.dtype == "float32"
    if not depth or not (is_float or all(map(_fits_int16, operands))) or (rows <= 2 and not is_constant(right)):
        return None
    data, weights = (operand if is_float else operand.astype("int16") for operand in operands)
    data = data.reshape(-1, rows, 1, depth)
    filters = Filters.plain(machine, weights.reshape(-1, 1, 1, depth), columns, operation.in_order)
    kernel = TiledConvolution("matrix product", Window(data.shape, (1, 1)), filters, weight_sets=data.shape[0])
    if kernel.strip.nbytes > machine.stack_bytes:
        return None
    return kernel.apply(data).reshape(*left.shape[:-1], columns)


@select.register
def _scaled_dense(layer: ScaledDense, operands: Sequence[Array], machine: Machine) -> Array:
    rows, (weight, scales) = QuantizedRows(*operands[:3]), operands[3:]
    return multiply_quantized(machine, rows, as_matrix(weight, rows.values), scales)


@select.register
def _blockwise_dense(layer: BlockwiseDense, operands: Sequence[Array], machine: Machine) -> Array:
    """A float result needs no float64. Whole zero points go into the weights, if those stay within 8 bits."""
    data, weight, scales, zeros = operands
    if layer.input or not has_constant_weights(operands):
        return None
    if (centred := centre_blocks(as_matrix(weight, data), zeros)) is None:
        return None
    result = multiply_quantized(machine, layer.rows(data), centred, scales)
    return None if result is None else result.astype(np.float64)


@select.register
def _weight_only_dense(layer: WeightOnlyDense, operands: Sequence[Array], machine: Machine) -> Array:
    data, weight, scales = operands
    return None if layer.in_order else multiply_floats(machine, data, as_matrix(weight, data), scales)


@select.register
def _weight_rows(layer: WeightRows, operands: Sequence[Array], machine: Machine) -> Array:
    """The table then shares its bytes with the dense layer, in any signature."""
    rows, weight, scales = operands
    values = gather_rows(machine, rows, layer.matrix(weight), scales)
    return None if values is None else layer.dequantized(values, rows, scales)


@select.register
def _batched_product(layer: BatchMatMul, operands: Sequence[Array], machine: Machine) -> Array:
    """A constant right operand is left to the canonical form, which packs it at compile time."""
    left, right = operands
    *batch, rows, columns = shape = layer.result_type(*map(TensorType.of, operands)).shape
    dtype, depth = left.dtype.name, left.shape[-1]
    if dtype not in EIGHT_BIT or right.dtype != dtype or is_constant(right) or not is_regular(layer, operands):
        return None
    if layer.output is None or layer.kernel.per_channel or rows <= 2 or columns < machine.lanes or depth < SHORTEST_ROW:
        return None
    zero_points, stage = (layer.input.zero_point, layer.kernel.zero_point), layer.stage_for(dtype)
    rounding = layer.rounding_for(dtype)
    epilogue = product_epilogue(machine.instructions, dtype, zero_points, depth, layer.multipliers(), rounding, stage)
    if epilogue is None:
        return None
    left, right = (np.broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]) for x in operands)
    left_view, left = View(left.shape).through(left, suits_left) or (View(left.shape), left)
    if not (found := View(right.shape).through(right, partial(suits_right, machine))):
        stored = right.transpose(0, 2, 1)
        found = View(right.shape).of(Transpose((0, 2, 1)), stored.shape), stored
    kernel = BatchedProduct(machine, left_view, found[0], zero_points, epilogue, stage.dtype)
    return kernel(left, found[1]).reshape(shape) if kernel.stack_bytes <= machine.stack_bytes else None


@select.register
def _pairwise(layer: Additive | Mul | SquaredDifference, operands: Sequence[Array], machine: Machine) -> Array:
    left, right = operands
    if left.dtype not in EIGHT_BIT or layer.lhs.per_channel or layer.rhs.per_channel or not is_regular(layer, operands):
        return None
    if isinstance(layer, SquaredDifference):
        return square_difference(machine, layer, left, right)
    return combine(machine, layer, left, right)


@select.register
def _softmax(layer: Softmax, operands: Sequence[Array], machine: Machine) -> Array:
    rows = np.moveaxis(operands[0], layer.axis, -1)
    dtype = layer.out_dtype or rows.dtype.name
    if rows.dtype not in EIGHT_BIT or dtype not in EIGHT_BIT or layer.rounding == "FLOAT32":
        return None
    is_natural = layer.output == probability_quantization(rows.dtype.name, dtype)
    if not is_natural or not takes_rows(machine, rows.shape[-1]) or not is_regular(layer, operands):
        return None
    result = softmax_of_rows(machine, layer, rows.reshape(-1, rows.shape[-1]), dtype)
    return np.moveaxis(result.reshape(rows.shape), -1, layer.axis)


@select.register
def _pooling(layer: Pool2D, operands: Sequence[Array], machine: Machine) -> Array:
    data = operands[0].transpose(permutation(layer.layout, "NHWC"))
    (top, bottom), (left, right) = layer.borders()
    window = Window(data.shape, layer.pool_size, layer.strides, layer.dilation, (top, left, bottom, right))
    if layer.input != layer.output or layer.dilation != (1, 1) or not data.size:
        return None
    kernel: type[MaxPool | AveragePool] = MaxPool
    if isinstance(layer, MaxPool2D):
        data, window = absorb_padding(data, window, limits(data.dtype)[0])
    if isinstance(layer, AveragePool2D):
        counts_padding = layer.count_include_pad and any(layer.padding)
        divides = 8 * data.dtype.itemsize <= machine.instructions.quotient_bits
        if not divides or counts_padding or math.prod(window.size) > AveragePool.MOST_POSITIONS:
            return None
        kernel = AveragePool
    return kernel(machine, window, layer.stage_for(data.dtype.name))(data).transpose(permutation("NHWC", layer.layout))


@select.register
def _mean_or_sum(layer: Summing, operands: Sequence[Array], machine: Machine) -> Array:
    data = operands[0]
    axes = [axis for axis in layer.axes_of(data.ndim) if data.shape[axis] > 1] or layer.axes_of(data.ndim)[:1]
    count = math.prod(data.shape[axis] for axis in axes)
    if not axes or not data.size or math.prod(data.shape[axes[0] : axes[-1] + 1]) != count:
        return None
    columns = data.reshape(math.prod(data.shape[: axes[0]]), count, 1, -1)
    kind, window, dtype = layer.name.partition(".")[2], Window(columns.shape, (count, 1)), data.dtype.name
    rule = partial(layer.finish, count=count, dtype=dtype)
    kernel: Kernel
    if columns.shape[3] > 1:
        kernel = WindowSum(kind, machine, window, dtype, rule)
    elif dtype in EIGHT_BIT and min(count, machine.lanes) >= SHORTEST_ROW:
        kernel = RowSum(kind, machine, columns.shape[0], count, rule)
    else:
        return None
    return kernel(columns).reshape(layer.result_type(TensorType.of(data)).shape)


@select.register
def _float_reduction(operation: Reduce, operands: Sequence[Array], machine: Machine) -> Array:
    """Several last axes become one, which the row kernel takes."""
    data = operands[0]
    length = math.prod(data.shape[axis] for axis in operation.axes)
    is_trailing = math.prod(data.shape[operation.axes[0] :]) == length
    if data.dtype != "float32" or not is_trailing or operation.axes == (data.ndim - 1,) or length < machine.lanes:
        return None
    return Reduce(operation.function, (1,))(data.reshape(-1, length)).reshape(
        operation.infer(TensorType.of(data)).shape
    )


@select.register
def _ordered_sum(operation: OrderedSum, operands: Sequence[Array], machine: Machine) -> Array:
    data = operands[0]
    kernel = OrderedRowSum(machine, math.prod(data.shape[:-1]), data.shape[-1])
    return kernel(data).reshape(*data.shape[:-1], 1) if kernel.rows > 1 else None


@select.register
def _fourier(layer: RealFourier, operands: Sequence[Array], machine: Machine) -> Array:
    data, (height, length) = operands[0], layer.lengths
    kernel = RowTransform(machine, data.shape[0], length)
    if height > 1 or not data.size or length < machine.lanes or kernel.stack_bytes > machine.stack_bytes:
        return None
    rows = data[:, 0, :length]
    return kernel.apply(np.pad(rows, [(0, 0), (0, length - rows.shape[1])]))[:, None]


@select.register
def _prelu(layer: Prelu, operands: Sequence[Array], machine: Machine) -> Array:
    is_taken = operands[0].dtype in EIGHT_BIT and is_regular(layer, operands)
    return combine(machine, layer, *operands) if is_taken else None


@select.register
def _largest_position(operation: TopK, operands: Sequence[Array], machine: Machine) -> Array:
    data = operands[0]
    if operation.count != 1 or data.dtype not in EIGHT_BIT or not data.size or data.shape[-1] > LONGEST_ROW:
        return None
    return LargestPosition(machine, data.size // data.shape[-1], data.shape[-1])(data).reshape(*data.shape[:-1], 1)


@select.register
def _resize(layer: ResizeBilinear, operands: Sequence[Array], machine: Machine) -> Array:
    image = operands[0].transpose(permutation(layer.layout, "NHWC"))
    if image.dtype == "float32" and image.size and image.shape[3] >= FloatResize.LEAST_CHANNELS:
        resized = FloatResize(machine, image.shape, *layer.samplings(image.shape)).apply(image)
        return resized.transpose(permutation("NHWC", layer.layout))
    samplings = layer.integer_samplings(image.shape, image.dtype.name)
    if image.dtype not in EIGHT_BIT or not samplings or not image.size:
        return None
    kernel = BilinearResize(machine, image.shape, image.dtype.name, *samplings)
    if kernel.stack_bytes > machine.stack_bytes:
        return None
    return kernel.apply(image).transpose(permutation("NHWC", layer.layout))


def _fits_int16(value: Array) -> bool:
    """Whether an int32 operand is 8-bit data that was widened, perhaps with a zero point subtracted."""
    if is_constant(value):
        return bool(value.dtype == "int32" and np.abs(value).max() < 2**9)
    operation = producer(value)
    if isinstance(operation, Cast):
        return operation.dtype == "int32" and value.node.operands[0].dtype in EIGHT_BIT
    if operation == Elementwise("subtract"):
        data, zero_point = value.node.operands
        return (
            isinstance(producer(data), Cast) and is_constant(zero_point) and all(map(_fits_int16, (data, zero_point)))
        )
    return isinstance(operation, Reshape | Transpose | Broadcast) and _fits_int16(value.node.operands[0])
