"""The extension points, through the example in docs/extending.md."""

import struct
from unittest import mock

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.frontend.table import BUILTIN_TABLE, CUSTOM_TABLE
from tests.support.documentation import ROOT, examples
from tests.support.exactness import CANONICAL
from tests.support.hosts import operator_names, stock_build
from tests.support.model_builder import Op, Tensor, serialize

PAGE = ROOT / "docs" / "extending.md"
EVERY_INT8 = np.random.default_rng(0).permutation(np.arange(-128, 128)).astype(np.int8).reshape(4, 64)


@pytest.fixture(scope="module")
def example():
    """Run the page's code. Its converter is removed again after this file's tests."""
    (code,) = examples(PAGE, "python")
    with mock.patch.dict(CUSTOM_TABLE):
        exec(code, {"__name__": __name__})
        yield


@pytest.fixture
def restored_tables():
    with mock.patch.dict(BUILTIN_TABLE), mock.patch.dict(CUSTOM_TABLE):
        yield


def swish_model(options, dtype="int8"):
    data, output = Tensor(dtype, (4, 64), 0.05, 9), Tensor(dtype, (4, 64), 0.021, -100)
    return serialize(Op("MySwish", [data], output, options, custom=True))


def expected_swish(data, beta):
    reals = (data.astype(np.float64) - 9) * float(np.float32(0.05))
    results = reals * (1 + np.tanh(beta * reals / 2)) / 2
    return np.floor(results / float(np.float32(0.021)) - 99.5).clip(-128, 127).astype(np.int8)


def int32_model(code, options=None, custom=False):
    return serialize(Op(code, [Tensor("int32", (2,))], Tensor("int32", (2,)), options, custom=custom))


def run_int32(content):
    return qext.compile(content, CANONICAL).run(np.int32([3, -4]))[0].tolist()


BUILDS = {
    "tuned": lambda content: qext.compile(content).run,
    "plain": lambda content: qext.compile(content, CANONICAL).run,
    "host": lambda content: stock_build(qext.frontend.from_tflite(content)[0]),
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("options", [{"beta": 1.5}, {}])
def test_the_example_computes_swish(example, build, options):
    (actual,) = BUILDS[build](swish_model(options))(EVERY_INT8)
    np.testing.assert_array_equal(actual, expected_swish(EVERY_INT8, options.get("beta", 1)), strict=True)


def test_the_example_is_one_call_in_the_module(example):
    assert operator_names(qext.frontend.from_tflite(swish_model({}))[0]) == ["qext.swish"]


def test_the_example_refuses_other_types(example):
    with pytest.raises(qext.UnsupportedError, match=r"MySwish x1 .*int16 input"):
        qext.frontend.from_tflite(swish_model({}, "int16"))


def test_options_that_are_no_flexbuffer_come_as_bytes(restored_tables):
    @qext.frontend.converts("Offset", custom=True)
    def offset(layer):
        assert layer.options == {}
        return layer.inputs[0] + struct.unpack("<i", layer.raw_options)[0]

    assert run_int32(int32_model("Offset", struct.pack("<i", 1000), custom=True)) == [1003, 996]


def test_builtin_and_custom_names_are_separate(restored_tables):
    custom = int32_model("NEG", {}, custom=True)
    with pytest.raises(qext.UnsupportedError, match="a custom operator, not the builtin"):
        qext.frontend.from_tflite(custom)
    qext.frontend.converts("NEG", custom=True)(lambda layer: layer.inputs[0] * 2)
    assert run_int32(custom) == [6, -8]
    assert run_int32(int32_model("NEG")) == [-3, 4]


@pytest.mark.parametrize("result", [None, [None]])
def test_a_converter_that_returns_no_tensor(restored_tables, result):
    qext.frontend.converts("Mine", custom=True)(lambda layer: result)
    with pytest.raises(qext.ModelError, match=r"Mine.*its converter must return .* returned None"):
        qext.frontend.from_tflite(int32_model("Mine", custom=True))


def test_the_last_converter_of_a_name_is_used(restored_tables):
    qext.frontend.converts("NEG")(lambda layer: layer.inputs[0] * 2)
    assert run_int32(int32_model("NEG")) == [6, -8]


@pytest.mark.parametrize("name", ["MySwish", "neg", "CUSTOM"])
def test_a_name_that_is_no_builtin_needs_custom(name):
    with pytest.raises(ValueError, match=f"'{name}' is not a builtin.*custom=True"):
        qext.frontend.converts(name)


def test_the_decorator_needs_a_name():
    with pytest.raises(TypeError, match="needs the name of an operator"):
        qext.frontend.converts(lambda layer: layer.inputs[0])
