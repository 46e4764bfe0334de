"""LSTM with the BASIC kernel: one matrix over the input and the last output, side by side."""

import math

import numpy as np

from relay_qext import op
from relay_qext.frontend.converters.recurrent.recurrence import (
    checked_input,
    describe_input,
    sequence_input,
    weight_scale,
)
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, TensorType, multiply_rows
from relay_qext.op.arguments import check_dtype, check_rank, require
from relay_qext.op.recurrent.basic_lstm import CELL_INTEGER_BITS, BasicLstmCell
from relay_qext.quant.fixed_point import saturate
from relay_qext.quant.rescale import Multiplier, round_twice_up

_OUTPUT_STATE, _WEIGHTS, _BIAS, _CELL_STATE = range(1, 5)


def basic_lstm(layer: Layer) -> list[Array]:
    """The outputs are the two new states, the joined input and the gates' sums. A state may be a plain input."""
    data = sequence_input(layer)
    what = describe_input(layer, _OUTPUT_STATE, "the output state")
    check_dtype(data.dtype.name, ("float32", "uint8"), "the input of the BASIC kernel")
    check_rank(TensorType.of(layer.inputs[_OUTPUT_STATE]), 2, what)
    batch, depth = data.shape
    units = layer.inputs[_OUTPUT_STATE].shape[1]
    is_float = data.dtype == np.float32
    require(units, f"{what} must not be empty")

    def state(index: int, dtype: str, role: str) -> Array:
        if not layer.tensor(index).is_variable:
            return checked_input(layer, index, [dtype], (batch, units), role)
        check_dtype(layer.tensor(index).dtype, [dtype], describe_input(layer, index, role))
        return layer.state(index, (batch, units))

    joined = np.concatenate([data, state(_OUTPUT_STATE, data.dtype.name, "the output state")], 1)
    cell = state(_CELL_STATE, "float32" if is_float else "int16", "the cell state")
    weights = checked_input(layer, _WEIGHTS, [data.dtype.name], (4 * units, depth + units), "the weights")
    bias = checked_input(layer, _BIAS, ["float32" if is_float else "int32"], (4 * units,), "the bias")
    sums = multiply_rows(joined, weights) + bias if is_float else _integer_sums(layer, joined, weights, bias)
    states = BasicLstmCell()(sums, cell)
    for index, value in zip((_OUTPUT_STATE, _CELL_STATE), states, strict=True):
        if layer.tensor(index).is_variable:
            layer.update(index, value)
    return [*states, joined, sums]


def _integer_sums(layer: Layer, joined: Array, weights: Array, bias: Array) -> Array:
    """The kernel takes the data's zero point to be 128, and the products' scale to be the bias's."""
    require(len(layer.record.outputs) == 4, f"it gives 4 outputs, but the file lists {len(layer.record.outputs)}")
    cell_scale, _ = layer.quantized_output(1)
    exponent = CELL_INTEGER_BITS - 15
    require(
        not np.ndim(cell_scale) and math.isclose(cell_scale, 2.0**exponent, rel_tol=7e-4),
        f"the cell state's scale must be 2^{exponent}, got {cell_scale}",
    )
    _, zero_point = layer.quantized(_WEIGHTS)
    scale = weight_scale(layer, _BIAS)
    sums = op.dense(joined, weights, 128, zero_point, 1, 1, weights.shape[0], "int32", bias=bias)
    # The gates take int16 with 12 fractional bits, so one unit is 4096.
    return saturate(round_twice_up(sums, Multiplier.of(4096 * scale)), 15).astype(np.int16)
