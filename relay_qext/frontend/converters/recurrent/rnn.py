"""Simple recurrent layers, and SVDF."""

import numpy as np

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
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_rank, read_quantization, require
from relay_qext.op.recurrent import svdf as svdf_rules
from relay_qext.op.recurrent.float_cells import FloatRnn
from relay_qext.op.recurrent.floats import FUNCTIONS, dequantized
from relay_qext.op.recurrent.sequence import batch_size

_DYNAMIC_RANGE = "Weights may be int8 (dynamic range)."
_AUXILIARY_INPUT = 9
_FORWARD_AUXILIARY_WEIGHTS = 10
_BACKWARD_AUXILIARY_WEIGHTS = 11


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", types="float32", inputs=5, note=_DYNAMIC_RANGE)
def rnn(layer: Layer) -> Array:
    return _run(layer, Direction(sequence_input(layer)))


@converts(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    types="float32",
    inputs=9,
    note=_DYNAMIC_RANGE,
)
def bidirectional_rnn(layer: Layer) -> list[Array]:
    has_weights = layer.optional(_FORWARD_AUXILIARY_WEIGHTS) is not None
    return both_directions(layer, _AUXILIARY_INPUT, has_weights, lambda direction: _run(layer, direction))


@converts(
    "SVDF",
    types="int8 float32",
    inputs=3,
    note="With float32 input, weights may be int8. int8 applies no fused activation, as in the interpreter. Its state "
    "and time weights may be int8, as in TFLite Micro.",
)
def svdf(layer: Layer) -> Array:
    """The inputs are the data, the feature weights, the time weights, an optional bias, and the state."""
    data = layer.inputs[0]
    rank = layer.options["rank"]
    activation = layer.options["fused_activation_function"]
    types = [TensorType.of(value) for value in layer.inputs[:3]]
    shapes = svdf_rules.operand_shapes(types, rank, lambda index: describe_input(layer, index, svdf_rules.ROLES[index]))
    is_integer = data.dtype == np.int8
    if is_integer:
        dtypes = svdf_rules.integer_types(types[2].dtype)
    else:
        weight_type = float_weight_type(layer, 1)
        dtypes = ("float32", weight_type, weight_type, "float32", "float32")
    for index in (1, 2) if layer.optional(3) is None else (1, 2, 3):
        checked_input(layer, index, [dtypes[index]], shapes[index], svdf_rules.ROLES[index])
    bias = np.zeros(shapes[3], dtypes[3]) if layer.optional(3) is None else layer.inputs[3]
    state = layer.state(4, shapes[4])
    require(state.dtype == dtypes[4], f"{describe_input(layer, 4, 'the state')} must be {dtypes[4]}, got {state.dtype}")
    if is_integer:
        source, target = read_quantization(*layer.quantized(0)), read_quantization(*layer.quantized_output())
        feature_scale, time_scale, state_scale = (weight_scale(layer, index) for index in (1, 2, 4))
        zero_point = layer.quantized(4)[1] if state.dtype == np.int8 else 0
        wraps = layer.rounding == "WRAPPING"
        operator = svdf_rules.Svdf(rank, source, target, feature_scale, time_scale, state_scale, zero_point, wraps)
        output, state = operator(*layer.inputs[:3], bias, state)
    else:
        time_weights = dequantized(*float_weights(layer, [2]))
        sums, state = svdf_rules.filter_over_time(input_product(layer, data, [1]), time_weights, state, rank)
        output = FUNCTIONS[activation](sums + bias)
    layer.update(4, state)
    return output


def _run(layer: Layer, direction: Direction) -> Array:
    # These four are indices of the layer's inputs.
    weights, recurrent, bias, state = range(5, 9) if direction.is_backward else range(1, 5)
    data = direction.data
    time_major = bool(layer.options["time_major"])
    dtype = float_weight_type(layer, weights)
    check_rank(TensorType.of(layer.inputs[weights]), 2, describe_input(layer, weights, "the input weights"))
    units = layer.inputs[weights].shape[0]
    require(units, f"{describe_input(layer, weights, 'the input weights')} must not be empty")
    checked_input(layer, weights, [dtype], (units, data.shape[-1]), "the input weights")
    checked_input(layer, recurrent, [dtype], (units, units), "the recurrent weights")
    sums = checked_input(layer, bias, ["float32"], (units,), "the bias") + input_product(layer, data, [weights])
    if direction.auxiliary is not None:
        index = _BACKWARD_AUXILIARY_WEIGHTS if direction.is_backward else _FORWARD_AUXILIARY_WEIGHTS
        checked_input(layer, index, [dtype], (units, direction.auxiliary.shape[-1]), "the auxiliary weights")
        sums = sums + input_product(layer, direction.auxiliary, [index])
    matrix, scales = float_weights(layer, [recurrent])
    asymmetric = bool(layer.options["asymmetric_quantize_inputs"])
    cell = FloatRnn(layer.options["fused_activation_function"], time_major, scales, asymmetric)
    output, new_state = cell(sums, matrix, layer.state(state, (batch_size(data.shape, time_major), units)))
    layer.update(state, new_state)
    return output
