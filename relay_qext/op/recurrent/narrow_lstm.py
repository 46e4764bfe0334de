"""One step of the LSTM with 8-bit gates, whose matrix products are each rounded to int8 before they are added.

The interpreter's kernel has one form, whatever else the file holds. The input gate is one minus the forget gate, there
are no peepholes, and the output gate does not see the output state. Layer norm and the activations are in float32.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from relay_qext.graph import Array, TensorType, multiply_rows, scan
from relay_qext.op.arguments import check_quantization, require
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent import lstm_operands as slot
from relay_qext.op.recurrent.lstm import clipped
from relay_qext.op.recurrent.lstm_operands import CELL, FORGET, INTEGER_TYPES, OUTPUT, LstmSizes
from relay_qext.op.recurrent.sequence import rescaled_product
from relay_qext.quant.fixed_point import every_value, look_up, round_ties_away, saturate, shift_ties_away
from relay_qext.quant.gates import ONE
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import float32_ratio, rescale
from relay_qext.quant.tables import c_function

CELL_SCALE = 2.0**-15
_GATE_SCALE = 2.0**-12
_GATES = (FORGET, CELL, OUTPUT)


@dataclass(frozen=True)
class NarrowLstm(Operator, name="narrow_lstm"):
    """The results are the output state, which is also the output, and the cell state."""

    slots: tuple[int, ...]  # TFLite's number for each operand
    weight_scales: tuple[float, ...]  # by slot
    input: Quantization
    state: Quantization
    intermediates: tuple[Quantization, ...]  # three for each gate: its sum, the input's share, and the state's
    cell_limit: int  # the clips as integers; 0 for none
    projection_limit: int

    def result_type(self, *types: TensorType) -> tuple[TensorType, ...]:
        operands = dict(zip(self.slots, types, strict=True))
        LstmSizes.of(operands, True).check(operands, INTEGER_TYPES)
        for number in slot.NORM_WEIGHTS[OUTPUT], slot.PROJECTION_WEIGHTS:
            require(number in operands, f"with 8-bit gates it needs {slot.ROLES[number]}")
        check_quantization(self.input, operands[slot.DATA], "the input")
        check_quantization(self.state, operands[slot.OUTPUT_STATE], "the output state")
        divisors = [quantization.scale for quantization in (self.state, *self.intermediates[3 * FORGET :])]
        require(min(divisors) > 0, "the scales of the output state and the intermediate tensors must be positive")
        return operands[slot.OUTPUT_STATE], operands[slot.CELL_STATE]

    def canonicalize(self, *values: Array) -> tuple[Array, Array]:
        """c = f*c + (1 - f)*g and h = o*tanh(c), where all are fractions of 15 bits."""
        operands = dict(zip(self.slots, values, strict=True))
        sums = np.stack([self._gate_sum(operands, gate) for gate in _GATES])
        weights, biases = (
            np.stack([operands[group[gate]] for gate in _GATES])[:, None] for group in (slot.NORM_WEIGHTS, slot.BIASES)
        )
        scales = np.array([self.weight_scales[slot.NORM_WEIGHTS[gate]] for gate in _GATES], np.float32)
        normalized = _normalize_layer(sums, weights, biases, scales[:, None, None])
        forget_gate = _activate("sigmoid", _GATE_SCALE, normalized[0])
        cell_gate = _activate("tanh", _GATE_SCALE, normalized[1])
        output_gate = _activate("sigmoid", _GATE_SCALE, normalized[2])
        kept = shift_ties_away(forget_gate * operands[slot.CELL_STATE].astype(np.int32), 15)
        update = shift_ties_away((ONE - forget_gate) * cell_gate, 15)
        cell = clipped(saturate(kept + update, 15), self.cell_limit).astype(np.int16)
        hidden = shift_ties_away(output_gate * _activate("tanh", CELL_SCALE, cell), 15)
        return self._project(operands, hidden), cell

    def _gate_sum(self, operands: Mapping[int, Array], gate: int) -> Array:
        total, input_share, state_share = self.intermediates[3 * gate : 3 * gate + 3]

        def share(data: Array, source: Quantization, number: int, narrow: Quantization) -> Array:
            ratio = float32_ratio(self.weight_scales[number], source.scale, narrow.scale)
            product = rescaled_product(operands[number], source.zero_point, ratio, "int32")(data)
            rounded = saturate(product + narrow.zero_point, 7) - narrow.zero_point
            return rescale(rounded, float32_ratio(narrow.scale, 1, total.scale))

        sums = share(operands[slot.DATA], self.input, slot.INPUT_WEIGHTS[gate], input_share)
        if gate != OUTPUT:
            sums = sums + share(operands[slot.OUTPUT_STATE], self.state, slot.RECURRENT_WEIGHTS[gate], state_share)
        return saturate(sums, 15).astype(np.float32)

    def _project(self, operands: Mapping[int, Array], hidden: Array) -> Array:
        sums = multiply_rows(hidden.astype(np.int64), operands[slot.PROJECTION_WEIGHTS].astype(np.int64))
        if slot.PROJECTION_BIAS in operands:
            sums = sums + operands[slot.PROJECTION_BIAS]
        ratio = float32_ratio(self.weight_scales[slot.PROJECTION_WEIGHTS], CELL_SCALE, self.state.scale)
        projected = saturate(rescale(sums, ratio, "WIDE") + self.state.zero_point, 7)
        return clipped(projected, self.projection_limit).astype(np.int8)


def _normalize_layer(sums: Array, weights: Array, biases: Array, scales: Array) -> Array:
    """Layer norm along the last axis, to int16 with `_GATE_SCALE`. The moments are added in order, in float32."""

    def accumulate(total: Array, squares: Array, value: Array) -> tuple[Array, Array]:
        return total + value, squares + value * value

    units = np.float32(sums.shape[-1])
    zeros = np.zeros((*sums.shape[:-1], 1), np.float32)
    total, squares = scan(accumulate, [zeros, zeros], [np.moveaxis(sums, -1, 0)[..., None]])
    mean = total / units
    variance = squares / units - mean * mean
    normalized = (sums - mean) * (1 / np.sqrt(np.where(variance == 0, 1e-8, variance)))
    real = normalized * weights.astype(np.float32) * scales + biases.astype(np.float32) * (scales / 1024)
    steps = real * (1 / _GATE_SCALE)
    # Rounding can leave the variance negative. On x86, NaN and all else that int32 cannot hold becomes its minimum.
    steps = np.where(np.abs(steps) < 2.0**31, np.clip(steps, -32768, 32767), -32768)
    return round_ties_away(steps, "int32").astype(np.int16)


def _activate(function: str, scale: float, value: Array) -> Array:
    return look_up(_activation_table(function, scale), value).astype(np.int32)


@cache
def _activation_table(function: str, scale: float) -> Array:
    """The float32 result for each int16, truncated to a fraction of 15 bits."""
    reals = every_value("int16").astype(np.float32) * np.float32(scale)
    results = c_function("tanh", reals) if function == "tanh" else 1 / (1 + c_function("exp", -reals))
    return saturate((results * 32768).astype(np.int32), 15).astype(np.int16)
