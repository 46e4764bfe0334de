"""The cell of TFLite's BASIC LSTM, from sums for the input, cell, forget and output gates, in that order."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_dtype, check_rank
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent import floats
from relay_qext.op.recurrent.sequence import check_operand
from relay_qext.quant import gates
from relay_qext.quant.fixed_point import multiply_high, saturate, shift_ties_away

CELL_INTEGER_BITS = 4


@dataclass(frozen=True)
class BasicLstmCell(Operator, name="basic_lstm_cell"):
    """Gives the output and the new cell state. From int16 sums and state, the output is uint8 with scale 2^-7."""

    def result_type(self, sums: TensorType, cell: TensorType) -> tuple[TensorType, ...]:
        check_dtype(cell.dtype, ("float32", "int16"), "the cell state")
        check_rank(cell, 2, "the cell state")
        check_operand(sums, [cell.dtype], (cell.shape[0], 4 * cell.shape[1]), "the sums")
        return TensorType(cell.shape, "uint8" if cell.dtype == "int16" else "float32"), cell

    def canonicalize(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        parts = [sums.reshape(cell.shape[0], 4, -1)[:, gate] for gate in range(4)]
        if cell.dtype == np.int16:
            return _integer_step(*(value.astype(np.int32) for value in (*parts, cell)))
        input_gate, cell_gate, forget_gate, output_gate = parts
        cell = floats.sigmoid(input_gate) * floats.tanh(cell_gate) + floats.sigmoid(forget_gate) * cell
        return floats.sigmoid(output_gate) * floats.tanh(cell), cell


def _integer_step(
    input_gate: Array, cell_gate: Array, forget_gate: Array, output_gate: Array, cell: Array
) -> tuple[Array, Array]:
    added = shift_ties_away(multiply_high(gates.sigmoid(input_gate), gates.tanh(cell_gate), 15), CELL_INTEGER_BITS)
    cell = saturate(added + multiply_high(gates.sigmoid(forget_gate), cell, 15), 15)
    squashed = gates.tanh(saturate(cell << (CELL_INTEGER_BITS - gates.GATE_INTEGER_BITS), 15))
    output = saturate(shift_ties_away(multiply_high(gates.sigmoid(output_gate), squashed, 15), 8), 7)
    return (output + 128).astype(np.uint8), cell.astype(np.int16)
