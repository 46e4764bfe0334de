"""Recurrent layers: their state, their size, their errors, and `qext.op.lstm` in the hosts' own pipelines."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.quant import gates
from tests.support.cases import draw
from tests.support.cases.lstm import lstm, with_8_bit_gates
from tests.support.cases.recurrent import bidirectional_lstm, float_lstm, rnn, svdf
from tests.support.evaluation import evaluator
from tests.support.exactness import assert_runs_like_interpreter, assert_same, assert_three_ways, seeded_feeds
from tests.support.hosts import constant, module_of, operator_names, stock_build
from tests.support.model_builder import Graph, Tensor, serialize
from tests.support.oracle import run_reference

FULL = {"peephole": True, "projection": True, "norm": True, "cell_clip": 0.8, "projection_clip": 0.4}


def build(make=lstm, *arguments, **keywords):
    return make(np.random.default_rng(5), *arguments, **keywords)


def with_states_as_outputs(layer):
    return serialize(Graph([layer], outputs=[layer.output, *(x for x in layer.inputs if x and x.variable)]))


@pytest.mark.parametrize(
    "layer",
    [build(lstm, "step", cifg=True), build(lstm, "time", **FULL), build(float_lstm, "batch"), build(svdf, 2, 3)],
    ids=["step", "sequence", "float", "svdf"],
)
def test_state_carries_over_and_resets(layer):
    content = with_states_as_outputs(layer)
    model, feeds = qext.compile(content), seeded_feeds(content, count=5)
    for _ in range(2):
        assert_runs_like_interpreter(model.run, content, feeds)
        model.reset()


@pytest.mark.parametrize("exponent", range(-15, -8))
def test_every_cell_scale(exponent):
    content = with_states_as_outputs(build(lstm, "time", sizes=(4, 30, 5, 16), cell_exponent=exponent))
    assert_runs_like_interpreter(qext.compile(content).run, content)


@pytest.mark.parametrize("layout", ["time", "batch"])
def test_peephole_quirks_reach_the_cell_state(layout):
    variant = {"projection": True, "width": 19, "sizes": (3, 6, 5, 35), "peephole_max": 3, "cell_exponent": -12}
    layer = build(lstm, layout, peephole=True, **variant)
    for weights in layer.inputs[9:12]:
        weights.scale = 0.25  # makes ties
    assert_three_ways(with_states_as_outputs(layer))


def test_weights_may_be_inputs():
    """The interpreter crashes on such a file, so the reference has the same weights as constants."""
    layer = build(lstm, "time", peephole=True, projection=True, sizes=(2, 3, 4, 8))
    reference, weights = serialize(layer), []
    for tensor in (layer.inputs[index] for index in (2, 7, 10, 16)):
        weights.append(tensor.data.astype(tensor.dtype))
        tensor.data = None
    model = qext.compile(serialize(layer))
    assert_runs_like_interpreter(lambda x: model.run(x, *weights), reference)


@pytest.mark.parametrize(("make", "layout"), [(lstm, "step"), (lstm, "time"), (lstm, "batch"), (float_lstm, "batch")])
def test_batch_8_from_a_file_saved_at_batch_1(make, layout):
    single, eight = (build(make, layout, sizes=(batch, 3, 5, 6), projection=True) for batch in (1, 8))
    single.inputs[0].name = "x"
    model = qext.compile(serialize(single), shape_dict={"x": eight.inputs[0].shape})
    assert_runs_like_interpreter(model.run, serialize(eight))


def test_code_does_not_grow_with_the_sequence():
    def size(steps):
        module, _ = qext.frontend.from_tflite(serialize(build(lstm, "batch", sizes=(1, steps, 5, 8))))
        assert operator_names(module).count("qext.lstm") == 1
        return len(str(qext.transform.SelectKernels("llvm")(module)).splitlines())

    assert size(5000) < 1.05 * size(5)


@pytest.mark.parametrize(
    "name",
    [
        "lstm__step_cell_clip_20_inputs",
        "lstm__seq_batch_major_widening_projection_clip",
        "recurrent__svdf_int8_ties",
        "recurrent__bidirectional_rnn_merged",
    ],
)
def test_stock_builds_take_state_as_trailing_inputs_and_outputs(name):
    content = draw(name)
    module, params = qext.frontend.from_tflite(content)
    run, feeds = stock_build(module), seeded_feeds(content)
    state = list(params.values())
    for feed, expected in zip(feeds, run_reference(content, feeds), strict=True):
        results = run(*feed, *state)
        assert_same(results[: len(expected)], expected)
        state = results[len(expected) :]


def test_gate_functions_are_near_the_real_ones():
    values = np.arange(-32768, 32768, dtype=np.int32)
    assert np.abs(gates.sigmoid(values) - 32768 / (1 + np.exp(-values / 4096))).max() < 16
    for bits in range(7):
        assert np.abs(gates.tanh(values, bits) - 32768 * np.tanh(values * 2.0 ** (bits - 15))).max() < 32


class TestTextbookPeephole:
    """Scales are powers of two, so that the model below needs no multipliers. More outputs than units are allowed."""

    STEPS, BATCH, DEPTH, UNITS = 5, 3, 4, 20

    def operands(self, width):
        rng, units = np.random.default_rng(width), self.UNITS
        return (
            rng.integers(-128, 128, (self.STEPS, self.BATCH, self.DEPTH), np.int8),
            rng.integers(-60, 60, (4, units, self.DEPTH), np.int8),
            rng.integers(-20, 20, (4, units, width), np.int8),
            rng.integers(-999, 999, (4, units), np.int32),
            rng.integers(-3, 4, (4, units), np.int16),
            rng.integers(-60, 60, (width, units), np.int8),
        )

    def call(self, x, input_weights, recurrent_weights, biases, peepholes, projection, textbook=True):
        return qext.op.lstm(
            x,
            input_weights,
            recurrent_weights,
            biases,
            np.zeros((self.BATCH, len(projection)), np.int8),
            np.zeros((self.BATCH, self.UNITS), np.int16),
            input_scale=constant(np.float32(2.0**-7)),
            input_zero_point=0,
            input_weight_scales=[2.0**-5] * 4,
            recurrent_weight_scales=[2.0**-5] * 4,
            state_scale=2.0**-7,
            state_zero_point=0,
            cell_scale=2.0**-12,
            peephole_weights=[*peepholes[:2], None, peepholes[3]],
            peephole_scales=[0.5] * 4,
            projection_weights=projection,
            projection_scale=2.0**-7,
            textbook_peephole=textbook,
        )

    def model(self, x, input_weights, recurrent_weights, biases, peepholes, projection):
        def nearest(value):
            return (np.sign(value) * np.floor(np.abs(value) + 0.5)).astype(np.int64)

        def twice(value, shift):
            """Times 2^-shift: a half with ties up, then the rest with ties away from zero."""
            return nearest(np.floor(value / 2 + 0.5) / 2 ** (shift - 1))

        def saturate(value, bits=15):
            return np.clip(value, -(2**bits), 2**bits - 1)

        def gate(total, weights, cell):
            return gates.sigmoid(saturate(total + twice(weights * cell, 1)))

        state = np.zeros((self.BATCH, len(projection)), int)
        cell = np.zeros((self.BATCH, self.UNITS), int)
        outputs = []
        for row in x.astype(int):
            sums = [
                saturate(saturate(row @ from_input.T + bias) + state @ from_state.T)
                for from_input, from_state, bias in zip(input_weights, recurrent_weights, biases, strict=True)
            ]
            input_gate = gate(sums[0], peepholes[0], cell)
            forget_gate = gate(sums[1], peepholes[1], cell)
            cell = saturate(nearest(forget_gate * cell / 2**15) + nearest(input_gate * gates.tanh(sums[2]) / 2**18))
            output_gate = gate(sums[3], peepholes[3], cell)
            hidden = saturate(twice(output_gate * gates.tanh(cell), 23), 7)
            state = saturate(twice(hidden @ projection.T, 7), 7)
            outputs.append(state)
        return [np.int8(outputs), np.int8(state), np.int16(cell)]

    @pytest.mark.parametrize("width", [17, 23])
    def test_equals_a_numpy_model(self, width):
        x, *weights = self.operands(width)
        module, expected = module_of(lambda data: self.call(data, *weights), x), self.model(x, *weights)
        assert_same(self.call(x, *weights), expected)
        assert_same(qext.compile(module).run(x), expected)
        assert_same(stock_build(module)(x), expected)
        assert_same(stock_build(qext.transform.Canonicalize()(module))(x), expected)

    def test_differs_from_the_interpreter_with_a_narrow_output(self):
        operands = self.operands(17)
        assert not np.array_equal(self.call(*operands)[2], self.call(*operands, textbook=False)[2])


def _replaced(layer, index, shape=None, **changes):
    tensor = layer.inputs[index]
    if shape:
        changes |= {"shape": shape, "data": None if tensor.data is None else np.zeros(shape)}
    layer.inputs[index] = Tensor(**vars(tensor) | changes | {"name": "culprit"})
    return layer


def _without(layer, index):
    layer.inputs[index] = None
    return layer


def _projected(**keywords):
    return build(lstm, "time", **{"sizes": (2, 3, 5, 8), "width": 6, **FULL, **keywords})


ERRORS = [
    (_replaced(_projected(), 2, (6, 5)), r"forget gate's input weights 'culprit' must have shape \[8, 5\]"),
    (_replaced(_projected(), 7, (8, 8)), r"cell gate's recurrent weights 'culprit' must have shape \[8, 6\]"),
    (_replaced(_projected(), 11, (6,)), r"output gate's peephole weights 'culprit' must have shape \[8\]"),
    (_replaced(_projected(), 16, (8, 6)), r"projection weights 'culprit' must have shape \[6, 8\]"),
    (_replaced(_projected(), 17, (8,)), r"projection bias 'culprit' must have shape \[6\]"),
    (_replaced(_projected(), 22, (6,)), r"cell gate's layer-norm weights 'culprit' must have shape \[8\]"),
    (_replaced(_projected(), 19, (2, 6)), r"state 'culprit' must have shape \[2, 8\]"),
    (_replaced(_projected(), 13, dtype="int16"), "forget gate's bias 'culprit' must be int32"),
    (_replaced(_projected(), 19, scale=2.0**-8), r"power of two from 2\^-15 to 2\^-9"),
    (_replaced(_projected(), 19, scale=0.0003), r"power of two from 2\^-15 to 2\^-9"),
    (_without(_projected(), 10), "lacks the forget gate's peephole weights"),
    (_without(_projected(), 1), "but lacks the input gate's input weights"),
    (_without(_projected(), 18), "lacks the output state"),
    (_projected(width=9), r"peephole is undefined with more outputs \(9\) than units \(8\)"),
    (_projected(intermediate_count=4), "5 intermediate tensors"),
    (build(float_lstm, "time", activation="NONE"), "no activation"),
    (_replaced(build(bidirectional_lstm, "time"), 23, (9, 4)), r"'culprit' must have shape \[9, 9\]"),
    (_without(build(bidirectional_lstm, "time", auxiliary="weighted"), 39), "input 39 is missing"),
    (_replaced(build(rnn, "time"), 2, (9, 4)), r"recurrent weights 'culprit' must have shape \[9, 9\]"),
    (_replaced(build(svdf, 2, 3), 2, (4, 3)), "time weights 'culprit' must have shape"),
]


@pytest.mark.parametrize(("layer", "message"), ERRORS, ids=range(len(ERRORS)))
def test_errors_name_the_cause(layer, message):
    with pytest.raises(qext.Error, match=message):
        qext.frontend.from_tflite(serialize(layer))


@pytest.mark.parametrize("seed", range(8))
def test_8_bit_gates_over_many_steps(seed):
    rng = np.random.default_rng(seed)
    clips = {"cell_clip": rng.choice([0, 0.5, 3]), "projection_clip": rng.choice([0, 0.5])}
    sizes = (seed % 3 + 1, 1, 7, (1, 2, 19, 150)[seed % 4])
    content = serialize(with_8_bit_gates(rng, cifg=seed % 2, peephole=seed > 4, widen=seed > 2, sizes=sizes, **clips))
    assert_runs_like_interpreter(evaluator(content), content, seeded_feeds(content, 12))
