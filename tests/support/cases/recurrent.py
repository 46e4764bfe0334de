"""Float and dynamic-range LSTMs, the BASIC LSTM, RNNs and SVDF. `weights` is the type of a float layer's matrices."""

from functools import partial

import numpy as np

from tests.support.cases.dense import with_lowest_weights
from tests.support.cases.lstm import lstm
from tests.support.model_builder import Graph, Op, Tensor
from tests.support.random_tensors import random_tensor, random_weights, snap_scales, spanning, typical_reals

_FULL = {"peephole": True, "projection": True, "norm": True, "cell_clip": 0.8, "projection_clip": 0.4}
_SIZES = 2, 4, 7, 9  # batch, steps, depth and units
_LEADING = {"step": (2,), "time": (4, 2), "batch": (2, 4)}


def float_lstm(rng, layout, weights="float32", activation="TANH", asymmetric=False, diagonal=False, **variant):
    """The real numbers that an integer LSTM stands for. Its keywords apply."""
    source = lstm(rng, layout, **{"sizes": _SIZES, **variant})
    inputs = [
        x and _real(rng, x, weights if 1 <= i <= 11 or i == 16 else "float32") for i, x in enumerate(source.inputs)
    ]
    if diagonal:
        inputs[5:9] = [x and _stored(rng.uniform(-1, 1, x.shape[0]), "float32") for x in inputs[5:9]]
    options = source.options | {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric}
    return Op(source.code, inputs, Tensor("float32", source.output.shape), options)


def bidirectional_lstm(rng, layout, weights="float32", merge=False, auxiliary=None, asymmetric=False, **variant):
    """`auxiliary` is "weighted", or "backward" for a second input that only the backward pass reads."""
    passes = [float_lstm(rng, layout, weights, asymmetric=asymmetric, width=6, **variant) for _ in range(2)]
    x, (forward, backward) = passes[0].inputs[0], (one.inputs for one in passes)
    extra = [
        _matrix(rng, gate.shape, weights) if gate and auxiliary == "weighted" else None
        for gate in forward[1:5] + backward[1:5]
    ]
    inputs = [x, *forward[1:18], *backward[1:18], *forward[18:20], *backward[18:20], auxiliary and x.like(), *extra]
    options = passes[0].options | {"merge_outputs": merge}
    return Op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, _two_outputs(passes, merge), options)


def basic_lstm(rng, dtype, variable=True, cell_scale=2.0**-11):
    batch, depth, units = 3 if variable else 1, 11, 13
    x = Tensor(dtype, (batch, depth))
    cell, weights = Tensor(dtype, (batch, units)), _matrix(rng, (4 * units, depth + units), "float32")
    bias, sums = _stored(rng.normal(0, 0.5, 4 * units), "float32"), Tensor(dtype, (batch, 4 * units))
    if dtype == "uint8":
        x, cell = Tensor(dtype, x.shape, 2.0**-7, 128), Tensor("int16", cell.shape, cell_scale)
        weights, sums = random_weights(rng, x, dtype, weights.shape, depth, 1.5), Tensor("int16", sums.shape, 2.0**-12)
        bias = _bias(bias.data, x.scale * weights.scale)
    inputs = [x, x.like(cell.shape, variable), weights, bias, cell.like(variable=variable)]
    outputs = [x.like(cell.shape), cell, x.like((batch, depth + units)), sums]
    return Op("LSTM", inputs, outputs, {"kernel_type": "BASIC", "fused_activation_function": "TANH"})


def rnn(rng, layout, weights="float32", activation="TANH", asymmetric=False, units=9):
    x, state = Tensor("float32", (*_LEADING[layout], 7)), Tensor("float32", (2, units), variable=True)
    matrices = [_matrix(rng, (units, depth), weights) for depth in (7, units)]
    options = {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric}
    if layout != "step":
        options["time_major"] = layout == "time"
    inputs = [x, *matrices, _stored(rng.normal(0, 0.5, units), "float32"), state]
    code = "RNN" if layout == "step" else "UNIDIRECTIONAL_SEQUENCE_RNN"
    return Op(code, inputs, x.like((*_LEADING[layout], units)), options)


def bidirectional_rnn(rng, layout, weights="float32", merge=False, auxiliary=None, asymmetric=False):
    passes = [rnn(rng, layout, weights, asymmetric=asymmetric, units=units) for units in (9, 6)]
    x = passes[0].inputs[0]
    extra = [_matrix(rng, one.inputs[1].shape, weights) if auxiliary == "weighted" else None for one in passes]
    inputs = [x, *passes[0].inputs[1:], *passes[1].inputs[1:], auxiliary and x.like(), *extra]
    options = passes[0].options | {"merge_outputs": merge}
    return Op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, _two_outputs(passes, merge), options)


def svdf(rng, rank, memory, has_bias=True, ties=False, activation="RELU"):
    batch, depth, units = 3, int(rng.integers(5, 40)), int(rng.integers(9, 20))
    x, y = random_tensor(rng, "int8", (batch, depth)), random_tensor(rng, "int8", (batch, units), 3)
    state = spanning("int16", (batch, units * rank * memory), -5, 5).like(variable=True)
    features = random_weights(rng, x, "int8", (units * rank, depth), depth, 2)
    times = Tensor("int16", (units * rank, memory), 1 / 2000 / np.sqrt(rank * memory))
    times.data = rng.integers(-2000, 2000, times.shape)
    if ties:
        snap_scales([x, y, state, features, times])
    bias = _bias(rng.normal(0, 0.5, units), state.scale * times.scale) if has_bias else None
    return Op("SVDF", [x, features, times, bias, state], y, {"rank": rank, "fused_activation_function": activation})


