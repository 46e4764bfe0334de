"""Cases that other compilers have got wrong."""

import numpy as np
import pytest

from tests.support.cases.concat import concat
from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.cases.pool import pool
from tests.support.exactness import SET_NAMES, assert_three_ways, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, serialize
from tests.support.oracle import run_reference

EVERY_INT8 = np.arange(-128, 128, dtype="int8").reshape(1, 1, 256, 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scaling_layer(code, multipliers):
    """Output channel c is the input times multipliers[c]."""
    count = len(multipliers)
    shape = (count, 1) if code == "FULLY_CONNECTED" else (count, 1, 1, 1)
    weights = Tensor("int8", shape, np.array(multipliers), data=np.ones(count))
    operands = [
        Tensor("int8", EVERY_INT8.shape, 1.0),
        weights,
        Tensor("int32", (count,), weights.scale, data=[0] * count),
    ]
    options = {"keep_num_dims": True} if code == "FULLY_CONNECTED" else {"stride_h": 1, "stride_w": 1}
    return serialize(Op(code, operands, Tensor("int8", (1, 1, 256, count), 1.0), options))


def outputs_at(model, inputs, channel):
    return model.run(EVERY_INT8)[0][0, 0, np.array(inputs) + 128, channel].tolist()


@pytest.mark.parametrize("instruction_set", SET_NAMES)
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("FULLY_CONNECTED", [-1, -1, 0, 0, 1, 1]),
        ("CONV_2D", [-1, -1, 0, 1, 1, 1]),  # 3/8 becomes 4/8 in the first of two roundings, but -3/8 becomes -2/8
    ],
)
def test_accumulators_on_and_beside_ties(code, expected, instruction_set):
    model = assert_three_ways(scaling_layer(code, [1 / 8, 1 / 4, 1 / 16, 1 / 64]), [[EVERY_INT8]], instruction_set)
    assert outputs_at(model, [-5, -4, -3, 3, 4, 5], 0) == expected


@pytest.mark.parametrize("instruction_set", SET_NAMES)
@pytest.mark.parametrize("code", ["FULLY_CONNECTED", "CONV_2D"])
def test_effective_scale_of_one_and_above(code, instruction_set):
    model = assert_three_ways(scaling_layer(code, [1.0, 3.0, 1.5, 0.5]), [[EVERY_INT8]], instruction_set)
    assert outputs_at(model, range(-128, 128), 0) == list(range(-128, 128))
    assert outputs_at(model, [-43, -42, 1, 42, 43], 1) == [-128, -126, 3, 126, 127]


def test_dense_units_whose_scales_differ_a_thousandfold():
    model = assert_three_ways(scaling_layer("FULLY_CONNECTED", [0.01, 10.0]), [[EVERY_INT8]])
    assert outputs_at(model, [-120, 12, 120], 0) == [-1, 0, 1]
    assert outputs_at(model, [-12, 1, 12], 1) == [-120, 10, 120]


def test_strided_1x1_convolution_with_a_weight_zero_point(rng):
    layer = conv(rng, "uint8", 9, 20, (1, 1), (2, 2), size=(7, 8))
    assert layer.inputs[1].zero_point not in (0, 128)
    assert_three_ways(serialize(layer))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_depthwise_with_one_channel_and_multiplier_8(rng, dtype):
    assert_three_ways(serialize(conv(rng, dtype, 1, 8, depthwise=True)))


def test_average_of_negative_sums_rounds_away_from_zero(rng):
    content = serialize(pool(rng, "AVERAGE_POOL_2D", "int8", (2, 2), (2, 2), shape=(1, 2, 2, 5)))
    windows = np.int8([[0, 0, 0, -1], [0, 0, -1, -1], [0, -1, -1, -1], [-1, -1, -2, -2], [0, 0, 1, 1]])
    inputs = windows.T.reshape(1, 2, 2, 5)
    assert assert_three_ways(content, [[inputs]]).run(inputs)[0].ravel().tolist() == [0, -1, -1, -2, 1]


@pytest.mark.parametrize("instruction_set", SET_NAMES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_all_inputs_and_weights_at_their_extremes(dtype, instruction_set):
    low, high, depth = np.iinfo(dtype).min, np.iinfo(dtype).max, 1024
    values = np.array(
        [[low] * depth, [high] * depth, [low, high] * (depth // 2), [high, high, low, low] * (depth // 4)]
    )
    weights = Tensor(dtype, (4, 1, 1, depth), 1.0, 0 if dtype == "int8" else 255, values)
    operands = [Tensor(dtype, (1, 2, 2, depth), 1.0, low), weights, Tensor("int32", (4,), 1.0, data=[0] * 4)]
    output = Tensor(dtype, (1, 2, 2, 4), 255.0 * 255 * depth / 120, low + 128)
    content = serialize(Op("CONV_2D", operands, output, {"stride_h": 1, "stride_w": 1}))
    inputs = values.astype(dtype).reshape(1, 2, 2, depth)
    results = assert_three_ways(content, [[inputs]], instruction_set).run(inputs)[0]
    assert len(np.unique(results)) > 3
    assert low < results.min() <= results.max() < high


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_concatenation_of_one_input(rng, dtype):
    layer = concat(rng, dtype, 1, count=1)
    if dtype == "uint8":
        layer.inputs[0].scale *= 0.7
    assert_three_ways(serialize(layer))


def test_tensors_with_no_names(rng):
    first = conv(rng, "int8", 3, 8)
    second = dense(rng, first.output)
    for tensor in (*first.inputs, *second.inputs, second.output):
        tensor.name = ""
    model = assert_three_ways(serialize([first, second]))
    assert model.inputs[0].name != model.outputs[0].name


@pytest.mark.parametrize("code", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_pooling_over_one_pixel_is_only_its_activation(rng, code):
    assert_three_ways(serialize(pool(rng, code, "int8", (1, 1), (1, 1), activation="RELU6")))


@pytest.mark.parametrize("instruction_set", SET_NAMES)
@pytest.mark.parametrize(
    "build",
    [
        lambda rng: conv(rng, "float32", 3, 20),
        lambda rng: conv(rng, "float32", 24, 40, kernel=(1, 1), activation="RELU"),
        lambda rng: conv(rng, "float32", 20, 20, depthwise=True),
        lambda rng: conv(rng, "float32", 8, 16, (5, 3), (2, 1), depthwise=True),
        lambda rng: dense(rng, "float32", depth=300),
    ],
    ids=["stem", "pointwise", "depthwise", "strided depthwise", "dense"],
)
def test_float_sums_that_are_quantized_later_keep_their_last_bit(rng, build, instruction_set):
    layer = build(rng)
    steps = Tensor("int8", layer.output.shape, 0.05)
    content = serialize(Graph([layer, Op("QUANTIZE", [layer.output], steps)], outputs=[layer.output, steps]))
    feeds = seeded_feeds(content)
    model = assert_three_ways(content, feeds, instruction_set)
    for feed, (floats, _) in zip(feeds, run_reference(content, feeds), strict=True):
        np.testing.assert_array_equal(model.run(*feed)[0], floats)
