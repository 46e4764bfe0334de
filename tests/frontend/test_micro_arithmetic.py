"""`arithmetic="micro"` against TFLite Micro's wheel, in layers where the reference kernels give other bytes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import relay_qext as qext
from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.frontend.converter import convert_file, trace_conversion
from relay_qext.frontend.reader import read_model
from tests.support.cases.activation import rectifier, squash
from tests.support.cases.binary import power_of_two_int16
from tests.support.cases.conv import transpose_conv
from tests.support.cases.dense import dense
from tests.support.cases.lstm import lstm
from tests.support.cases.recurrent import svdf
from tests.support.evaluation import evaluator
from tests.support.exactness import CANONICAL, assert_runs_like_interpreter, assert_same, kernel_names, seeded_feeds
from tests.support.micro_oracle import run_micro
from tests.support.model_builder import Op, Tensor, build_model, constant, pack, serialize
from tests.support.oracle import run_reference
from tests.support.random_tensors import random_tensor, with_ties

MICRO = ARITHMETICS["micro"]


def table(code, source, output):
    """The scales are ones at which the two runtimes' tables differ, as most do not."""
    return lambda rng: Op(code, [Tensor("int8", (2000,), *source)], Tensor("int8", (2000,), *output))


def sums_in_32_bits(layer):
    layer.options["quantized_bias_type"] = "int32"
    return layer


def svdf_with_int8_state(rng):
    """The state's range is wide enough that the runtime does not wrap round."""
    layer = svdf(rng, rank=2, memory=5)
    _, _, times, bias, state = layer.inputs
    times.dtype, times.data, times.scale = "int8", times.data // 16, times.scale * 16
    state.dtype, state.scale, state.zero_point = "int8", 0.11, -13
    bias.data, bias.scale = np.round(bias.data * bias.scale / (state.scale * times.scale)), state.scale * times.scale
    return layer


def sequence(rng, layout="time", **keywords):
    return lstm(rng, layout, sizes=(3, 8, 9, 20), **keywords)


def sequence_in_int16(rng, **keywords):
    """As converters write it, without intermediates."""
    layer = sequence(rng, intermediate_count=0, **keywords)
    for tensor in layer.inputs[0], layer.inputs[18], layer.output:
        tensor.dtype, tensor.scale, tensor.zero_point = "int16", tensor.scale / 256, 0
    for bias in layer.inputs[12:16]:
        bias.dtype, bias.scale, bias.data = "int64", bias.scale / 256, bias.data * 256
    return layer


def sequence_with_weight_zero_points(rng):
    layer = sequence(rng)
    for weights in layer.inputs[1:9]:
        weights.zero_point = int(rng.integers(-9, 9))
    return layer


def squared_difference(rng):
    left, right, output = (random_tensor(rng, "int16", (50, 40), reach) for reach in (2, 2, 12))
    return Op("SQUARED_DIFFERENCE", [left, right], output)


def total(rng, code, zero_point=0, shape=(40, 20), **options):
    x, y = Tensor("int8", shape, 0.031, zero_point), Tensor("int8", shape, 0.124 * rng.choice([1, 0.83]), 7)
    return Op(code, [x, x.like(), x.like()] if code == "ADD_N" else [x, constant(1)], y, options or None)


DIFFERING = {
    "dense_int8": partial(dense, source="int8", shape=(100, 8), units=40),
    "dense_int8_per_channel_ties": partial(dense, source="int8", per_channel=True, ties=True, shape=(100, 8), units=40),
    "dense_int16": partial(dense, source="int16"),
    "dense_int16_int32_bias": partial(dense, source="int16", bias="int32", shape=(100, 8), units=40),
    "dense_int16_int32_sums": lambda rng: sums_in_32_bits(dense(rng, "int16", bias=None, shape=(100, 8), units=40)),
    "transposed_int16_int32_sums": lambda rng: sums_in_32_bits(transpose_conv(rng, "int16", 3, 4, bias=None)),
    "add_int16_power_of_two": lambda rng: power_of_two_int16(rng, "ADD"),
    "sub_int16_power_of_two": lambda rng: power_of_two_int16(rng, "SUB"),
    "relu6_int8": partial(rectifier, code="RELU6", source="int8"),
    "relu6_int16": partial(rectifier, code="RELU6", source="int16"),
    "logistic_int8": table("LOGISTIC", (4.241, 0), (1 / 256, -128)),
    "tanh_int8": table("TANH", (0.004197, 41), (1 / 128, 0)),
    "elu_int8": table("ELU", (1.237e-6, 4), (9.641e-7, -50)),
    "hard_swish_int8": table("HARD_SWISH", (0.03841, 0), (0.02313, -50)),
    "softmax_int16": partial(squash, code="SOFTMAX", source="int16", shape=(1000, 7)),
    "lstm_time_major": sequence,
    "lstm_batch_major_clip": partial(sequence, layout="batch", cell_clip=0.7, cell_exponent=-14),
    "lstm_ties": lambda rng: with_ties(sequence(rng, cell_exponent=-9)),
    "lstm_weight_zero_points": sequence_with_weight_zero_points,
}
# The reference kernels refuse these.
ONLY_IN_MICRO = {
    "lstm_int16": sequence_in_int16,
    "lstm_int16_batch_major_clip": partial(sequence_in_int16, layout="batch", cell_clip=0.7, cell_exponent=-15),
    "svdf_int8_state": svdf_with_int8_state,
    "squared_difference_int16": squared_difference,
    "add_n_int8": partial(total, code="ADD_N"),
    "cumsum_int8": partial(total, code="CUMSUM", exclusive=True, reverse=True),
}
LAYERS = DIFFERING | ONLY_IN_MICRO
# The others compile to the same kinds of code as one of these.
COMPILED = [
    *("dense_int8_per_channel_ties", "dense_int16", "dense_int16_int32_bias", "sub_int16_power_of_two", "relu6_int8"),
    *("tanh_int8", "softmax_int16", "lstm_batch_major_clip", "lstm_int16", "svdf_int8_state", "cumsum_int8"),
]


