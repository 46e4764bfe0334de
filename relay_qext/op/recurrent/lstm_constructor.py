"""`qext.op.lstm`: from arguments by gate to the operator's numbered operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_qext.op.arguments import read_quantization, require
from relay_qext.op.operator import Expression, constructor
from relay_qext.op.recurrent import lstm_operands as slot
from relay_qext.op.recurrent.lstm import Lstm

_NO_GATES = (None,) * len(slot.GATES)
_GATE_SCALE = 2.0**-12  # of a sum that goes straight to its activation


@constructor
def lstm(
    data: Expression,
    input_weights: Sequence[Expression],
    recurrent_weights: Sequence[Expression],
    biases: Sequence[Expression],
    output_state: Expression,
    cell_state: Expression,
    *,
    input_scale: Any,
    input_zero_point: Any,
    input_weight_scales: Sequence[Any],
    recurrent_weight_scales: Sequence[Any],
    state_scale: Any,
    state_zero_point: Any,
    cell_scale: Any,
    hidden_scale: Any = None,
    hidden_zero_point: Any = None,
    peephole_weights: Sequence[Expression] = _NO_GATES,
    peephole_scales: Sequence[Any] = _NO_GATES,
    norm_weights: Sequence[Expression] = _NO_GATES,
    norm_scales: Sequence[Any] = _NO_GATES,
    gate_scales: Sequence[Any] = _NO_GATES,
    projection_weights: Expression = None,
    projection_scale: Any = None,
    projection_bias: Expression = None,
    output_scale: Any = None,
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    time_major: bool = True,
    textbook_peephole: bool = False,
) -> Expression:
    """An int8 LSTM over one step [batch, depth] or a sequence. Returns the output and the two new states, as a tuple.

    Each list has an entry for the input, forget, cell and output gate, with None for what a gate lacks. If the input
    gate has no weights, it is one minus the forget gate. Matrices are int8 and biases int32. The cell state, the
    peepholes and the layer-norm weights are int16. With layer norm, `gate_scales` are those of the sums before it.

    The hidden value, before any projection, is by default quantized like the output state. The output is a raw copy
    of that state, so `output_scale` only serves to quantize `projection_clip`.

    By default the peephole is the interpreter's, which mistakes the output size for the number of units and rounds
    some ties up. With `textbook_peephole`, every unit sees its own cell, with one rounding.
    """
    operands = {
        slot.DATA: data,
        slot.OUTPUT_STATE: output_state,
        slot.CELL_STATE: cell_state,
        slot.PROJECTION_WEIGHTS: projection_weights,
        slot.PROJECTION_BIAS: projection_bias,
    }
    scales = {slot.PROJECTION_WEIGHTS: projection_scale}
    for name, group, values, their_scales in (
        ("input_weights", slot.INPUT_WEIGHTS, input_weights, input_weight_scales),
        ("recurrent_weights", slot.RECURRENT_WEIGHTS, recurrent_weights, recurrent_weight_scales),
        ("peephole_weights", slot.PEEPHOLE_WEIGHTS, peephole_weights, peephole_scales),
        ("norm_weights", slot.NORM_WEIGHTS, norm_weights, norm_scales),
    ):
        operands |= _by_slot(group, values, name)
        scales |= _by_slot(group, their_scales, f"the scales of {name}")
    require(peephole_weights[slot.CELL] is None, "the cell gate has no peephole")
    operands |= _by_slot(slot.BIASES, biases, "biases")
    operands = {number: value for number, value in sorted(operands.items()) if value is not None}
    weight_scales = [0.0] * len(slot.ROLES)
    for number in operands:
        if number in scales:
            weight_scales[number] = _read_scale(scales[number], f"the scale of {slot.ROLES[number]}")
    sum_scales = [
        _read_scale(scale, "with layer norm, gate_scales") if number in operands else _GATE_SCALE
        for number, scale in _by_slot(slot.NORM_WEIGHTS, gate_scales, "gate_scales").items()
    ]
    state = read_quantization(state_scale, state_zero_point)
    cell_scale = _read_scale(cell_scale, "cell_scale")
    hidden = read_quantization(
        state_scale if hidden_scale is None else hidden_scale,
        state_zero_point if hidden_zero_point is None else hidden_zero_point,
    )
    output_scale = state.scale if output_scale is None else _read_scale(output_scale, "output_scale")
    return Lstm(
        tuple(operands),
        tuple(weight_scales),
        read_quantization(input_scale, input_zero_point),
        state,
        hidden,
        cell_scale,
        tuple(sum_scales),
        quantized_clip(cell_clip, cell_scale, 32767),
        quantized_clip(projection_clip, output_scale, 127),
        bool(time_major),
        bool(textbook_peephole),
    )(*operands.values())


def _by_slot(group: dict[int, int], values: Sequence[Any], what: str) -> dict[int, Any]:
    require(hasattr(values, "__len__") and len(values) == len(slot.GATES), f"{what} must have an entry for each gate")
    return {number: values[gate] for gate, number in group.items()}


def _read_scale(value: Any, what: str) -> float:
    require(value is not None, f"{what} must be given")
    return read_quantization(value, 0).scale


def quantized_clip(clip: float, scale: float, most: int) -> int:
    require(clip >= 0, f"a clip must not be negative, got {clip}")
    with np.errstate(all="ignore"):
        return int(np.minimum(np.float32(clip) / np.float32(scale), most)) if clip else 0
