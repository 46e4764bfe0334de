"""LSTMs: of one step, of a sequence, and in both directions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.recurrent.basic_lstm import basic_lstm
from relay_qext.frontend.converters.recurrent.recurrence import (
    Direction,
    both_directions,
    checked_input,
    describe_input,
    float_weight_type,
    float_weights,
    input_product,
    sequence_input,
    weight_scale,
)
from relay_qext.frontend.layer import Layer, scale_and_zero_point
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import read_quantization, require
from relay_qext.op.recurrent import interpolating_lstm
from relay_qext.op.recurrent import lstm_operands as slot
from relay_qext.op.recurrent.float_cells import ABSENT, FloatLstm
from relay_qext.op.recurrent.floats import dequantized
from relay_qext.op.recurrent.lstm_constructor import quantized_clip
from relay_qext.op.recurrent.lstm_operands import INTEGER_TYPES, OUTPUT, LstmSizes, LstmTypes, gates_of
from relay_qext.op.recurrent.narrow_lstm import CELL_SCALE, NarrowLstm
from relay_qext.quant.parameters import Quantization

_STATES = (slot.OUTPUT_STATE, slot.CELL_STATE)
# For each pass of a bidirectional layer: the input that fills each slot, and the first of its auxiliary weights.
_FORWARD_INPUTS = (*range(18), 35, 36)
_BACKWARD_INPUTS = (0, *range(18, 35), 37, 38)
_FORWARD_AUXILIARY_WEIGHTS = 40
_BACKWARD_AUXILIARY_WEIGHTS = 44
_AUXILIARY_INPUT = 39


@converts(
    "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    types="int8 uint8 int16 float32",
    note="With float32 input, weights may be int8. uint8 is for the BASIC kernel. LSTM may have 8-bit gates "
    "(12 intermediates). Refused, since the interpreter "
    "leaves them undefined: in int8, a cell scale outside 2^-15 to 2^-9 and a peephole with more outputs than "
    "units; in float32, no activation. int16, which only TFLite Micro runs, is for a plain sequence.",
)
def lstm(layer: Layer) -> Array:
    if layer.options["kernel_type"] == "BASIC":
        return basic_lstm(layer)
    require(len(layer.inputs) in (20, 24), f"it must have 20 or 24 inputs, got {len(layer.inputs)}")
    data = sequence_input(layer)
    one_pass = _Pass.of(layer, tuple(range(len(layer.inputs))))
    if data.dtype == np.float32:
        return _run_float(one_pass, Direction(data))
    if layer.rounding == "INTERPOLATED" or data.dtype == np.int16:
        return _run_interpolating(one_pass, data)
    return _run_integer(one_pass, data)


@converts(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    types="float32",
    note="Weights may be int8 (dynamic range). Batch-major with merged outputs, each row keeps its own "
    "state; the interpreter's rows after the first read outside theirs.",
)
def bidirectional_lstm(layer: Layer) -> list[Array]:
    def run(direction: Direction) -> Array:
        if direction.is_backward:
            return _run_float(_Pass.of(layer, _BACKWARD_INPUTS), direction, _BACKWARD_AUXILIARY_WEIGHTS)
        return _run_float(_Pass.of(layer, _FORWARD_INPUTS), direction, _FORWARD_AUXILIARY_WEIGHTS)

    if layer.options["merge_outputs"] and not layer.options["time_major"] and sequence_input(layer).shape[0] > 1:
        layer.note_runtime_fault("batch-major with merged outputs, the runtime's later rows read outside their state")
    has_auxiliary_weights = layer.optional(_FORWARD_AUXILIARY_WEIGHTS + slot.FORGET) is not None
    return both_directions(layer, _AUXILIARY_INPUT, has_auxiliary_weights, run)


@dataclass(frozen=True)
class _Pass:
    """The operands of one pass over a sequence.

    A slot is an operand's position in a unidirectional LSTM. `indices` maps the number of each slot that is filled to
    the index of the layer's input that fills it.
    """

    layer: Layer
    indices: Mapping[int, int]

    @classmethod
    def of(cls, layer: Layer, indices: tuple[int, ...]) -> "_Pass":
        return cls(layer, {number: index for number, index in enumerate(indices) if layer.optional(index) is not None})

    @property
    def time_major(self) -> bool:
        return bool(self.layer.options["time_major"])

    def value(self, number: int) -> Array:
        return self.layer.inputs[self.indices[number]] if number in self.indices else None

    def scale(self, number: int) -> float | None:
        return weight_scale(self.layer, self.indices[number]) if number in self.indices else None

    def inputs_of(self, group: Mapping[int, int]) -> list[int]:
        """The layer's inputs for a group of slots, such as the biases, in the order of the gates."""
        return [self.indices[group[gate]] for gate in gates_of(self.indices) if group.get(gate) in self.indices]

    def checked_states(self, data: Array, types: LstmTypes, diagonal: bool = False) -> list[Array]:
        """Check every operand, and read the two states."""

        def name(number: int) -> str:
            return describe_input(self.layer, self.indices[number], slot.ROLES[number])

        operands = {number: TensorType.of(self.value(number)) for number in self.indices}
        operands[slot.DATA] = TensorType.of(data)
        sizes = LstmSizes.of(operands, self.time_major, name)
        shapes = dict(zip(_STATES, [(sizes.batch, sizes.width), (sizes.batch, sizes.units)], strict=True))
        operands |= {number: TensorType(shapes[number], operands[number].dtype) for number in shapes.keys() & operands}
        sizes.check(operands, types, name, diagonal)
        return [self.layer.state(self.indices[number], shape) for number, shape in shapes.items()]

    def finish(self, output: Array, *states: Array) -> Array:
        """Store the new states, and pass the output on."""
        for number, state in zip(_STATES, states, strict=True):
            self.layer.update(self.indices[number], state)
        return output