def drawn(make):
    return serialize(make(np.random.default_rng(0)))


def assert_runs_like_micro(run, content):
    feeds = seeded_feeds(content)
    for feed, expected in zip(feeds, run_micro(content, feeds), strict=True):
        assert_same(run(*feed), expected)


def without_kernel(content):
    """The names of the layers that TFLite Micro cannot run."""
    names = []
    spy = replace(MICRO, fault=lambda layer: None if MICRO.has_kernel(layer) else names.append(layer.name))
    convert_file(read_model(content), arithmetic=spy)
    return names


def faults_in(content):
    return " ".join(trace_conversion(read_model(content), None, None, MICRO).runtime_faults.values())


@pytest.mark.parametrize("name", LAYERS)
def test_the_definition_equals_the_wheel(name):
    content = drawn(LAYERS[name])
    assert not without_kernel(content)
    assert_runs_like_micro(evaluator(content, "micro"), content)


@pytest.mark.parametrize("name", DIFFERING)
def test_the_reference_arithmetic_differs_there(name):
    content = drawn(DIFFERING[name])
    assert_runs_like_interpreter(evaluator(content), content)
    with pytest.raises(AssertionError):
        assert_runs_like_micro(evaluator(content), content)


@pytest.mark.parametrize("target", [None, CANONICAL])
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_code_equals_the_wheel(name, target):
    content = drawn(LAYERS[name])
    assert_runs_like_micro(qext.compile(content, target, arithmetic="micro").run, content)


@pytest.mark.parametrize("name", ["dense_int8", "dense_int16"])
def test_a_layer_takes_the_same_tuned_kernel_as_in_the_reference_arithmetic(name):
    content = drawn(LAYERS[name])
    assert kernel_names(qext.compile(content, arithmetic="micro")) == kernel_names(qext.compile(content))


def svdf_near_ties(rng):
    """Each unit's bias puts its sum so near a tie that the last bits of the second multiplier decide."""
    x, y = Tensor("int8", (2, 3), 0.0173), Tensor("int8", (2, 100), 377.7)
    state = Tensor("int16", (2, 100), 0.0137, variable=True)
    features = Tensor("int8", (100, 3), 0.0211, data=rng.integers(-3, 4, (100, 3)))
    times = Tensor("int16", (100, 1), 0.00191, data=np.ones(100))
    scale = float(np.float32(state.scale)) * float(np.float32(times.scale))
    bias = Tensor("int32", (100,), scale, data=np.round((np.arange(100) + 0.5) * float(np.float32(y.scale)) / scale))
    return Op("SVDF", [x, features, times, bias, state], y, {"rank": 1, "fused_activation_function": "RELU"})


def svdf_with_large_features(rng):
    """For the greatest input, the biases cancel the features, and leave the last bits of the first multiplier."""
    x, y = Tensor("int8", (1, 8), 0.0173), Tensor("int8", (1, 20000), 0.00137)
    state = Tensor("int16", y.shape, y.scale, variable=True)
    features = Tensor("int8", (20000, 8), 0.0191, data=rng.integers(0, 127, (20000, 8)))
    times = Tensor("int16", (20000, 1), 1.0, data=np.ones(20000))
    expected = 127 * features.data.sum(1) * x.scale * features.scale / y.scale
    bias = Tensor("int32", (20000,), y.scale, data=-np.round(expected))
    return Op("SVDF", [x, features, times, bias, state], y, {"rank": 1, "fused_activation_function": "RELU"})


