"""Chains of kernels that run strip by strip, and the kernels that only large tensors reach."""

import numpy as np
import pytest

from relay_qext.graph import Graph, TensorType, take
from relay_qext.host.writer import write_module
from tests.support.cases.activation import squash
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.recurrent import svdf
from tests.support.exactness import assert_same, assert_three_ways, compile_for_set, kernel_names
from tests.support.model_builder import Op, Tensor, serialize

ROWS = np.random.default_rng(0).integers(-99, 99, (6, 40, 300)).astype("int32")
ROW_FUNCTIONS = {
    "shared_row": lambda x: (y := x * ROWS[0, 0]) - np.max(y, -1, keepdims=True),
    "row_for_each_block": lambda x: (y := x * ROWS[0]) - np.max(y, -1, keepdims=True),
    "two_results": lambda x: (np.min(y := x * x, -1), np.max(y, -1), np.sum(y, -1, dtype="int32")),
    "joined": lambda x: np.pad(np.concatenate([x[..., ::2], x * 3], -1), [(0, 0), (0, 0), (2, 1)])[..., 1::3] + 1,
    "gathered": lambda x: take(np.concatenate([x, -x], -1), ROWS[0, 0] + 99, 2).reshape(240, 300),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compile_function(function, data):
    return compile_for_set(write_module(Graph.trace(function, TensorType.of(data))), "avx2")


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_rows_pass_through_a_chain_in_strips(name):
    model, expected = compile_function(ROW_FUNCTIONS[name], ROWS), ROW_FUNCTIONS[name](ROWS)
    assert_same(model.run(ROWS), expected if isinstance(expected, tuple) else [expected])
    assert name == "row_for_each_block" or any(kernel.startswith("strips") for kernel in kernel_names(model))


def test_a_kernel_that_needs_a_whole_tensor_waits_for_all_its_strips():
    def centre(x):
        product = x * x
        return product - np.max(product, -1, keepdims=True) + np.min(product, 0)

    assert_same(compile_function(centre, ROWS).run(ROWS), [centre(ROWS)])


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_large_softmax_stores_nothing_but_its_result(rng, dtype):
    layer = squash(rng, "SOFTMAX", "int8", shape=(3, 100, 157))
    if dtype == "float32":
        layer = Op("SOFTMAX", [Tensor(dtype, (3, 100, 157))], Tensor(dtype, (3, 100, 157)), {"beta": 1.0})
    model = assert_three_ways(serialize(layer))
    assert model.manifest.arena_bytes <= 2.1 * 3 * 100 * 157 * np.dtype(dtype).itemsize


@pytest.mark.parametrize("length", [8, 13, 32, 75])
def test_float_rows_are_reduced_in_vectors(rng, length):
    data = rng.integers(-50, 50, (5, length)).astype("float32")
    model = compile_function(lambda x: (np.sum(x, -1), np.max(x, -1)), data)
    assert [x.tolist() for x in model.run(data)] == [data.sum(-1).tolist(), data.max(-1).tolist()]
    assert kernel_names(model) == ["row passes avx2"] * 2


@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [("int8", (67, 75), (1, 0)), ("float32", (3, 9, 11, 17), (0, 3, 1, 2)), ("int16", (8, 33, 1, 20), (3, 1, 0, 2))],
)
def test_transposition_in_tiles(rng, dtype, shape, axes):
    data = rng.integers(-128, 128, shape).astype(dtype)
    model = compile_function(lambda x: x.transpose(axes), data)
    np.testing.assert_array_equal(model.run(data)[0], data.transpose(axes), strict=True)
    assert kernel_names(model) == ["transposition avx2"]


@pytest.mark.parametrize(("kernel", "stride", "batch"), [((3, 3), (1, 1), 2), ((5, 5), (2, 2), 1)])
def test_a_bottleneck_never_stores_its_wide_tensors(rng, kernel, stride, batch):
    layers = [conv(rng, "int8", 16, 72, (1, 1), size=(151, 50), batch=batch)]
    layers.append(conv(rng, layers[-1].output, 72, 72, kernel, stride, depthwise=True))
    layers.append(conv(rng, layers[-1].output, 72, 16, (1, 1)))
    if stride == (1, 1):
        layers.append(binary(rng, "ADD", (layers[0].inputs[0], layers[-1].output)))
    model = assert_three_ways(serialize(layers), None, "avx2")
    assert len(model.manifest.steps) == 1
    assert model.manifest.arena_bytes <= 2 * batch * 151 * 50 * 16 + 64


def test_a_new_state_replaces_the_old_one_as_soon_as_that_is_read(rng):
    content = serialize([svdf(rng, 1, 16) for _ in range(4)])
    model = assert_three_ways(content)
    assert model.manifest.arena_bytes < 1.7 * sum(state.nbytes for state in model.read_state().values())
