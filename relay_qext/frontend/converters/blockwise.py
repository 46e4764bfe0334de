"""The blockwise forms of DEQUANTIZE, EMBEDDING_LOOKUP and FULLY_CONNECTED."""

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.weights import bias_of, row_quantizer
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import BlockQuantization
from relay_qext.graph import Array, is_constant
from relay_qext.graph.large import held_once
from relay_qext.op.arguments import EIGHT_BIT, check_dtype, require
from relay_qext.op.blockwise import BlockwiseDense, DynamicBlockwiseDense
from relay_qext.quant.fixed_point import round_ties_away
from relay_qext.quant.output_stage import OutputStage, clamp_real
from relay_qext.quant.packed_matrix import as_operand
from relay_qext.quant.packing import centre_blocks, take_packed
from relay_qext.quant.parameters import Quantization


def dequantize_blocks(values: Array, blocks: BlockQuantization, rows: Array = None) -> Array:
    """The float32 values of the whole tensor, or of the given indices along its first axis."""
    check_dtype(values.dtype.name, ("int8", "uint8", "int16"), "a blockwise tensor")
    scales, zero_points = _by_row(blocks)
    if rows is not None:
        values, scales = take_packed(values, rows), take_packed(scales, rows)
    # Split each later axis into the block and the position in it, along which the parameters broadcast.
    split, per_block = [values.shape[0]], [values.shape[0]]
    for count, extent in zip(scales.shape[1:], blocks.block_shape[1:], strict=True):
        split += [count, extent]
        per_block += [count, 1]
    steps = values.astype(np.float32).reshape(split)
    if blocks.zero_points is not None:
        steps = steps - (zero_points if rows is None else take_packed(zero_points, rows)).reshape(per_block)
    return (steps * scales.reshape(per_block)).reshape(values.shape)


def blockwise_dense(layer: Layer, rows: Array, blocks: BlockQuantization) -> Array:
    """The interpreter has one kernel for int4 with a block size, and another for any weight with a block shape."""
    if layer.options["fused_activation_function"] not in ("NONE", layer.activation):
        raise UnsupportedError(f"fused {layer.options['fused_activation_function']} with blockwise weights")
    if rows.dtype not in ("float32", "float16", "int8") or layer.output.dtype != rows.dtype.name:
        raise UnsupportedError(f"blockwise weights from {rows.dtype} input to {layer.output.dtype} output")
    weight, bias = as_operand(layer.inputs[1]), _real_bias(layer)
    scales, zero_points = _by_row(blocks)
    if (
        not blocks.has_block_shape
        and (rows.dtype, layer.tensor(1).dtype) == ("float32", "int4")
        and not zero_points.any()
    ):
        quantizer = row_quantizer(layer, asymmetric=True)
        scales = _nearest_bfloat16(scales) if quantizer == "FLOAT32_EVEN" else scales  # as that kernel stores them
        sums = DynamicBlockwiseDense(quantizer)(rows, weight, scales)
        return clamp_real(sums + bias.astype(np.float32), layer.activation)

    if layer.inputs[1].dtype == "uint8":
        weight, zero_points = (weight ^ 128).astype(np.int8), zero_points - 128
    if rows.dtype != "int8":
        product = BlockwiseDense(None, bool(layer.options["asymmetric_quantize_inputs"]))
        real = product(rows.astype(np.float32), weight, scales, zero_points) + bias
        return clamp_real(real.astype(np.float32), layer.activation).astype(rows.dtype)
    source, output = Quantization.of(*layer.quantized(0)), Quantization.of(*layer.quantized_output())
    require(not source.per_channel and not output.per_channel, "its input and output must each have one scale")
    require(0 < output.scale < np.inf, f"the output's scale must be positive and finite, got {output.scale}")
    steps = (BlockwiseDense(source, False)(rows, weight, scales, zero_points) + bias) / output.scale
    return OutputStage.of("int8", output, layer.activation)(round_ties_away(np.clip(steps, -256, 256), "int32"))


def stored_weight(layer: Layer) -> tuple[Array, Array] | None:
    """The `scaled_values` of a second input that DEQUANTIZE makes of a constant, or else None."""
    source = layer.producer(1)
    if source is None or source.record.builtin != "DEQUANTIZE" or not is_constant(layer.inputs[1]):
        return None
    return scaled_values(source, 0)


def scaled_values(layer: Layer, index: int) -> tuple[Array, Array] | None:
    """For an input that is a constant matrix: int8 values, and their scales as [rows, blocks].

    None for any other, and if the values less their zero points leave int8.
    """
    values, stored = layer.inputs[index], layer.tensor(index)
    if not is_constant(values) or values.ndim != 2 or values.dtype not in EIGHT_BIT or not values.size:
        return None
    if stored.blocks:
        scales, zero_points = _by_row(stored.blocks)
    elif stored.quantization and not (stored.quantization.per_channel and stored.quantization.axis):
        per_row = (np.array(numbers, np.float32).reshape(-1, 1) for numbers in layer.quantized(index))
        scales, zero_points = (np.broadcast_to(column, (len(values), 1)) for column in per_row)
    else:
        return None
    centred = centre_blocks(values, zero_points)
    return None if centred is None else (centred, scales)


def _nearest_bfloat16(values: Array) -> Array:
    """Keep the high 16 bits of each float32, with ties to even."""
    bits = values.view(np.uint32)
    return held_once(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(np.float32))


def _real_bias(layer: Layer) -> Array:
    """In float64, and zeros if there is none."""
    units, bias = layer.inputs[1].shape[0], bias_of(layer, 2)
    if bias is None:
        return np.zeros(units)
    require(bias.size == units, f"bias must have shape [{units}], got {list(bias.shape)}")
    if bias.dtype.kind == "f":
        return bias.astype(np.float64)
    scale, zero_point = layer.quantized(2)
    return (bias.astype(np.float64) - np.array(zero_point, np.float64)) * np.array(scale, np.float64)


def _by_row(blocks: BlockQuantization) -> tuple[Array, Array]:
    """The float32 scales and zero points, repeated for each index along the first axis that a block spans."""

    def repeated(array: Array) -> Array:
        return held_once(np.repeat(array, blocks.block_shape[0], 0).astype(np.float32, copy=False))

    scales = repeated(blocks.scales)
    if blocks.zero_points is None:
        return scales, np.broadcast_to(np.float32(0), scales.shape)
    return scales, repeated(blocks.zero_points)
