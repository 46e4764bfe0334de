"""Matrix products."""

import numpy as np

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.blockwise import blockwise_dense, stored_weight
from relay_qext.frontend.converters.weights import (
    accumulator_of,
    applied_zero_point,
    bias_of,
    check_integer_types,
    dynamic_range_weight,
    finish_float,
    note_lowest_weight,
    operand_quantization,
    requantization,
    row_quantizer,
    weight_quantization,
    with_bias,
)
from relay_qext.frontend.declared import ONE_SCALE
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType, multiply_rows
from relay_qext.graph.deferred import computed
from relay_qext.op.arguments import check_rank, require
from relay_qext.op.blockwise import WeightOnlyDense
from relay_qext.op.dynamic import DynamicBatchMatMul, DynamicDense
from relay_qext.op.matrix import product_shape
from relay_qext.quant.output_stage import ACTIVATIONS
from relay_qext.quant.packed_matrix import as_operand


@converts(
    "FULLY_CONNECTED",
    types="float32 float16 int8 uint8 int16",
    inputs=2,
    formats={1: "int2 blockwise"},
    deferred_input=1,
    note="also dynamic-range, int2, int4, int16, blockwise, sparse and shuffled weights; float16 only with blockwise "
    "ones; uint8 may have a scale for each channel; "
    "an input that does not divide into rows is refused, where the interpreter drops the remainder",
)
def fully_connected(layer: Layer) -> Array:
    data, weight = layer.inputs[:2]
    check_rank(TensorType.of(weight), 2, "the weight")
    units, depth = weight.shape
    activation = layer.options["fused_activation_function"]
    require(depth and data.size % depth == 0, f"input {list(data.shape)} does not divide into rows of {depth}")
    rows = data.reshape(data.size // depth, depth)
    if layer.options["keep_num_dims"]:
        require(data.shape[-1:] == (depth,), f"input {list(data.shape)} must end in {depth} to keep its dimensions")
        shape = (*data.shape[:-1], units)
    else:
        shape = (rows.shape[0], units)
    if blocks := layer.tensor(1).blocks:
        return blockwise_dense(layer, rows, blocks).reshape(shape)
    if data.dtype == "float16":
        raise UnsupportedError("float16 input")
    if data.dtype == "float32" and weight.dtype != "float32":
        weight, scales = dynamic_range_weight(layer, 0)
        note_lowest_weight(layer, weight)
        quantizer = row_quantizer(layer, layer.options["asymmetric_quantize_inputs"])
        sums = DynamicDense(scales, quantizer)(rows, as_operand(weight))
        # This kernel activates as the recurrent layers do: infinities stay, and NaN becomes the lower bound.
        low, high = ACTIVATIONS[layer.activation]
        result = with_bias(sums, bias_of(layer, 2)).reshape(shape)
        result = result if low is None else np.maximum(result, low)
        result = result if high is None else np.minimum(result, high)
        if activation == "SIGN_BIT":
            return (result < 0).astype(np.float32)
        return np.tanh(result) if activation == "TANH" else result
    if activation not in ("NONE", layer.activation):
        raise UnsupportedError(f"fused {activation}")
    if data.dtype == "float32":
        if stored := stored_weight(layer):
            values, block_scales = stored
            sums = WeightOnlyDense()(rows, as_operand(values), block_scales)
        else:
            sums = multiply_rows(rows, computed(weight))
        return finish_float(layer, sums, bias_of(layer, 2)).reshape(shape)
    if layer.options["weights_format"] != "DEFAULT":
        result, workspace = _shuffled_dense(layer, rows)
        return result.reshape(shape), workspace
    return _quantized_dense(layer, rows.reshape(*shape[:-1], depth))


def _quantized_dense(layer: Layer, rows: Array) -> Array:
    weight, bias = computed(layer.inputs[1]), bias_of(layer, 2)
    check_integer_types(layer, rows, bias)
    scale, zero_point = weight_quantization(layer, 0)
    kernel, accumulator = layer.name, accumulator_of(layer, rows, bias)
    if weight.dtype == "int16":
        kernel, accumulator = "FULLY_CONNECTED with int16 weights", "int64"
    elif layer.tensor(1).is_sparse and rows.dtype == "int8":
        kernel = "FULLY_CONNECTED with sparse weights"
    if np.ndim(scale):
        zero_point = applied_zero_point(layer, zero_point)
    quantization = operand_quantization(layer.quantized(0), (scale, zero_point))
    keywords = requantization(layer, accumulator, kernel)
    keywords["compressed"] = layer.tensor(1).is_packed
    return op.dense(rows, weight, *quantization, weight.shape[0], bias=bias, activation=layer.activation, **keywords)


def _shuffled_dense(layer: Layer, rows: Array) -> tuple[Array, Array]:
    """The weight holds signed bytes in blocks of 4 by 16.

    The second output is the interpreter's workspace: the input with its sign bits flipped, in blocks of 16.
    """
    stored = computed(layer.inputs[1])
    units, depth = stored.shape
    require(rows.dtype == stored.dtype == "uint8", f"shuffled weights need uint8, got {rows.dtype} by {stored.dtype}")
    require(units % 4 == depth % 16 == 0, f"shuffled weights {[units, depth]} must divide into blocks of [4, 16]")
    weight = stored.astype(np.int8).reshape(units // 4, depth // 16, 4, 16).transpose(0, 2, 1, 3).reshape(units, depth)
    quantization = operand_quantization((layer.quantized(0)[0], 128), (weight_quantization(layer, 0)[0], 0))
    keywords = requantization(layer, "int32", "FULLY_CONNECTED with shuffled weights")
    bias = bias_of(layer, 2)
    result = op.dense(rows, weight, *quantization, weight.shape[0], bias=bias, activation=layer.activation, **keywords)
    workspace = (rows ^ 128).reshape(rows.shape[0], depth // 16, 16).transpose(1, 0, 2)
    return result, workspace.reshape(rows.shape)


@converts(
    "BATCH_MATMUL",
    types="float32 int8 int16",
    inputs=2,
    note="also dynamic-range, and int32 sums of raw int8",
)
def batch_matmul(layer: Layer) -> Array:
    left, right = layer.inputs[:2]
    require(min(left.ndim, right.ndim) >= 2, f"it needs matrices, got {list(left.shape)} and {list(right.shape)}")
    rows = np.swapaxes(left, -1, -2) if layer.options["adj_x"] else left
    column_axis = right.ndim - (2 if layer.options["adj_y"] else 1)
    if left.dtype == "float32":
        return _float_product(layer, rows, column_axis)
    columns = np.swapaxes(right, column_axis, -2)
    if layer.output.dtype == "int32":
        return op.batch_matmul(rows, columns, 0, 0, 1, 1, "int32")
    quantization = operand_quantization(layer.quantized(0), layer.quantized(1))
    keywords = requantization(layer, "int64" if left.dtype == "int16" else "int32")
    if np.ndim(layer.quantized(1)[0]):
        layer.note_runtime_fault(ONE_SCALE)
        keywords["rounding"] = "FLOAT"  # there is no rounding to match, so take the nearest
    return op.batch_matmul(rows, columns, *quantization, **keywords)


def _float_product(layer: Layer, rows: Array, column_axis: int) -> Array:
    """Multiply float32 rows by the second input, which is either float32 or a dynamic-range weight."""
    if layer.inputs[1].dtype == "float32":
        columns = np.swapaxes(layer.inputs[1], column_axis, -2)
        product_shape(TensorType.of(rows), TensorType.of(columns))
        return multiply_rows(rows, columns)
    weight, scales = dynamic_range_weight(layer, column_axis)
    multiply = DynamicBatchMatMul(scales, row_quantizer(layer, layer.options["asymmetric_quantize_inputs"]))
    return multiply(rows, np.swapaxes(weight, column_axis, -2))


@converts("DENSIFY", note="done as the file is read")
def densify(layer: Layer) -> Array:
    return layer.inputs[0]
