"""What the tuned kernels absorb, and the kernels that only large or odd layers reach."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.graph import Graph, TensorType
from relay_qext.host.writer import write_module
from relay_qext.transform.rewrite.signedness import choose_signedness
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.pool import pool
from tests.support.exactness import SET_NAMES, assert_three_ways, kernel_names, machine
from tests.support.model_builder import Graph as Subgraph
from tests.support.model_builder import Op, Tensor, constant, serialize

every_set = pytest.mark.parametrize("instruction_set", SET_NAMES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kinds(model, instruction_set):
    return [name.partition(f" {instruction_set}")[0] for name in kernel_names(model)]


def logistic(x):
    return Op("LOGISTIC", [x], Tensor(x.dtype, x.shape, 1 / 256, np.iinfo(x.dtype).min))


@every_set
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_inverted_residual_block_is_three_kernels(rng, dtype, instruction_set):
    expand = conv(rng, dtype, 20, 40, (1, 1), size=(7, 9), batch=1)
    gate = logistic(expand.output)
    swish = binary(rng, "MUL", (expand.output, gate.output))
    pad = Op("PAD", [swish.output, constant([[0, 0], [1, 1], [2, 0], [0, 0]])], swish.output.like((1, 9, 11, 40)))
    depthwise = conv(rng, pad.output, 40, 40, padding="VALID", depthwise=True)
    project = conv(rng, depthwise.output, 40, 20, (1, 1))
    total = binary(rng, "SUB", (expand.inputs[0], project.output))
    model = assert_three_ways(serialize([expand, gate, swish, pad, depthwise, project, total]), None, instruction_set)
    assert kinds(model, instruction_set) == ["1x1 convolution + table", "depthwise", "1x1 convolution + add"]


@every_set
def test_producers_write_straight_into_a_concatenation(rng, instruction_set):
    first = conv(rng, "int8", 5, 16, (1, 1), size=(5, 7), batch=1)
    x = first.inputs[0]
    second, third = conv(rng, x, 5, 19), conv(rng, x, 5, 5, depthwise=True)
    for layer in first, second, third:
        layer.output.scale, layer.output.zero_point = x.scale, x.zero_point
    joined = Op("CONCATENATION", [first.output, x, second.output, third.output], x.like((1, 5, 7, 45)), {"axis": 3})
    model = assert_three_ways(serialize([first, second, third, joined]), None, instruction_set)
    expected = ["copy into concatenation", "1x1 convolution", "convolution", "depthwise"]
    assert sorted(kinds(model, instruction_set)) == sorted(expected)


@pytest.mark.parametrize(("dtype", "instruction_set"), [("int8", "avx512-vnni"), ("uint8", "neon-dotprod")])
def test_inner_tensors_take_the_dot_instructions_signedness(rng, dtype, instruction_set):
    first = conv(rng, dtype, 8, 16, size=(5, 6), batch=1)
    pad = Op("PAD", [first.output, constant([[0, 0], [1, 1], [1, 1], [0, 0]])], first.output.like((1, 7, 8, 16)))
    second = conv(rng, pad.output, 16, 16, padding="VALID", depthwise=True, activation="RELU6")
    total = binary(rng, "ADD", (first.output, second.output))
    content = serialize([first, pad, second, total, conv(rng, total.output, 16, 8, (1, 1))])
    assert_three_ways(content, None, instruction_set)
    chosen = choose_signedness(convert_file(read_model(content)), SimpleNamespace(machine=machine(instruction_set)))
    types = [node.results[0].dtype.name for node in chosen.nodes()]
    assert types == [{"int8": "uint8", "uint8": "int8"}[dtype]] * 4 + [dtype]


def test_a_result_that_is_read_twice_is_not_fused_away(rng):
    layer = conv(rng, "int8", 4, 16)
    gate = logistic(layer.output)
    content = serialize(Subgraph([layer, gate], outputs=[layer.output, gate.output]))
    assert kinds(assert_three_ways(content, None, "avx2"), "avx2") == ["convolution", "table"]


@every_set
def test_a_table_holds_every_entry(instruction_set):
    x = Tensor("int8", (259,), 0.03, 11)
    inputs = np.arange(259).astype("int8")
    model = assert_three_ways(serialize(logistic(x)), [[inputs]], instruction_set)
    assert kinds(model, instruction_set) == ["table"]


@every_set
def test_a_channel_gate_multiplies_every_pixel(rng, instruction_set):
    layer = binary(rng, "MUL", "int8", (2, 5, 3, 72), (2, 1, 1, 72))
    assert kinds(assert_three_ways(serialize(layer), None, instruction_set), instruction_set) == ["multiply"]


@every_set
@pytest.mark.parametrize(
    ("kernel", "stride", "filters"), [((3, 3), (2, 2), 8), ((1, 1), (1, 1), 2), ((2, 5), (1, 1), 3)]
)
def test_adjacent_pixels_share_a_vector_of_few_channels(rng, kernel, stride, filters, instruction_set):
    assert_three_ways(serialize(conv(rng, "int8", 3, filters, kernel, stride, size=(9, 32))), None, instruction_set)


def test_float_exp_and_tanh_are_accurate_over_the_whole_range():
    sweep = np.geomspace(1e-6, 120, 5000, dtype="float32")
    data = np.concatenate([sweep, -sweep, np.float32([0, np.inf, -np.inf, np.nan])])
    module = write_module(Graph.trace(lambda x: (np.exp(x), np.tanh(x)), TensorType.of(data)))
    powers, tangents = qext.compile(module).run(data)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(powers, np.exp(data.astype(float)).astype("float32"), rtol=3e-7, atol=1.3e-38)
    np.testing.assert_allclose(tangents, np.tanh(data.astype(float)), rtol=6e-7)


def test_layers_that_use_threads_stay_exact(rng, tmp_path):
    layers = [conv(rng, "int8", 3, 24, size=(61, 50), batch=1)]
    layers.append(conv(rng, layers[-1].output, 24, 96, (1, 1)))
    layers.append(conv(rng, layers[-1].output, 96, 96, depthwise=True))
    layers.append(conv(rng, layers[-1].output, 96, 16))
    layers.append(conv(rng, layers[-1].output, 16, 640, (9, 9), (9, 9)))
    path = tmp_path / "large.tflite"
    path.write_bytes(serialize(layers))
    command = [sys.executable, "-m", "relay_qext", "verify", path]
    result = subprocess.run(command, env=os.environ | {"TVM_NUM_THREADS": "3"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("instruction_set", ["avx512-vnni", "avx2", "neon-i8mm"])
@pytest.mark.parametrize(
    ("dtype", "depth", "filters", "kernel", "stride", "dilation", "window"),
    [
        ("int8", 1, 32, (3, 3), (1, 1), (1, 1), (2, 2)),
        ("uint8", 5, 48, (5, 2), (2, 1), (1, 1), (2, 2)),
        ("int8", 6, 36, (2, 3), (1, 1), (2, 3), (1, 3)),
    ],
)
def test_a_max_pool_takes_the_largest_sum(
    rng, dtype, depth, filters, kernel, stride, dilation, window, instruction_set
):
    layer = conv(rng, dtype, depth, filters, kernel, stride, dilation=dilation, size=(13, 17), batch=2)
    layer.inputs[1].zero_point = np.iinfo(dtype).min + 128  # weights that fit bytes need no sums of windows
    pooled = pool(rng, "MAX_POOL_2D", layer.output, window, window, "VALID")
    content = serialize([layer, pooled, logistic(pooled.output)])
    model = assert_three_ways(content, None, instruction_set, guard=True)
    assert kinds(model, instruction_set) == ["convolution + max pool + table"]


@pytest.mark.parametrize(
    ("stride", "padding", "activation"),
    [((1, 2), "VALID", "NONE"), ((2, 2), "SAME", "NONE"), ((2, 2), "VALID", "RELU")],
)
def test_other_max_pools_keep_their_own_kernel(rng, stride, padding, activation):
    layer = conv(rng, "int8", 3, 32, size=(7, 9))
    pooled = pool(rng, "MAX_POOL_2D", layer.output, (2, 2), stride, padding, activation=activation)
    model = assert_three_ways(serialize([layer, pooled]), None, SET_NAMES[0])
    assert kinds(model, SET_NAMES[0]) == ["convolution", "max pool"]
