"""The loops of float and dynamic-range LSTMs and RNNs.

The input's share of the sums does not depend on the state, so it is computed beforehand, bias included.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent.floats import FUNCTIONS, product, sigmoid
from relay_qext.op.recurrent.lstm_operands import CELL, FORGET, GATES, INPUT, OUTPUT
from relay_qext.op.recurrent.sequence import batch_size, check_operand, recur

ABSENT = np.zeros((), np.float32)  # an optional operand is a scalar when it is left out

_WEIGHT_TYPES = ("float32", "int8")
_VARIANCE_FLOOR = 1e-8


@dataclass(frozen=True)
class FloatCell(Operator):
    """The operands begin with the sums, the recurrent weights and the state. The results are the output and states."""

    activation: str
    time_major: bool
    recurrent_scales: tuple[float, ...]  # of int8 weights, by gate
    asymmetric: bool  # how the operand of int8 weights is quantized

    def output_type(self, sums: TensorType, weights: TensorType, state: TensorType) -> TensorType:
        batch, width = batch_size(sums.shape, self.time_major), state.shape[-1]
        check_operand(sums, ["float32"], sums.shape, "the sums")
        weight_shape = (sums.shape[-1], width) if weights.rank > 1 else (sums.shape[-1],)
        check_operand(weights, _WEIGHT_TYPES, weight_shape, "the recurrent weights")
        check_operand(state, ["float32"], (batch, width), "the state")
        return TensorType((*sums.shape[:-1], width), "float32")

    def from_state(self, state: Array, weights: Array) -> Array:
        """The state's share of the sums. Weights of rank 1 hold the diagonal of each gate's matrix."""
        if weights.ndim == 2:
            return product(state, weights, self.recurrent_scales, self.asymmetric)
        return (state[:, None] * weights.reshape(-1, state.shape[1])).reshape(state.shape[0], -1)


@dataclass(frozen=True)
class FloatRnn(FloatCell, name="float_rnn"):
    def result_type(self, sums: TensorType, weights: TensorType, state: TensorType) -> tuple[TensorType, ...]:
        return self.output_type(sums, weights, state), state

    def canonicalize(self, sums: Array, weights: Array, state: Array) -> tuple[Array, ...]:
        def step(from_input: Array, state: Array) -> tuple[Array]:
            return (FUNCTIONS[self.activation](from_input + self.from_state(state, weights)),)

        return recur(step, [state], sums, self.time_major)


@dataclass(frozen=True)
class FloatLstm(FloatCell, name="float_lstm", arity=9):
    """The last five operands are the peepholes, and the weights and bias of the layer norm and of the projection.

    Sums and weights hold the gates side by side: four, or three if the input gate is coupled to the forget gate.
    """

    projection_scales: tuple[float, ...]
    cell_clip: float
    projection_clip: float

    def result_type(
        self, sums: TensorType, weights: TensorType, state: TensorType, cell: TensorType, *optional: TensorType
    ) -> tuple[TensorType, ...]:
        output = self.output_type(sums, weights, state)
        total, units, width = sums.shape[-1], cell.shape[-1], state.shape[1]
        check_operand(cell, ["float32"], (state.shape[0], units), "the cell state")
        shapes = {
            "the peephole weights": (total - units,),
            "the layer-norm weights": (total,),
            "the layer-norm bias": (total,),
            "the projection weights": (width, units),
            "the projection bias": (width,),
        }
        for operand, (what, shape) in zip(optional, shapes.items(), strict=True):
            dtypes = _WEIGHT_TYPES if len(shape) == 2 else ("float32",)
            check_operand(operand, dtypes, shape if operand.rank else (), what)
        return output, state, cell

    def canonicalize(
        self, sums: Array, weights: Array, state: Array, cell: Array, *optional: Array
    ) -> tuple[Array, ...]:
        peepholes, norm_weights, norm_bias, projection_weights, projection_bias = optional
        units, activate = cell.shape[1], FUNCTIONS[self.activation]
        gate_count = sums.shape[-1] // units
        gates = range(len(GATES))[-gate_count:]  # a coupled input gate, the first, is left out
        peephole_gates = [gate for gate in gates if gate != CELL and peepholes.ndim]

        def part(joined: Array, index: int) -> Array:
            return joined[..., index * units : (index + 1) * units]

        def gate_sum(totals: Array, gate: int, cell: Array) -> Array:
            index = gates.index(gate)
            total = part(totals, index)
            if gate in peephole_gates:
                total = total + part(peepholes, peephole_gates.index(gate)) * cell
            if norm_weights.ndim:
                total = _normalized(total) * part(norm_weights, index) + part(norm_bias, index)
            return total

        def step(from_input: Array, state: Array, cell: Array) -> tuple[Array, Array]:
            totals = from_input + self.from_state(state, weights)
            forget_gate = sigmoid(gate_sum(totals, FORGET, cell))
            input_gate = sigmoid(gate_sum(totals, INPUT, cell)) if INPUT in gates else 1 - forget_gate
            cell = _clipped(forget_gate * cell + input_gate * activate(gate_sum(totals, CELL, cell)), self.cell_clip)
            hidden = sigmoid(gate_sum(totals, OUTPUT, cell)) * activate(cell)
            if not projection_weights.ndim:
                return hidden, cell
            projected = product(hidden, projection_weights, self.projection_scales, self.asymmetric)
            return _clipped(projected + projection_bias, self.projection_clip), cell

        return recur(step, [state, cell], sums, self.time_major)


def _normalized(value: Array) -> Array:
    deviation = value - np.sum(value, axis=-1, keepdims=True) / value.shape[-1]
    variance = np.sum(deviation * deviation, axis=-1, keepdims=True) / value.shape[-1]
    return deviation * (1 / np.sqrt(variance + _VARIANCE_FLOOR))


def _clipped(value: Array, limit: float) -> Array:
    # In this order NaN becomes the upper limit, as in the reference.
    return np.maximum(np.minimum(value, limit), -limit) if limit > 0 else value