def _run_integer(one_pass: _Pass, data: Array) -> Array:
    layer = one_pass.layer
    intermediates = layer.record.intermediates
    states = one_pass.checked_states(data, INTEGER_TYPES)
    if len(intermediates) == 12 and layer.name == "LSTM":
        return _run_with_8_bit_gates(one_pass, states)
    require(len(intermediates) == 5, f"it must have 5 intermediate tensors, got {len(intermediates)}")

    def values(group: Mapping[int, int]) -> list[Array]:
        return [one_pass.value(group[gate]) if gate in group else None for gate in range(len(slot.GATES))]

    def scales(group: Mapping[int, int]) -> list[float | None]:
        return [one_pass.scale(group[gate]) if gate in group else None for gate in range(len(slot.GATES))]

    keywords: dict[str, Any] = {}
    keywords["input_scale"], keywords["input_zero_point"] = layer.quantized(slot.DATA)
    keywords["state_scale"], keywords["state_zero_point"] = layer.quantized(slot.OUTPUT_STATE)
    keywords["hidden_scale"], keywords["hidden_zero_point"] = scale_and_zero_point(intermediates[4])
    results = op.lstm(
        data,
        values(slot.INPUT_WEIGHTS),
        values(slot.RECURRENT_WEIGHTS),
        values(slot.BIASES),
        *states,
        input_weight_scales=scales(slot.INPUT_WEIGHTS),
        recurrent_weight_scales=scales(slot.RECURRENT_WEIGHTS),
        cell_scale=one_pass.scale(slot.CELL_STATE),
        peephole_weights=values(slot.PEEPHOLE_WEIGHTS),
        peephole_scales=scales(slot.PEEPHOLE_WEIGHTS),
        norm_weights=values(slot.NORM_WEIGHTS),
        norm_scales=scales(slot.NORM_WEIGHTS),
        gate_scales=[
            scale_and_zero_point(intermediates[gate])[0] if number in one_pass.indices else None
            for gate, number in slot.NORM_WEIGHTS.items()
        ],
        projection_weights=one_pass.value(slot.PROJECTION_WEIGHTS),
        projection_scale=one_pass.scale(slot.PROJECTION_WEIGHTS),
        projection_bias=one_pass.value(slot.PROJECTION_BIAS),
        output_scale=layer.quantized_output()[0],
        cell_clip=layer.options["cell_clip"],
        projection_clip=layer.options["proj_clip"],
        time_major=one_pass.time_major,
        **keywords,
    )
    return one_pass.finish(*results)


def _run_interpolating(one_pass: _Pass, data: Array) -> Array:
    layer = one_pass.layer
    if tuple(one_pass.indices) != interpolating_lstm.SLOTS or data.ndim != 3:
        raise UnsupportedError("int16 input, except for a sequence without CIFG, peepholes, projection or layer norm")
    states = one_pass.checked_states(data, interpolating_lstm.TYPES[data.dtype.name])

    def quantization(number: int) -> Quantization:
        return read_quantization(one_pass.scale(number), layer.quantized(number)[1])

    cell = interpolating_lstm.InterpolatingLstm(
        quantization(slot.DATA),
        quantization(slot.OUTPUT_STATE),
        tuple(map(quantization, slot.INPUT_WEIGHTS.values())),
        tuple(map(quantization, slot.RECURRENT_WEIGHTS.values())),
        quantization(slot.CELL_STATE).scale,
        float(layer.options["cell_clip"]),
        one_pass.time_major,
    )
    weights = [one_pass.value(number) for number in one_pass.indices if number not in (slot.DATA, *_STATES)]
    return one_pass.finish(*cell(data, *weights, *states))


