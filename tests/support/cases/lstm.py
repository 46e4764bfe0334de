"""Integer LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM. They keep state, so invoke them several times in a row."""

import itertools
from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import random_tensor, random_weights

# Where each group of operands starts. Gates are ordered input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _PEEPHOLE_WEIGHTS, _GATE_BIASES = 1, 5, 9, 12
_PROJECTION_WEIGHTS, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE, _NORM_WEIGHTS = 16, 17, 18, 19, 20
_CELL_GATE = 2
_FEATURES = ("cifg", "peephole", "projection", "norm")


def lstm(
    rng,
    layout,
    *,
    cifg=False,
    peephole=False,
    projection=False,
    norm=False,
    cell_clip=0.0,
    projection_clip=0.0,
    sizes=None,
    width=None,
    widen=False,
    cell_exponent=None,
    peephole_max=32767,
    input_count=24,
    intermediate_count=5,
):
    """`layout` is "step" for LSTM, or "time" or "batch" for the major axis of a sequence.

    `sizes` is the batch, steps, depth and units. A projection has `width` outputs: by default a few less than the
    units, or a few more with `widen`.
    """
    batch, steps, depth, units = sizes or (int(rng.integers(*span)) for span in [(2, 5), (5, 9), (5, 20), (17, 31)])
    change = int(rng.integers(2, 7)) * (1 if widen else -1)
    width = (width or max(1, units + change)) if projection else units
    leading = {"step": (batch,), "time": (steps, batch), "batch": (batch, steps)}[layout]
    x = random_tensor(rng, "int8", (*leading, depth), 2)
    y = random_tensor(rng, "int8", (*leading, width), 0.9, 0.15)
    hidden = random_tensor(rng, "int8", (0,), 0.9, 0.15) if projection else y.like((0,))

    inputs = [x] + [None] * 23
    for gate in range(cifg, 4):
        inputs[_INPUT_WEIGHTS + gate] = random_weights(rng, x, "int8", (units, depth), depth, 1.3)
        inputs[_RECURRENT_WEIGHTS + gate] = random_weights(rng, y, "int8", (units, width), width, 1.3)
        if peephole and gate != _CELL_GATE:
            inputs[_PEEPHOLE_WEIGHTS + min(gate, _CELL_GATE)] = _vector(rng.uniform(-0.8, 0.8, units), peephole_max)
        bias_scale = x.scale * inputs[_INPUT_WEIGHTS + gate].scale
        if norm:
            inputs[_NORM_WEIGHTS + gate] = _vector(rng.uniform(0.6, 1.8, units))
            bias_scale = inputs[_NORM_WEIGHTS + gate].scale / 1024
        inputs[_GATE_BIASES + gate] = _bias(rng.normal(0, 0.5, units), bias_scale)
    if projection:
        weights = inputs[_PROJECTION_WEIGHTS] = random_weights(rng, hidden, "int8", (width, units), units, 0.65)
        inputs[_PROJECTION_BIAS] = _bias(rng.normal(0, 0.1, width), hidden.scale * weights.scale)
    cell_scale = 2.0 ** (cell_exponent or int(rng.integers(-13, -9)))
    inputs[_OUTPUT_STATE] = y.like((batch, width), variable=True)
    inputs[_CELL_STATE] = Tensor("int16", (batch, units), cell_scale, variable=True)

    gate_sums = [Tensor("int16", (0,), 2.0**-12 * (rng.uniform(0.8, 2) if norm else 1)) for _ in range(4)]
    options = {"fused_activation_function": "TANH", "cell_clip": cell_clip, "proj_clip": projection_clip}
    if layout != "step":
        options["time_major"] = layout == "time"
    code = "LSTM" if layout == "step" else "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return Op(code, inputs[:input_count], y, options, [*gate_sums, hidden][:intermediate_count])


def with_8_bit_gates(rng, **keywords):
    layer = lstm(rng, "step", projection=True, norm=True, cell_exponent=-15, **keywords)
    bias = layer.inputs[_PROJECTION_BIAS]
    bias.data, bias.scale = bias.data * 256, bias.scale / 256  # the hidden value has 16 bits
    layer.intermediates = [
        tensor
        for _ in range(4)
        for tensor in (
            Tensor("int16", (0,), 2.0**-12 * rng.uniform(0.8, 2)),
            random_tensor(rng, "int8", (0,), 3),
            random_tensor(rng, "int8", (0,), 2),
        )
    ]
    return layer


def _vector(reals, largest=32767):
    scale = np.abs(reals).max() / largest
    return Tensor("int16", reals.shape, scale, data=np.round(reals / scale))


def _bias(reals, scale):
    return Tensor("int32", reals.shape, scale, data=np.round(reals / scale))


def _with_int16_activations(rng):
    layer = lstm(rng, "time")
    for tensor in layer.inputs[0], layer.inputs[_OUTPUT_STATE], layer.output:
        tensor.dtype, tensor.scale, tensor.zero_point = "int16", tensor.scale / 256, 0
    return layer


def _case(layout, *features, **keywords):
    return partial(lstm, layout=layout, **dict.fromkeys(features, True), **keywords)


def _every_combination():
    for count in range(len(_FEATURES) + 1):
        for features in itertools.combinations(_FEATURES, count):
            name, major = "_".join(features) or "plain", "batch" if count % 2 else "time"
            yield f"step_{name}", _case("step", *features)
            yield f"seq_{major}_major_{name}", _case(major, *features)


_FULL = ("peephole", "projection", "norm")

CASES = {
    **dict(_every_combination()),
    "seq_time_major_peephole_ties": _case("time", "peephole", peephole_max=3, cell_exponent=-12),
    "step_8_bit_gates": partial(with_8_bit_gates, cifg=True),
    "step_8_bit_gates_both_clips": partial(with_8_bit_gates, peephole=True, cell_clip=0.7, projection_clip=0.4),
    "step_cell_clip_20_inputs": _case("step", cell_clip=0.6, input_count=20),
    "step_full_both_clips": _case("step", *_FULL, cell_clip=0.8, projection_clip=0.4),
    "seq_time_major_full_both_clips": _case("time", *_FULL, cell_clip=0.8, projection_clip=0.4),
    "seq_batch_major_widening_projection_clip": _case("batch", "projection", widen=True, projection_clip=0.5),
}

REFUSED = {"seq_no_intermediates": _case("time", intermediate_count=0), "seq_int16": _with_int16_activations}
