"""Every fast requantization over every accumulator that matters, since random inputs miss a misplaced step."""

from unittest import mock

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from relay_qext.kernel.epilogue import RoundingFloat, TruncatingFloat
from relay_qext.kernel.epilogue.staircase import exact_multiply_add
from tests.support.cases.conv import conv
from tests.support.exactness import assert_runs_like_interpreter, compile_for_set, kernel_names
from tests.support.memory import with_peak_bytes
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.oracle import run_reference

_CHANNELS, _WEIGHTS = 32, [1, 127, 127, 127, 127, 127, 127, 127, 127]


def sweep():
    """Inputs whose sums with the weights are every integer from -120,000 to 120,000."""
    high, low = np.divmod(np.arange(-120_000, 120_001), 127)
    shares = [(high + part) // 8 for part in range(8)]
    return np.stack([low, *shares], -1).astype("int8").reshape(1, 1, -1, 9)


def layer(activation, inputs, powers_of_two):
    rng = np.random.default_rng(0)
    scales = np.exp(rng.uniform(np.log(1 / 900), np.log(1 / 30), _CHANNELS))
    scales[2:4] = 1e-12, 1e-3
    if powers_of_two:
        scales[:2] = 2.0**-9, 2.0**-5
    biases = rng.integers(-3000, 3000, _CHANNELS)
    biases[2:4] = 2**30 + 5, -(2**30) + 2**20  # dead channels, as pruned models have
    weights = Tensor("int8", (_CHANNELS, 1, 1, 9), scales, data=np.tile(_WEIGHTS, _CHANNELS))
    operands = [Tensor("int8", inputs.shape, 1.0), weights, Tensor("int32", (_CHANNELS,), scales, data=biases)]
    output = Tensor("int8", (*inputs.shape[:3], _CHANNELS), 1.0, -128 if activation == "RELU" else 9)
    options = {"stride_h": 1, "stride_w": 1, "padding": "VALID", "fused_activation_function": activation}
    return Op("CONV_2D", operands, output, options)


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize(
    ("form", "instruction_set"), [("rounding float", "avx2"), ("truncating float", "avx512"), ("integer", "avx2")]
)
def test_form_is_exact_on_every_accumulator(form, instruction_set, activation):
    inputs = sweep()
    # A power of two makes ties in the first rounding, which go up on both sides of zero. No float form has that.
    content = serialize(layer(activation, inputs, powers_of_two=form == "integer" or activation == "RELU"))
    rounding = RoundingFloat.prove if form == "rounding float" else lambda *_: None
    truncating = TruncatingFloat.prove if form == "truncating float" else lambda *_: None
    with mock.patch.object(RoundingFloat, "prove", rounding), mock.patch.object(TruncatingFloat, "prove", truncating):
        model = compile_for_set(content, instruction_set)
    assert f"({form})" in kernel_names(model)[0]
    assert_runs_like_interpreter(model.run, content, [[inputs]])


def assert_runs_like_default_interpreter(model, content, inputs):
    ((expected,),) = run_reference(content, [[inputs]], OpResolverType.AUTO)
    np.testing.assert_array_equal(model.run(inputs)[0], expected)
    assert (run_reference(content, [[inputs]])[0][0] != expected).any()


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize(("form", "activation"), [("even float", "NONE"), ("fused even float", "RELU")])
def test_ties_to_even_on_every_accumulator(form, activation, instruction_set):
    inputs = sweep()
    content = serialize(layer(activation, inputs, powers_of_two=True))
    model = compile_for_set(content, instruction_set, "xnnpack")
    assert f"({form})" in kernel_names(model)[0]
    assert_runs_like_default_interpreter(model, content, inputs)


def test_fused_form_is_refused_where_steps_lie_past_its_range():
    inputs = sweep()
    convolution = layer("RELU", inputs, powers_of_two=True)
    _, weights, biases = convolution.inputs
    weights.scale[4] = biases.scale[4] = 3e-6
    biases.data[4] = 100.5 / 3e-6
    content = serialize(convolution)
    model = compile_for_set(content, "avx2", "xnnpack")
    assert "(even float)" in kernel_names(model)[0]
    assert_runs_like_default_interpreter(model, content, inputs)


@pytest.mark.parametrize(
    ("form", "instruction_set"), [("rounding float", "avx512"), ("integer", "avx2"), ("integer", "neon")]
)
def test_ties_up_on_every_accumulator(form, instruction_set):
    inputs = sweep()
    convolution = layer("NONE", inputs, powers_of_two=True)
    convolution.inputs[2].scale = None  # XNNPACK then leaves the layer to a kernel that rounds DOUBLE_UP
    content = serialize(convolution)
    with mock.patch.object(RoundingFloat, "prove", RoundingFloat.prove if form != "integer" else lambda *_: None):
        model = compile_for_set(content, instruction_set, "xnnpack")
    assert f"({form})" in kernel_names(model)[0]
    assert_runs_like_default_interpreter(model, content, inputs)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("scales", "kernel"),
    [
        ((0.031, 0.017, 0.043), "add avx2"),
        ((0.25, 0.125, 0.5), "add avx2"),
        ((0.02, 0.02, 0.04), "add avx2"),
        ((0.5, 0.001, 0.3), "canonical"),  # hundreds of sums lie within the definition's own error of a tie
    ],
)
def test_addition_is_exact_on_every_pair(scales, kernel, dtype):
    values = np.arange(256).astype(dtype)
    pairs = list(np.meshgrid(values, values))
    middle = 128 if dtype == "uint8" else 0
    left, right, output = (Tensor(dtype, (256, 256), scale, middle + 7 * i - 9) for i, scale in enumerate(scales))
    content = serialize(Op("ADD", [left, right], output, {}))
    model = compile_for_set(content, "avx2")
    assert kernel_names(model) == [kernel]
    assert_runs_like_interpreter(model.run, content, [pairs])


def test_a_multiply_add_is_not_rounded_twice():
    """(1 + 2^-12)^2 is a tie between two float32, and a float64 sum loses the addend that breaks it."""
    factor, below = np.float32(1 + 2**-12), 1 + 2**-11
    totals = exact_multiply_add(factor, factor, np.float32([2**-80, 0, -(2**-80), 1]))
    assert totals.astype(np.float32).tolist() == [below + 2**-23, below, below, below + 1]
    assert np.trunc(exact_multiply_add(np.float32([3, 3]), np.float32(1), np.float32([-(2**-80), 0]))).tolist() == [
        2,
        3,
    ]


def test_a_layer_of_very_many_channels_compiles_in_little_memory():
    content = serialize(conv(np.random.default_rng(0), "int8", 4, 60_000, (1, 1), size=(1, 2), batch=1))
    model, peak = with_peak_bytes(lambda: qext.compile(content))
    assert peak < 100 * len(content)
    assert_runs_like_interpreter(model.run, content)
