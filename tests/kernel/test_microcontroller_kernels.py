"""Each core's kernels on layers of random geometry: as twins on this machine, and as they are under QEMU."""

from functools import partial

import numpy as np
import pytest

import relay_qext as qext
from benchmarks.micro import CORES
from relay_qext import graph
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_for_board
from relay_qext.host.writer import write_module
from relay_qext.kernel.microcontroller.core import THUMB1
from relay_qext.kernel.microcontroller.requantization import FixedPoint
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.rescale import rescale
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv, with_a_constant_channel
from tests.support.cases.dense import dense
from tests.support.cases.lstm import lstm
from tests.support.cases.pool import pool
from tests.support.cross import required_board
from tests.support.exactness import CORE_NAMES, assert_runs_like_interpreter, compile_for_set, kernel_names
from tests.support.guard_pages import guarded
from tests.support.model_builder import Graph, serialize
from tests.support.real_models import EXHAUSTIVE

CHANNELS = 1, 2, 3, 5, 8, 16, 19, 33, 70
SEEDS = range(4 if EXHAUSTIVE else 1)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def pair(rng, *sizes):
    return pick(rng, *sizes), pick(rng, *sizes)


def activation(rng):
    return pick(rng, "NONE", "RELU", "RELU6")


def geometry(rng):
    return pair(rng, 1, 2, 3, 3, 5), pair(rng, 1, 1, 2, 3), pick(rng, "SAME", "SAME", "VALID"), pair(rng, 1, 1, 2)


def convolution(rng, dtype):
    groups = pick(rng, 1, 1, 1, 2) if dtype == "int8" else 1
    depth, filters = (groups * count for count in pair(rng, *CHANNELS))
    return conv(rng, dtype, depth, filters, *geometry(rng), groups=groups, activation=activation(rng))


def pointwise(rng, dtype):
    layer = conv(rng, dtype, *pair(rng, *CHANNELS[1:]), (1, 1), size=pair(rng, 1, 2, 5), activation=activation(rng))
    return with_a_constant_channel(layer)


def depthwise(rng, dtype):
    count = pick(rng, *CHANNELS[1:])
    filters = count * pick(rng, 1, 1, 1, 2)
    return conv(rng, dtype, count, filters, *geometry(rng), depthwise=True, activation=activation(rng))


def small_depthwise(rng, dtype):
    """Its window is larger than its image."""
    return conv(rng, dtype, 6, 6, pair(rng, 3, 7), depthwise=True, size=pair(rng, 1, 2, 4))


def one_column(rng, dtype):
    """As in a model that streams audio."""
    count, (size, strides, padding, dilation) = pick(rng, *CHANNELS[1:]), geometry(rng)
    return conv(rng, dtype, count, count, (size[0], 1), strides, padding, dilation, depthwise=True, size=(13, 1))


def unpadded(rng, dtype):
    """A tile reads its windows from where they lie."""
    size, strides, _, dilation = geometry(rng)
    return conv(rng, dtype, pick(rng, 4, 8, 12), 19, size, strides, "VALID", (dilation[0], 1), size=(12, 9))


def fully_connected(rng, dtype):
    shape, per_channel = (pick(rng, 1, 1, 2, 7), pick(rng, *CHANNELS, 259)), dtype != "uint8" and pick(rng, False, True)
    return dense(rng, dtype, shape=shape, units=pick(rng, *CHANNELS), per_channel=per_channel)


def deep_fully_connected(rng, dtype):
    """Its sums pass 24 bits, and with int16 data they may pass 32."""
    return dense(rng, dtype, shape=(pick(rng, 1, 3), 3001), units=5)


def wide_fully_connected(rng, dtype):
    """Zeros that filled its last step would take much flash."""
    return dense(rng, dtype, shape=(2, pick(rng, 17, 35, 163)), units=515)


def addition(rng, dtype):
    second = pick(rng, "nhwc", "nhwc", "n11c", "c")
    return binary(rng, pick(rng, "ADD", "SUB"), dtype, second=second, activation=activation(rng))


def pooling(rng, dtype):
    code, shape = pick(rng, "AVERAGE_POOL_2D", "MAX_POOL_2D"), (2, 7, 9, pick(rng, *CHANNELS))
    return pool(rng, code, dtype, *geometry(rng)[:3], shape=shape)


LAYERS = convolution, pointwise, depthwise, small_depthwise, fully_connected, deep_fully_connected, addition, pooling
LAYERS += one_column, unpadded, wide_fully_connected
DTYPES = "int8", "int16", "uint8"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("core", CORE_NAMES)
def test_a_layer_over_its_own_input_and_between_guard_pages(core, layer, seed):
    """The smallest arena puts the result at its lead, so a lead that is too short gives wrong bytes."""
    numbers = CORE_NAMES.index(core), LAYERS.index(layer), seed
    content = serialize(layer(np.random.default_rng(numbers), DTYPES[sum(numbers) % 3]))
    model = compile_for_set(content, core)
    assert any(core in name for name in kernel_names(model)), kernel_names(model)
    assert_runs_like_interpreter(model.run, content)
    assert_runs_like_interpreter(guarded(lambda: compile_for_set(content, core), seed % 2 == 0).run, content)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", DTYPES if EXHAUSTIVE else DTYPES[:2])