@pytest.mark.parametrize("make", [svdf_near_ties, svdf_with_large_features])
@pytest.mark.parametrize(("arithmetic", "oracle"), [("micro", run_micro), ("reference", run_reference)])
def test_both_runtimes_work_out_the_svdfs_multipliers_in_float64(make, arithmetic, oracle):
    content = drawn(make)
    (data,) = seeded_feeds(content)[0]
    feed = [np.full_like(data, 127)]
    assert_same(evaluator(content, arithmetic)(*feed), oracle(content, [feed])[0])


def test_the_lstms_multipliers_are_worked_out_in_float64():
    """In float32, about one gate sum in ten thousand would move by a step, which seldom reaches the output."""
    content = serialize(lstm(np.random.default_rng(1), "time", sizes=(32, 60, 16, 128)))
    feeds = seeded_feeds(content, count=1)
    assert_same(evaluator(content, "micro")(*feeds[0]), run_micro(content, feeds)[0])


@pytest.mark.parametrize("exponent", [-20, -15, -13, -12, -11, -6, -1])
def test_the_lstm_takes_any_cell_scale(exponent):
    content = drawn(partial(sequence_in_int16, cell_exponent=exponent))
    assert_runs_like_micro(evaluator(content, "micro"), content)


@pytest.mark.parametrize(
    "make",
    [
        partial(dense, source="uint8", ties=True),
        partial(dense, source="int16", weight_dtype="int16"),
        partial(dense, source="int8", weight_dtype="int4", per_channel=True),
        partial(rectifier, code="RELU6", source="uint8"),
        partial(sequence, layout="step"),
        partial(sequence, cifg=True),
        partial(sequence, peephole=True),
        partial(sequence, projection=True),
        partial(sequence, input_count=20),
    ],
)
def test_a_layer_that_the_wheel_refuses_takes_the_reference_arithmetic(make):
    content = drawn(make)
    with pytest.raises(RuntimeError):
        run_micro(content, seeded_feeds(content))
    assert without_kernel(content)
    assert_runs_like_interpreter(evaluator(content, "micro"), content)


def test_a_kernel_that_destroys_the_result_is_named_and_not_followed():
    x = Tensor("int8", (500,), 0.03)
    numbers, fractions = Tensor("int32", (500,)), Tensor("int16", (500,), 2.0**-15)
    layers = {
        "output's quantization": Op("TANH", [x], Tensor("int8", x.shape, 0.01, 20)),
        "fused activation": Op("ADD", [numbers, numbers.like()], numbers.like(), {"fused_activation_function": "RELU"}),
        "int16 product": Op("MUL", [fractions, fractions.like()], Tensor("int8", x.shape, 2.0**-7)),
    }
    for words, layer in layers.items():
        content = serialize(layer)
        feeds = seeded_feeds(content, count=1)
        assert not np.array_equal(run_micro(content, feeds), run_reference(content, feeds))
        assert_runs_like_interpreter(evaluator(content, "micro"), content)
        assert words in faults_in(content)


@pytest.mark.parametrize("code", ["ADD_N", "CUMSUM"])
def test_int8_sums_subtract_each_zero_point_once_and_do_not_overflow(code):
    layer = total(
        np.random.default_rng(0),
        code,
        zero_point=-90,
        shape=(4, 100),
        **({"reverse": False} if code == "CUMSUM" else {}),
    )
    layer.output.scale = 0.2 if code == "ADD_N" else 3.0
    content = serialize(layer)
    (feed,) = seeded_feeds(content, count=1)
    reals = (np.array(feed, float) + 90) * layer.inputs[0].scale
    declared = (reals.sum(0) if code == "ADD_N" else reals[0].cumsum(1)) / layer.output.scale + 7
    assert np.abs(evaluator(content, "micro")(*feed)[0] - declared).max() <= 0.501
    assert "zero point" in faults_in(content)


def test_verify_sees_inner_tensors_that_the_files_own_memory_plan_overwrites():
    layers = [Op("RELU", [Tensor("int8", (64,), 0.1)], Tensor("int8", (64,), 0.07, -100))]
    for scale in 0.05, 0.09:
        layers.append(Op("ABS", [layers[-1].output], Tensor("int8", (64,), scale, -120)))
    model = build_model(layers)
    plan = np.int32([1, 0, 4, 0, 64, 0, 64])  # version, subgraph, count, and each tensor's offset
    model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(model.buffers))]
    model.buffers.append(schema.BufferT(plan.view(np.uint8)))
    assert qext.verify(pack(model), arithmetic="micro").ok
