"""A plain LSTM made of ordinary integer layers: dense, multiply, and the interpolated int16 sigmoid and tanh."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_quantization, require
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent import lstm_operands as slot
from relay_qext.op.recurrent.lstm_operands import CELL, FORGET, INPUT, INTEGER_TYPES, OUTPUT, LstmSizes
from relay_qext.op.recurrent.sequence import recur, rescaled_product, sum_of_shares
from relay_qext.quant.fixed_point import saturate
from relay_qext.quant.gates import interpolating_sigmoid, interpolating_tanh
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization, power_of_two
from relay_qext.quant.rescale import rescale, shift_twice

# TFLite's number for each operand. There is no coupled gate, peephole, projection or layer norm.
SLOTS = (
    slot.DATA,
    *slot.INPUT_WEIGHTS.values(),
    *slot.RECURRENT_WEIGHTS.values(),
    *slot.BIASES.values(),
    slot.OUTPUT_STATE,
    slot.CELL_STATE,
)
TYPES = {"int8": INTEGER_TYPES, "int16": replace(INTEGER_TYPES, data="int16", bias="int64")}  # by the data's

_GATE_SCALE = 2.0**-12  # of a gate's sum


@dataclass(frozen=True)
class InterpolatingLstm(Operator, name="interpolating_lstm", arity=len(SLOTS)):
    """The results are the output, the output state and the cell state. Multipliers are worked out in float64."""

    input: Quantization
    state: Quantization
    input_weights: tuple[Quantization, ...]  # by gate
    recurrent_weights: tuple[Quantization, ...]
    cell_scale: float
    cell_clip: float  # 0 for none
    time_major: bool

    def result_type(self, *types: TensorType) -> tuple[TensorType, ...]:
        operands = dict(zip(SLOTS, types, strict=True))
        data, state = operands[slot.DATA], operands[slot.OUTPUT_STATE]
        sizes = LstmSizes.of(operands, self.time_major)
        sizes.check(operands, TYPES.get(data.dtype, INTEGER_TYPES))
        check_quantization(self.input, data, "the input")
        check_quantization(self.state, state, "the output state")
        require(self.state.scale > 0, "the output state's scale must be positive")
        require(
            2**-20 <= self.cell_scale <= 0.5 and power_of_two(self.cell_scale) is not None,
            f"the cell state's scale must be a power of two from 2^-20 to 2^-1, got {self.cell_scale}",
        )
        require(self.cell_clip >= 0, f"a clip must not be negative, got {self.cell_clip}")
        return TensorType((*data.shape[:-1], sizes.width), data.dtype), state, operands[slot.CELL_STATE]

    def canonicalize(self, data: Array, *others: Array) -> tuple[Array, ...]:
        """The input's share of every gate and step is one product, outside the loop."""
        input_weights, recurrent_weights, bias = (np.concatenate(others[start : start + 4]) for start in (0, 4, 8))
        dtype = data.dtype.name
        sums = _gate_product(input_weights, self.input_weights, self.input, dtype)(data, bias=bias)
        recurrent = _gate_product(recurrent_weights, self.recurrent_weights, self.state, dtype)

        def step(from_input: Array, state: Array, cell: Array) -> tuple[Array, Array]:
            return self._step((from_input, recurrent(state)), cell.astype(np.int32), dtype)

        return recur(step, others[-2:], sums, self.time_major)

    def _step(self, shares: tuple[Array, Array], cell: Array, dtype: str) -> tuple[Array, Array]:
        """c = f*c + i*g and h = o*tanh(c), where the gates i, f, g and o are fractions of 15 bits."""
        units = cell.shape[1]

        def gate_sum(gate: int) -> Array:
            return sum_of_shares(shares, gate, units)

        kept = _rescaled(interpolating_sigmoid(gate_sum(FORGET)) * cell, 2.0**-15)
        product = interpolating_sigmoid(gate_sum(INPUT)) * interpolating_tanh(gate_sum(CELL))
        total = saturate(kept + saturate(_rescaled(product, 2.0**-30 / self.cell_scale), 15), 15)
        if self.cell_clip:
            limit = int(min(self.cell_clip / self.cell_scale, 32767))
            total = np.clip(total, -limit, limit)
        new_cell = total.astype(np.int16)
        squashed = interpolating_tanh(new_cell.astype(np.int32), 15 + round(math.log2(self.cell_scale)))
        hidden = _rescaled(interpolating_sigmoid(gate_sum(OUTPUT)) * squashed, 2.0**-30 / self.state.scale)
        return OutputStage.of(dtype, self.state)(hidden), new_cell


def _gate_product(weights: Array, gates: tuple[Quantization, ...], source: Quantization, dtype: str) -> partial[Array]:
    """Multiplies by the weights of all gates, and rescales to the int16 of a gate's sum."""
    units = weights.shape[0] // len(gates)
    scales = np.repeat([gate.scale for gate in gates], units)
    zero_points = np.repeat([gate.zero_point for gate in gates], units)
    return partial(
        rescaled_product(weights, source.zero_point, scales, "int16"),
        input_scale=source.scale,
        output_scale=_GATE_SCALE,
        kernel_zero_point=zero_points if zero_points.any() else 0,
        rounding="WIDE" if dtype == "int16" else "DOUBLE",
    )


def _rescaled(product: Array, ratio: float) -> Array:
    """DOUBLE rounding, which stays in int32 for a power of two."""
    fraction, exponent = math.frexp(ratio)
    return shift_twice(product, 1 - exponent) if fraction == 0.5 and -30 < exponent <= 0 else rescale(product, ratio)
