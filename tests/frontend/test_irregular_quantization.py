"""Negative, zero, infinite and NaN scales, zero points outside their type, and inputs that are marked as variables."""

import numpy as np
import pytest

import relay_qext as qext
from tests.support.exactness import assert_runs_like_interpreter, assert_three_ways
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize

IRREGULAR_SCALES = [0.002, np.inf, -0.003, np.nan, 0.0, -np.inf]
WINDOW = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}


def image(scale=0.05, zero_point=-3, dtype="int8"):
    return Tensor(dtype, (1, 4, 4, 6), scale, zero_point)


def weights(shape, scale, axis=0):
    return Tensor("int8", shape, scale, data=np.random.default_rng(0).integers(-127, 128, shape), axis=axis)


def layers_with_weights(scales, input_zero_point, output_zero_point):
    x, y = image(zero_point=input_zero_point), image(0.3, output_zero_point)
    bias = Tensor("int32", (6,), np.multiply(scales, 0.05), data=np.arange(6) * 100)
    return [
        Op("CONV_2D", [x, weights((6, 3, 3, 6), scales), bias], y.like(), WINDOW),
        Op(
            "DEPTHWISE_CONV_2D", [x, weights((1, 3, 3, 6), scales, 3), bias], y.like(), WINDOW | {"depth_multiplier": 1}
        ),
        Op("TRANSPOSE_CONV", [constant(y.shape), weights((6, 2, 2, 6), scales), x], y.like(), WINDOW),
        Op("FULLY_CONNECTED", [x, weights((6, 6), scales), bias], y.like((16, 6)), {}),
    ]


def elementwise_layers(left, right, output):
    return [Op(code, [left, right], output.like(), {}) for code in ("ADD", "MUL")]


MODELS = {
    "weights": lambda: layers_with_weights(IRREGULAR_SCALES, -3, 7) + layers_with_weights(IRREGULAR_SCALES, 3, -7),
    "zero_points_of_layers": lambda: layers_with_weights([0.002] * 6, 128, -140),
    "zero_points_of_pairs": lambda: [
        *elementwise_layers(image(0.1, 128), image(0.1, 0), image(0.2, 0)),
        *elementwise_layers(image(0.1, -1, "uint8"), image(0.1, 300, "uint8"), image(0.2, 256, "uint8")),
    ],
    "conversions": lambda: [
        Op("DEQUANTIZE", [Tensor("int8", (6, 4), IRREGULAR_SCALES, 200)], Tensor("float32", (6, 4))),
        Op("QUANTIZE", [Tensor("float32", (64,))], Tensor("int8", (64,), -0.05, 130)),
        Op("QUANTIZE", [image(-0.1)], image(0.2, 5)),
        Op("RELU", [Tensor("float32", (4,), np.nan)], Tensor("float32", (4,), -1.0)),
    ],
    "others": lambda: [
        Op("MUL", [image(-0.1), image()], image(0.3), {}),
        Op("MEAN", [image(), constant([1, 2])], Tensor("int8", (1, 6), 0.0, 5), {}),
        Op("MEAN", [image(-0.1, 130), constant([1, 2])], Tensor("int8", (1, 6), 0.1, 5), {}),
        Op("MAX_POOL_2D", [image(np.nan)], image(np.nan), WINDOW | {"filter_height": 2, "filter_width": 2}),
        Op("TANH", [image(-0.02)], image(1 / 128, 0)),
    ],
}


@pytest.mark.parametrize("name", MODELS)
def test_irregular_quantization_gives_the_interpreters_results(name):
    assert_three_ways(serialize(MODELS[name]()))


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (Op("ADD", [image(-0.1), image()], image(), {}), "ADD.*'t0' has a negative scale"),
        (Op("EXP", [image(np.nan)], image()), "EXP.*'t0' has a scale that is NaN"),
        (Op("RELU6", [image()], image(0.0)), "RELU6.*'t1' has a scale of 0"),
        (Op("ABS", [image(zero_point=2**40)], image()), "zero point must fit int32"),
    ],
)
def test_a_result_that_is_not_defined_is_refused(operator, message):
    with pytest.raises(qext.ModelError, match=message):
        qext.compile(serialize(operator))


def test_an_archive_keeps_irregular_scales(tmp_path):
    qext.compile(serialize(MODELS["conversions"]())).save(tmp_path / "model.tar")
    np.testing.assert_array_equal(qext.load(tmp_path / "model.tar").inputs[0].scale, np.float32(IRREGULAR_SCALES))


def test_an_input_that_is_marked_as_a_variable_takes_each_runs_value():
    x, state = Tensor("float32", (1, 3)), Tensor("float32", (1, 2), variable=True)
    matrices = [constant(np.full(shape, 0.25), "float32") for shape in ((2, 3), (2, 2), (2,))]
    recurrence = Op("RNN", [x, *matrices, state], state.like(), {"fused_activation_function": "TANH"})
    reads_new_state = Op("ADD", [state, state], state.like(), {})
    content = serialize(Graph([recurrence, reads_new_state], [x, state]))
    assert_runs_like_interpreter(qext.compile(content).run, content)