def float_svdf(rng, weights, asymmetric=False, **variant):
    source = svdf(rng, **variant)
    inputs = [x and _real(rng, x, weights if i in (1, 2) else "float32") for i, x in enumerate(source.inputs)]
    options = source.options | {"asymmetric_quantize_inputs": asymmetric}
    return Op("SVDF", inputs, Tensor("float32", source.output.shape), options)


def _real(rng, tensor, dtype):
    if tensor.data is None:
        return Tensor("float32", tensor.shape, variable=tensor.variable)
    return _stored(typical_reals(rng, tensor), dtype)


def _stored(reals, dtype):
    """uint8 weights hold the bytes of int8 ones."""
    if dtype == "float32":
        return Tensor(dtype, reals.shape, data=reals)
    scale = np.abs(reals).max() / 127
    return Tensor(dtype, reals.shape, scale, data=np.round(reals / scale).astype(np.int8))


def _matrix(rng, shape, dtype):
    return _stored(rng.normal(0, 0.6 / np.sqrt(shape[1]), shape), dtype)


def _bias(reals, scale):
    return Tensor("int32", reals.shape, scale, data=np.round(reals / scale))


def _two_outputs(passes, merge):
    first, second = (one.output for one in passes)
    return first.like((*first.shape[:2], first.shape[2] + second.shape[2])) if merge else [first, second]


def _together(*makers):
    return lambda rng: Graph([make(rng) for make in makers])


def _two_layers(rng):
    first, second = float_lstm(rng, "batch"), float_lstm(rng, "batch", sizes=(2, 4, 9, 5))
    second.inputs[0] = first.output
    return [first, second]


CASES = {
    "float_lstm_step": partial(float_lstm, layout="step", input_count=20),
    "float_lstm_step_full": partial(float_lstm, layout="step", **_FULL),
    "float_lstm_two_layers": _two_layers,
    "float_lstm_cifg_full_widening": partial(float_lstm, layout="time", cifg=True, widen=True, **_FULL),
    "float_lstm_diagonal_relu6": partial(float_lstm, layout="time", diagonal=True, activation="RELU6"),
    "hybrid_lstm_step_uint8": partial(float_lstm, layout="step", weights="uint8", cifg=True, peephole=True),
    "hybrid_lstm_full": partial(float_lstm, layout="time", weights="int8", **_FULL),
    "hybrid_lstm_asymmetric": partial(float_lstm, layout="batch", weights="int8", asymmetric=True, projection=True),
    "hybrid_lstm_diagonal": partial(float_lstm, layout="batch", weights="int8", diagonal=True),
    "hybrid_lowest_weights": lambda rng: with_lowest_weights(
        float_lstm(rng, "step", "int8", projection=True, sizes=(2, 1, 15, 14), width=13)
    ),
    "bidirectional_lstm": partial(bidirectional_lstm, layout="time", peephole=True, projection=True),
    "bidirectional_lstm_stacked": partial(bidirectional_lstm, layout="batch", cifg=True, auxiliary="backward"),
    # Batch-major, the interpreter steps through the state by the merged output's width, and leaves its buffer.
    "bidirectional_lstm_hybrid_merged": partial(
        bidirectional_lstm, layout="time", weights="int8", merge=True, auxiliary="weighted", asymmetric=True
    ),
    "basic_lstm_float32": _together(*(partial(basic_lstm, dtype="float32", variable=x) for x in (True, False))),
    "basic_lstm_uint8": _together(*(partial(basic_lstm, dtype="uint8", variable=x) for x in (True, False))),
    "rnn_activations": _together(
        *(partial(rnn, layout="step", activation=x) for x in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1", "SIGN_BIT"))
    ),
    "rnn_sequences": _together(partial(rnn, layout="time"), partial(rnn, layout="batch", activation="RELU")),
    "hybrid_rnn": _together(
        partial(rnn, layout="step", weights="uint8"), partial(rnn, layout="batch", weights="int8", asymmetric=True)
    ),
    "bidirectional_rnn_merged": partial(bidirectional_rnn, layout="batch", merge=True, auxiliary="weighted"),
    "bidirectional_rnn_stacked": partial(bidirectional_rnn, layout="time", auxiliary="backward"),
    "bidirectional_rnn_hybrid": partial(bidirectional_rnn, layout="batch", weights="int8", auxiliary="weighted"),
    "svdf_int8": _together(partial(svdf, rank=1, memory=3), partial(svdf, rank=3, memory=1, has_bias=False)),
    "svdf_int8_ties": partial(svdf, rank=2, memory=4, ties=True),
    "svdf_float32": partial(float_svdf, weights="float32", rank=2, memory=3, activation="TANH"),
    "svdf_hybrid": _together(
        partial(float_svdf, weights="int8", rank=1, memory=3, asymmetric=True),
        partial(float_svdf, weights="uint8", rank=2, memory=2, has_bias=False, activation="NONE"),
    ),
}

REFUSED = {
    "svdf_int8_without_relu": partial(svdf, rank=1, memory=3, activation="NONE"),
    "basic_lstm_other_cell_scale": partial(basic_lstm, dtype="uint8", cell_scale=2.0**-12),
}