def _run_with_8_bit_gates(one_pass: _Pass, states: list[Array]) -> Array:
    layer = one_pass.layer
    cell_scale, cell_clip = one_pass.scale(slot.CELL_STATE), layer.options["cell_clip"]
    require(cell_scale == CELL_SCALE, f"with 8-bit gates the cell state's scale must be 2^-15, got {cell_scale}")
    scaled = {*slot.INPUT_WEIGHTS.values(), *slot.RECURRENT_WEIGHTS.values(), *slot.NORM_WEIGHTS.values()}
    scaled.add(slot.PROJECTION_WEIGHTS)
    cell = NarrowLstm(
        tuple(one_pass.indices),
        tuple((one_pass.scale(number) or 0.0) if number in scaled else 0.0 for number in range(len(slot.ROLES))),
        read_quantization(*layer.quantized(slot.DATA)),
        read_quantization(*layer.quantized(slot.OUTPUT_STATE)),
        tuple(read_quantization(*scale_and_zero_point(tensor)) for tensor in layer.record.intermediates),
        quantized_clip(cell_clip, CELL_SCALE, 32767) if cell_clip < 1 else 0,
        quantized_clip(layer.options["proj_clip"], layer.quantized_output()[0], 127),
    )
    operands = {number: one_pass.value(number) for number in one_pass.indices} | dict(zip(_STATES, states, strict=True))
    output, cell_state = cell(*operands.values())
    return one_pass.finish(output, output, cell_state)


def _run_float(one_pass: _Pass, direction: Direction, first_auxiliary: int = 0) -> Array:
    layer = one_pass.layer
    options = layer.options
    if options["fused_activation_function"] == "NONE":
        raise UnsupportedError("no activation, which the interpreter leaves undefined")
    require(slot.INPUT_WEIGHTS[OUTPUT] in one_pass.indices, f"it lacks {slot.ROLES[slot.INPUT_WEIGHTS[OUTPUT]]}")
    dtype = float_weight_type(layer, one_pass.indices[slot.INPUT_WEIGHTS[OUTPUT]])
    diagonal = np.ndim(one_pass.value(slot.RECURRENT_WEIGHTS[OUTPUT])) == 1
    states = one_pass.checked_states(direction.data, LstmTypes("float32", dtype, dtype, "float32", "float32"), diagonal)

    def joined(indices: list[int]) -> tuple[Array, tuple[float, ...]]:
        return float_weights(layer, indices) if indices else (ABSENT, ())

    def single(number: int) -> tuple[Array, tuple[float, ...]]:
        return joined([one_pass.indices[number]] if number in one_pass.indices else [])

    bias, _ = joined(one_pass.inputs_of(slot.BIASES))
    norm, _ = joined(one_pass.inputs_of(slot.NORM_WEIGHTS))
    has_norm = norm.ndim > 0
    sums = input_product(layer, direction.data, one_pass.inputs_of(slot.INPUT_WEIGHTS))
    if not has_norm:  # with layer normalization, the cell adds the bias after normalizing
        sums = bias + sums
    if direction.auxiliary is not None:
        indices = [first_auxiliary + gate for gate in gates_of(one_pass.indices)]
        for index in indices:
            checked_input(
                layer, index, [dtype], (states[1].shape[1], direction.auxiliary.shape[2]), "the auxiliary weights"
            )
        sums = sums + input_product(layer, direction.auxiliary, indices)
    recurrent, recurrent_scales = joined(one_pass.inputs_of(slot.RECURRENT_WEIGHTS))
    projection, projection_scales = single(slot.PROJECTION_WEIGHTS)
    projection_bias, _ = single(slot.PROJECTION_BIAS)
    cell = FloatLstm(
        options["fused_activation_function"],
        one_pass.time_major,
        recurrent_scales,
        bool(options["asymmetric_quantize_inputs"]),
        projection_scales,
        options["cell_clip"],
        options["proj_clip"],
    )
    peepholes = dequantized(*joined(one_pass.inputs_of(slot.PEEPHOLE_WEIGHTS)))
    norm_bias = bias if has_norm else ABSENT
    return one_pass.finish(*cell(sums, recurrent, *states, peepholes, norm, norm_bias, projection, projection_bias))