@pytest.mark.parametrize("core", ["m0", "m3", "m4", "m55", "rv32"] if EXHAUSTIVE else ["m4", "m55"])
def test_the_real_instructions(core, dtype, seed):
    required_board(CORES[core])
    rng = np.random.default_rng([seed, DTYPES.index(dtype)])
    report = qext.verify(serialize(Graph([layer(rng, dtype) for layer in LAYERS])), CORES[core], runs=2)
    assert report.ok and report.tensors == len(LAYERS), report


def test_a_result_trails_its_operand():
    layer = conv(np.random.default_rng(0), "int8", 16, 16, size=(32, 32), batch=1)
    assert compile_for_set(serialize(layer), "dsp").manifest.arena_bytes < 1.15 * 32 * 32 * 16


@pytest.mark.parametrize("core", CORE_NAMES)
def test_multipliers_on_both_sides_of_one_half_share_an_integer_epilogue(core):
    weights, scales = np.array([[1], [-3], [90], [2]], "int8"), np.array([1.7, 0.51, 0.004, 0.25])
    data = np.arange(-128, 128, dtype="int8")[:, None]
    layer = partial(qext.op.dense, weight=weights, input_zero_point=0, kernel_zero_point=0, input_scale=1)
    layer = partial(layer, kernel_scale=scales, output_scale=1, rounding="DOUBLE")
    model = compile_for_set(write_module(graph.Graph.trace(layer, graph.TensorType.of(data))), core)
    assert kernel_names(model) == [f"dense {core} (integer)"]
    expected = rescale(data.astype(int) * weights.T, scales, "DOUBLE").clip(-128, 127)
    np.testing.assert_array_equal(model.run(data)[0], expected)


def test_scratch_gives_way_where_it_would_set_the_arena():
    layer = conv(np.random.default_rng(0), "int8", 64, 8, padding="VALID", size=(10, 10), batch=1)
    executor = compile_for_board(serialize(layer), CompileOptions(CORES["m4"]), required_board(CORES["m4"]), False)
    assert executor.library.arena_bytes < 1.25 * (10 * 10 * 64 + 8 * 8 * 8)


# The layout, the steps and units, the arithmetic and other features.
WIDE_CELLS = [
    ("batch", 1, 128, "micro", {}),
    ("time", 3, 64, "reference", {"cifg": True, "peephole": True}),
    ("step", 1, 96, "reference", {"projection": True}),
    ("batch", 4, 52, "micro", {"cell_clip": 0.7}),
    ("time", 1, 128, "reference", {"peephole": True}),
    ("batch", 3, 256, "reference", {}),
]


@pytest.mark.parametrize(("layout", "steps", "units", "arithmetic", "features"), WIDE_CELLS[: 6 if EXHAUSTIVE else 2])
@pytest.mark.parametrize("core", ["m0", "m4", "m55"] if EXHAUSTIVE else ["m55"])
def test_a_wide_cell_never_holds_all_its_sums(core, layout, steps, units, arithmetic, features):
    content = serialize(lstm(np.random.default_rng(units), layout, sizes=(1, steps, 21, units), **features))
    options = CompileOptions(CORES[core], arithmetic=arithmetic)
    library = compile_for_board(content, options, required_board(CORES[core])).library
    assert library.arena_bytes < 2 * 3 * 4 * units  # two products, each with at least three gates of int32
    assert library.stack_bytes <= 1024
    report = qext.verify(content, CORES[core], arithmetic=arithmetic)
    assert report.ok, report


def test_weights_of_four_bits_stay_packed():
    content = serialize(dense(np.random.default_rng(0), "int8", shape=(1, 96), units=32, weight_dtype="int4"))
    model = compile_for_set(content, "dsp")
    assert "compressed" in kernel_names(model)[0]
    assert_runs_like_interpreter(model.run, content)


@pytest.mark.parametrize("rounding", ["DOUBLE", "DOUBLE_UP", "WIDE", "FLOAT", "TONEAREST", "UPWARD"])
@pytest.mark.parametrize("slope", [0.00317, 2.0**-7, 0.2, 0.5, 1.37])
def test_a_formula_gives_the_definition_for_every_sum(rounding, slope):
    stage, sums = OutputStage("int8", 3, -128, 127), np.arange(-50_000, 50_001)
    epilogue = FixedPoint.of(THUMB1, np.array([slope]), rounding, stage, np.zeros(1, int), sums[[0, -1], None])
    np.testing.assert_array_equal(
        stage(epilogue.formula.evaluate(sums[None]))[0], stage(rescale(sums, slope, rounding))
    )
