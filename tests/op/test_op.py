"""`qext.op` on the host's own expressions: types, errors, and results against plain Python integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relay_qext as qext
from relay_qext import op
from tests.support.cases import draw
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import IS_RELAY, constant, ir, module_of, operator_names, stock_build, variable

scales = st.floats(2.0**-12, 4.0, width=32)
zero_points = st.integers(-128, 127)


def rounded_twice(value, real):
    fraction, exponent = math.frexp(real)
    product = Fraction(value * 2 ** max(exponent, 0) * math.floor(fraction * 2**31 + 0.5), 2**31)
    shifted = Fraction(math.floor(product + Fraction(1, 2)), 2 ** max(-exponent, 0))
    return int(math.copysign(math.floor(abs(shifted) + Fraction(1, 2)), shifted))


def requantized(values, scale, zero_point, output_scale, output_zero_point):
    results = [rounded_twice(int(value) - zero_point, scale / output_scale) + output_zero_point for value in values]
    return np.clip(results, -128, 127).astype("int8")


def run(body, *arrays):
    return qext.compile(module_of(body, *arrays)).run(*arrays)[0]


def random_int8(*shape):
    return np.random.default_rng(math.prod(shape)).integers(-128, 128, shape, "int8")


@settings(max_examples=8)
@given(st.lists(scales, min_size=3, max_size=3), zero_points, scales, zero_points)
def test_requantize_takes_one_scale_for_each_index_of_an_axis(input_scales, zero_point, scale, output_zero_point):
    data = np.tile(np.arange(-700, 700, dtype="int32"), (3, 1))
    result = run(lambda x: op.requantize(x, input_scales, zero_point, scale, output_zero_point, axis=0), data)
    expected = [requantized(data[0], entry, zero_point, scale, output_zero_point) for entry in input_scales]
    np.testing.assert_array_equal(result, expected)


@settings(max_examples=8)
@given(scales, zero_points, scales, zero_points)
def test_int8_concatenate_requantizes_the_inputs_that_differ(scale, zero_point, output_scale, output_zero_point):
    data, output = np.arange(-128, 128, dtype="int8"), (output_scale, output_zero_point)
    result = run(lambda x: op.concatenate([x, x], [scale, output[0]], [zero_point, output[1]], *output, 0), data)
    np.testing.assert_array_equal(result, np.append(requantized(data, scale, zero_point, *output), data))


@pytest.mark.parametrize("weight_is_constant", [True, False])
def test_dense_returns_the_int32_sum(weight_is_constant):
    data, weight = random_int8(2, 3, 21), random_int8(5, 21)

    def body(x, w):
        w = constant(weight) if weight_is_constant else w
        return op.dense(x, w, constant(np.int32(3)), -2, constant(np.float32(0.5)), np.full(5, 0.25), 5)

    expected = (data.astype("int32") - 3) @ (weight.astype("int32") + 2).T
    np.testing.assert_array_equal(run(body, data, weight), expected, strict=True)


@pytest.mark.parametrize(("groups", "weight_shape"), [(1, (6, 4, 2, 3)), (2, (6, 2, 2, 3)), (4, (4, 2, 2, 3))])
def test_conv2d_defaults_to_nchw_and_returns_the_int32_sum(groups, weight_shape):
    data, weight = random_int8(1, 4, 6, 7), random_int8(*weight_shape)
    filters = weight.reshape(-1, 4 // groups, 2, 3).astype("int32") - 1
    padded = np.pad(data.astype("int32") + 5, [(0, 0), (0, 0), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (2, 3))[:, :, ::2].reshape(
        groups, -1, 4, 5, 2, 3
    )
    expected = np.einsum("giyxhw,goihw->goyx", windows, filters.reshape(groups, -1, *filters.shape[1:]))

    def body(x):
        return op.conv2d(x, constant(weight), -5, 1, 0.5, 0.5, (2, 3), len(filters), (2, 1), (1, 0), groups=groups)

    np.testing.assert_array_equal(run(body, data), expected.reshape(1, -1, 4, 5), strict=True)


def test_avg_pool2d_may_count_its_padding_as_real_zeros():
    data = np.int8([[10, 20], [30, 41]]).reshape(1, 2, 2, 1)
    result = run(lambda x: op.avg_pool2d(x, 1.0, 2, 1.0, 2, (2, 2), (2, 2), (1, 0, 1, 0)), data)
    assert result.ravel().tolist() == [9, 19]


def test_quantize_and_dequantize_work_per_channel():
    data = np.float32([[0.25, -0.25, 0.74, 1e9], [0.25, -3.0, 5.0, -1e9]])
    arguments = [0.5, 2.0], [1, -1], 0
    assert run(lambda x: op.quantize(x, *arguments), data).tolist() == [[2, 0, 2, 127], [-1, -3, 2, -128]]
    assert run(lambda x: op.dequantize(x, *arguments), np.int8([[3], [3]])).tolist() == [[1.0], [8.0]]


def test_stock_operators_compile_beside_ours():
    data = random_int8(4, 6)
    softmax = ir.nn.softmax if IS_RELAY else ir.op.nn.softmax
    powers = np.exp(data / 32)
    result = run(lambda x: softmax(op.dequantize(x, 1 / 32, 0)), data)
    np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), rtol=1e-5)


def int8(*shape):
    return variable(shape, "int8")


ERRORS = {
    "dense.*one for each of 5 output channels, got 4": lambda: op.dense(int8(2, 8), int8(5, 8), 0, 0, 1, [1] * 4, 5),
    r"dense.*int8\[2, 8\].*int8\[5, 7\]": lambda: op.dense(int8(2, 8), int8(5, 7), 0, 0, 1, 1, 5),
    "dense.*units is 4.*has 5": lambda: op.dense(int8(2, 8), int8(5, 8), 0, 0, 1, 1, 4),
    "dense.*activation needs output_scale": lambda: op.dense(int8(2, 8), int8(5, 8), 0, 0, 1, 1, 5, activation="RELU"),
    "requantize.*or 8 for axis 1.*got 2": lambda: op.requantize(int8(2, 8), [1, 2], 0, 1, 0, axis=1),
    "requantize.*rounding must be one of.*'SIDEWAYS'": lambda: op.requantize(int8(2), 1, 0, 1, 0, rounding="SIDEWAYS"),
    "quantize.*float32, got int8": lambda: op.quantize(int8(2), 1, 0),
    "dequantize.*zero point 200, outside int8": lambda: op.dequantize(int8(2), 1, 200),
    "dequantize.*constant": lambda: op.dequantize(int8(2), variable((), "float32"), 0),
    r"conv2d.*int8\[4, 2, 3, 3\].*int8\[1, 3, 8, 8\]": lambda: op.conv2d(
        int8(1, 3, 8, 8), int8(4, 2, 3, 3), 0, 0, 1, 1
    ),
    r"add.*\[2, 3\] and \[4\]": lambda: op.add(int8(2, 3), int8(4), 1, 0, 1, 0, 1, 0),
    "subtract.*differ in type": lambda: op.subtract(int8(2), variable((2,), "uint8"), 1, 0, 1, 0, 1, 0),
    "mul.*scale must be finite.*nan": lambda: op.mul(int8(2), int8(2), np.nan, 0, 1, 0, 1, 0),
    r"avg_pool2d.*strides.*\[0, 1\]": lambda: op.avg_pool2d(int8(1, 4, 4, 1), 1, 0, 1, 0, 2, (0, 1)),
    r"max_pool2d.*rank 4, got int8\[4, 4\]": lambda: op.max_pool2d(int8(4, 4), 1, 0, 1, 0, 2),
    "mean.*axis 2 is out of range": lambda: op.mean(int8(4, 4), 1, 0, 1, 0, 2),
    "softmax.*scale must be positive": lambda: op.softmax(int8(4), 1, 0, 0, 0),
    "concatenate.*2 inputs need as many scales, got 1": lambda: op.concatenate([int8(2), int8(2)], [1], [0], 1, 0, 0),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_the_operator_and_the_values(message):
    with pytest.raises(qext.OperatorError, match=f"^qext.{message}"):
        ERRORS[message]()


@pytest.mark.parametrize(
    "name",
    [
        "activation__softmax_int8",
        "binary__sub_int8_broadcast_both",
        "binary__mul_int8_scalar_ties",
        "concat__uint8_rescaled_ties",
        "conv__uint8_groups2_dilation2_valid",
        "conv__depthwise_uint8_multiplier2",
        "dense__int8_ties",
        "pool__average_int8_same",
        "pool__max_int8_same",
        "quantize__float32_to_int8",
        "quantize__int16_to_int8",
        "reduce__mean_int8_spatial",
    ],
)
def test_canonical_form_is_stock_operators_and_stock_builds_apply_it(name):
    content = draw(name)
    module, parameters = qext.frontend.from_tflite(content)
    assert parameters == {}
    assert all(operator.startswith("qext.") for operator in operator_names(module))
    assert_runs_like_interpreter(stock_build(module), content)
    canonical = qext.transform.Canonicalize()(module)
    assert not any(operator.startswith("qext.") for operator in operator_names(canonical))
    assert_runs_like_interpreter(qext.compile(canonical).run, content)
