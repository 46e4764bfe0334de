"""The integer LSTM: int8 activations and weights, with gates and cell state in 16 bits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from relay_qext.graph import Array, TensorType, take
from relay_qext.op.arguments import check_quantization, require
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent import lstm_operands as slot
from relay_qext.op.recurrent.lstm_operands import CELL, FORGET, INPUT, INTEGER_TYPES, OUTPUT, LstmSizes, gates_of
from relay_qext.op.recurrent.sequence import recur, rescaled_product, sum_of_shares
from relay_qext.quant.fixed_point import saturate, shift_ties_away
from relay_qext.quant.gates import ONE, normalize_layer, sigmoid, tanh
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier, float32_ratio, rescale, round_twice_up

Operands = Mapping[int, Array]
Peephole = Callable[[Array], Array]  # from the cell state to its share of a gate's sum

_PEEPHOLE_BLOCK = 16  # lanes of the interpreter's vector loop


@dataclass(frozen=True)
class Lstm(Operator, name="lstm"):
    """The results are the output, the output state and the cell state."""

    slots: tuple[int, ...]  # TFLite's number for each operand
    weight_scales: tuple[float, ...]  # by slot
    input: Quantization
    state: Quantization
    hidden: Quantization
    cell_scale: float
    gate_scales: tuple[float, ...]
    cell_limit: int  # the clips as integers; 0 for none
    projection_limit: int
    time_major: bool
    textbook_peephole: bool

    @property
    def cell_exponent(self) -> int:
        return round(math.log2(self.cell_scale))

    def result_type(self, *types: TensorType) -> tuple[TensorType, ...]:
        operands = dict(zip(self.slots, types, strict=True))
        sizes = LstmSizes.of(operands, self.time_major)
        sizes.check(operands, INTEGER_TYPES)
        data, state = operands[slot.DATA], operands[slot.OUTPUT_STATE]
        check_quantization(self.input, data, "the input")
        check_quantization(self.state, state, "the output state")
        check_quantization(self.hidden, state, "the hidden value")
        divisors = self.state.scale, self.hidden.scale, self.cell_scale, *self.gate_scales
        require(min(divisors) > 0, "the scales of the states, the hidden value and the gates must be positive")
        require(
            -15 <= self.cell_exponent <= -9 and abs(math.log2(self.cell_scale) - self.cell_exponent) < 1e-3,
            f"the cell state's scale must be a power of two from 2^-15 to 2^-9, got {self.cell_scale}",
        )
        require(
            slot.PEEPHOLE_WEIGHTS[OUTPUT] not in operands or self.textbook_peephole or sizes.width <= sizes.units,
            f"the interpreter's peephole is undefined with more outputs ({sizes.width}) than units ({sizes.units})",
        )
        return TensorType((*data.shape[:-1], sizes.width), "int8"), state, operands[slot.CELL_STATE]

    def canonicalize(self, *values: Array) -> tuple[Array, ...]:
        """The input's share of every gate and step is one product, outside the loop."""
        operands = dict(zip(self.slots, values, strict=True))
        has_norm = slot.NORM_WEIGHTS[OUTPUT] in operands
        bias = None if has_norm else _joined(operands, slot.BIASES)
        sums = self._gate_product(operands, slot.INPUT_WEIGHTS, self.input, "int16", bias)(operands[slot.DATA])
        recurrent = self._gate_product(operands, slot.RECURRENT_WEIGHTS, self.state, "int32")
        peepholes = {
            gate: self._peephole(operands, gate) for gate, number in slot.PEEPHOLE_WEIGHTS.items() if number in operands
        }

        def step(from_input: Array, state: Array, cell: Array) -> tuple[Array, Array]:
            return self._step(operands, peepholes, (from_input, recurrent(state)), cell.astype(np.int32))

        return recur(step, [operands[slot.OUTPUT_STATE], operands[slot.CELL_STATE]], sums, self.time_major)

    def _gate_product(
        self, operands: Operands, group: Mapping[int, int], source: Quantization, dtype: str, bias: Array = None
    ) -> partial[Array]:
        """Multiplies by the weights of all gates, and rescales to each gate's scale."""
        ratios = [
            float32_ratio(self.weight_scales[group[gate]], source.scale, self.gate_scales[gate])
            for gate in gates_of(operands)
        ]
        weights = _joined(operands, group)
        row_ratios = np.repeat(ratios, weights.shape[0] // len(ratios))
        return rescaled_product(weights, source.zero_point, row_ratios, dtype, bias)

    def _step(
        self, operands: Operands, peepholes: Mapping[int, Peephole], shares: tuple[Array, Array], cell: Array
    ) -> tuple[Array, Array]:
        """c = f*c + i*g and h = o*tanh(c), where the gates i, f, g and o are fractions of 15 bits."""
        gates, units = gates_of(operands), cell.shape[1]

        def gate_sum(gate: int, cell: Array) -> Array:
            total = sum_of_shares(shares, gates.index(gate), units)
            if gate in peepholes:
                total = saturate(total + peepholes[gate](cell), 15).astype(np.int32)
            if (norm := slot.NORM_WEIGHTS[gate]) in operands:
                total = normalize_layer(total, operands[norm], operands[slot.BIASES[gate]], self.weight_scales[norm])
            return total

        forget_gate = sigmoid(gate_sum(FORGET, cell))
        input_gate = sigmoid(gate_sum(INPUT, cell)) if INPUT in gates else ONE - forget_gate
        update = shift_ties_away(input_gate * tanh(gate_sum(CELL, cell)), 30 + self.cell_exponent)
        kept = shift_ties_away(forget_gate * cell, 15)
        new_cell = clipped(saturate(kept + update, 15), self.cell_limit).astype(np.int16)
        cell = new_cell.astype(np.int32)
        product = sigmoid(gate_sum(OUTPUT, cell)) * tanh(cell, 15 + self.cell_exponent)
        return self._output(operands, rescale(product, float32_ratio(2.0**-30, 1, self.hidden.scale))), new_cell

    def _peephole(self, operands: Operands, gate: int) -> Peephole:
        """A gate's peephole, with two quirks of the interpreter unless `textbook_peephole` is set.

        The interpreter cuts the flat cell state into rows as long as the output, instead of the number of units. With a
        narrower output, cells meet the wrong weights and the last ones get none. And its vector loop, which takes the
        whole blocks of each row, rounds ties up.
        """
        number = slot.PEEPHOLE_WEIGHTS[gate]
        batch, units = operands[slot.CELL_STATE].shape
        ratio = float32_ratio(2.0**self.cell_exponent, self.weight_scales[number], self.gate_scales[gate])
        weights = operands[number].astype(np.int32)
        ties_up = np.zeros((), bool)
        if not self.textbook_peephole:
            rows = batch if self.time_major or operands[slot.DATA].ndim == 2 else 1
            width = operands[slot.OUTPUT_STATE].shape[1]
            row, column = np.divmod(np.arange(rows * units).reshape(rows, units), width)
            weights = take(weights, column) * (row < rows).astype(np.int32)
            ties_up = column < width - width % _PEEPHOLE_BLOCK
        return lambda cell: round_twice_up(weights * cell, Multiplier.of(ratio), where=ties_up)

    def _output(self, operands: Operands, hidden: Array) -> Array:
        """Before a projection, the interpreter gives the hidden zero point the opposite sign."""
        if slot.PROJECTION_WEIGHTS not in operands:
            return saturate(hidden + self.hidden.zero_point, 7).astype(np.int8)
        weights, bias = operands[slot.PROJECTION_WEIGHTS], operands.get(slot.PROJECTION_BIAS)
        ratio = float32_ratio(self.weight_scales[slot.PROJECTION_WEIGHTS], self.hidden.scale, self.state.scale)
        # The negated zero point need not fit int8, so its share of the sums goes into the bias.
        offset = self.hidden.zero_point * np.sum(weights, axis=1, dtype=np.int32)
        project = rescaled_product(weights, 0, ratio, "int32", offset if bias is None else bias + offset)
        projected = project(saturate(hidden - self.hidden.zero_point, 7).astype(np.int8))
        return clipped(saturate(projected + self.state.zero_point, 7), self.projection_limit).astype(np.int8)


def _joined(operands: Operands, group: Mapping[int, int]) -> Array:
    return np.concatenate([operands[group[gate]] for gate in gates_of(operands)])


def clipped(value: Array, limit: int) -> Array:
    return np.clip(value, -limit, limit) if limit else value
