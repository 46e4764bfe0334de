"""Each rewrite alone on a printed graph, and switched off by name."""

import re

import numpy as np
import pytest
import tvm

import relay_qext as qext
from relay_qext.backend import Capability
from relay_qext.graph import Convolution, Graph, TensorType, take
from relay_qext.graph.parser import parse_graph
from relay_qext.graph.printer import print_graph
from relay_qext.host.writer import write_module
from relay_qext.op.dynamic import DynamicDense
from relay_qext.op.recurrent.basic_lstm import BasicLstmCell
from relay_qext.op.recurrent.float_cells import FloatRnn
from relay_qext.op.update import UpdateSlice
from relay_qext.quant.parameters import Quantization
from relay_qext.transform import REWRITES, apply_rewrites
from tests.support.exactness import SMALL_TARGET, assert_same, compile_as_for_small_core

TARGET = "llvm -mcpu=cascadelake"


def target_for(name):
    return SMALL_TARGET if Capability.SMALL_CORE in REWRITES[name].needs else TARGET


def printed(function, shape, dtype="int8"):
    return print_graph(Graph.trace(function, TensorType(shape, dtype)))


def weights(*shape):
    return np.random.default_rng(0).integers(-100, 100, shape, dtype="int8")


def pointwise(x, filters):
    kernel = weights(filters, 1, 1, x.shape[3])
    return qext.op.conv2d(x, kernel, 0, 0, 0.5, 0.002, data_layout="NHWC", kernel_layout="OHWI", output_scale=0.5)


def depthwise(x):
    layout = {"data_layout": "NHWC", "kernel_layout": "OHWI", "groups": x.shape[3], "padding": (1, 1)}
    return qext.op.conv2d(x, weights(x.shape[3], 3, 3, 1), 0, 0, 0.5, 0.004, output_scale=0.5, **layout)


def half_used(x):
    kernel = weights(8, 32) * (np.arange(32) < 16)
    return qext.op.dense(pointwise(x, 32), kernel, 0, 0, 0.5, 0.002, output_scale=0.5)


def tanh(x):
    return qext.op.tanh(x, 0.05, 0, 1 / 128, 0)


def upsampling(x):
    layout = {"data_layout": "NHWC", "kernel_layout": "OHWI", "strides": (2, 2)}
    return qext.op.conv2d_transpose(x, weights(16, 3, 3, 32), 0, 0, 0.5, 0.002, output_scale=0.5, **layout)


def grouped_product(x):
    return qext.op.batch_matmul(x, weights(3, 5, 8), 2, 60, 0.5, 0.02, output_scale=0.5)


def two_gates(x):
    sums = qext.op.dense(x, weights(128, 8), 0, 0, 0.5, np.repeat([0.01, 0.03], 64), output_scale=0.5)
    return np.maximum(sums[:, :64], sums[:, 64:])


def quantized_float_convolution(x):
    return qext.op.quantize(Convolution((1, 1), (1, 1))(x, np.ones((2, 1, 1, 4), "float32")), 0.5, 0)


def padded_residual(x):
    return Convolution((1, 1), (1, 1))(x, np.ones((7, 1, 1, 4), "float32")) + np.pad(x, [(0, 0)] * 3 + [(0, 3)])


SQUARE = """
def graph(x: int8[64]):
    wide = Cast(dtype='int32')(x)
    square = Elementwise(function='multiply')(wide, wide)
    high = Elementwise(function='right_shift')(square, constant(int32, 8))
    return Cast(dtype='int8')(high)
"""
TRANSPOSE = """
def graph(x: int8[64, 96]):
    return Transpose(axes=(1, 0))(x)
"""
CENTRED_ROWS = """
def graph(x: float32[512, 128]):
    grown = Elementwise(function='exp')(x)
    largest = Reduce(function='maximum', axes=(1,))(grown)
    return Elementwise(function='subtract')(grown, largest)
"""
SQUARE_ROOT = printed(lambda x: qext.op.sqrt(x, 0.05, 0, 0.001, 0), (64,), "int16")
REQUANTIZE = printed(lambda x: qext.op.requantize(x, 0.05, 0, 0.03, 0), (64,), "int16")
GATES = printed(lambda x: BasicLstmCell()(x * 999, x[:, :8])[0], (2, 32), "int16")


def recurrent_layer(x):
    sums = x @ np.arange(16, dtype="float32").reshape(2, 8) + np.float32(0.5)
    return FloatRnn("RELU", False, (), False)(sums, np.eye(8, dtype="float32"), np.ones((3, 8), "float32"))[0]


def self_attention(x):
    scores = x @ np.swapaxes(x, 1, 2) * np.float32(1 / 64)
    powers = np.exp(scores - np.max(scores, 2, keepdims=True))
    return powers / np.sum(powers, 2, keepdims=True) @ x


def first_row_moved(x):
    return UpdateSlice()(x, x[1, :2].astype("int32"), x[:1] + np.int8(1))


def centred_powers(x):
    power = x.astype("int32")
    for step in range(8):
        power = power * power + step
    return ((power - np.max(power, 1, keepdims=True)) >> 24).astype("int8")


# For each rewrite: a graph, the rewrites that make its input, and a pattern that only its output matches.
CASES = {
    "OrderFloatSums": (printed(quantized_float_convolution, (1, 3, 3, 4), "float32"), [], "in_order=True"),
    "KeepNeededRows": (printed(lambda x: tanh(x)[2:4], (5, 8)), [], r"Tanh\(.*# int8\[2, 8\]"),
    "DropDeadChannels": (printed(half_used, (1, 4, 4, 8)), [], r"# int8\[1, 4, 4, 16\]"),
    "MultiplyStepwise": (printed(recurrent_layer, (3, 5, 2), "float32"), [], r"Transpose.*# float32\[5, 3, 2\]"),
    "TabulateOperators": (printed(lambda x: tanh(tanh(x)), (64,)), [], r"t0 = kernel\('table avx512-vnni'.*\n +return"),
    "GatherRowsFirst": (
        printed(lambda x: take(pointwise(x, 16).reshape(-1, 16), x[0, 0, 0, :3]), (1, 4, 4, 8)),
        [],
        r"Conv2D\(.*# int8\[1, 1, 3, 16\]",
    ),
    "ChooseSignedness": (
        printed(lambda x: pointwise(pointwise(x, 8), 8), (1, 4, 4, 8)),
        [],
        r"t0 = .*zero_points=\(128,\).*# uint8\[1, 4, 4, 8\]",
    ),
    "TunedKernels": (printed(lambda x: pointwise(x, 16), (1, 4, 4, 8)), [], r"kernel\('1x1 convolution avx512-vnni"),
    "TabulatePrimitives": (SQUARE, [], r"t0 = kernel\('table avx512-vnni'.*\n +return"),
    "FuseEpilogues": (
        printed(lambda x: tanh(pointwise(x, 16)), (1, 4, 4, 8)),
        ["TabulateOperators", "TunedKernels"],
        r"1x1 convolution \+ table",
    ),
    "JoinBottlenecks": (
        printed(lambda x: pointwise(depthwise(pointwise(x, 96)), 16), (1, 112, 56, 16)),
        ["TunedKernels"],
        "strips of 1x1 convolution .*, depthwise .*, 1x1 convolution",
    ),
    "FuseChannelPadding": (
        printed(padded_residual, (1, 3, 3, 4), "float32"),
        ["TunedKernels", "FuseEpilogues"],
        r"convolution \+ padded add",
    ),
    "MapChannels": (
        printed(lambda x: x * np.arange(6, dtype="float32"), (9, 6), "float32"),
        [],
        r"kernel\('activation ",
    ),
    "ConcatenateInPlace": (
        printed(lambda x: np.concatenate([pointwise(x, 8), tanh(x)], 1), (1, 4, 4, 8)),
        ["TabulateOperators", "TunedKernels"],
        r"\A(?![\s\S]*Concatenate)",
    ),
    "FuseAttention": (printed(self_attention, (2, 20, 16), "float32"), [], r"t0 = kernel\('attention .*\n +return"),
    "ShareQuantization": (
        printed(
            lambda x: [DynamicDense((0.5,), "SYMMETRIC")(x.reshape(2, 8), weights(n, 8)) for n in (3, 4)],
            (16,),
            "float32",
        ),
        [],
        r"(?s)ScaledDense\(\)\((t\d+),.*ScaledDense\(\)\(\1,",
    ),
    "FuseRows": (CENTRED_ROWS, [], r"kernel\('row passes .*\n +return"),
    "TileTransposes": (TRANSPOSE, [], r"kernel\('transposition avx512-vnni'\)"),
    "DeferGateRescaling": (printed(two_gates, (1, 8)), [], r"Dense\(.*# int32\[1, 128\]"),
    "SplitPhases": (printed(upsampling, (1, 3, 3, 32)), [], r"int8\[16, 1, 2, 32\]"),
    "SplitBatches": (printed(grouped_product, (2, 3, 1, 8)), [], r"(?s)(BatchMatMul.*){3}"),
    "TuneNests": (REQUANTIZE, ["NarrowIntegers"], r"kernel\('canonical dsp'\)"),
    "ComputeLargeTables": (GATES, [], r"\A(?![\s\S]*(TakeSample|BasicLstmCell))"),
    "ReplaceFloats": (SQUARE_ROOT, [], "function='sqrt float32'"),
    "NarrowIntegers": (REQUANTIZE, [], r"'minimum'.*# int32"),
    "NarrowTiles": (printed(lambda x: pointwise(x, 8), (1, 2, 2, 1024)), ["TunedKernels"], r"\A(?![\s\S]*, 2, 4\])"),
    "RunCellsInStrips": (printed(two_gates, (1, 8)), ["DeferGateRescaling", "TunedKernels"], r"'strips of dense"),
    "SaveMemoryInStrips": (printed(centred_powers, (512, 128)), [], r"kernel\('strips of canonical'\)"),
    "RunInStrips": (printed(centred_powers, (512, 128)), [], r"kernel\('strips of canonical'\)"),
    "UpdateInPlace": (printed(first_row_moved, (8, 4)), ["TunedKernels"], r"kernel\('slice update in place'\)"),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_runs_alone_on_a_printed_graph(name):
    text, before, pattern = CASES[name]
    assert not re.search(pattern, apply_rewrites(text, before, target_for(name), most_values=0))
    assert re.search(pattern, apply_rewrites(text, [*before, name], target_for(name), most_values=0))


@pytest.mark.parametrize("name", REWRITES)
def test_switching_a_rewrite_off_changes_the_code_and_not_the_result(name):
    graph = parse_graph(CASES[name][0], [Quantization])
    module = write_module(graph)
    # Either tabulation would make up for the other.
    also_off = ["qext.TabulatePrimitives"] if name == "TabulateOperators" else []
    also_off += ["qext.TabulateOperators"] if name == "TabulatePrimitives" else []
    x = np.random.default_rng(1).integers(-8, 8, graph.inputs[0].shape).astype(graph.inputs[0].dtype)
    code, results = [], []
    for disabled in also_off, [*also_off, f"qext.{name}"]:
        with tvm.transform.PassContext(opt_level=3, disabled_pass=disabled):
            code.append(str(qext.transform.SelectKernels(target_for(name))(module)))
            build = compile_as_for_small_core if target_for(name) == SMALL_TARGET else qext.compile
            results.append(build(module).run(x)[0])
    assert code[0] != code[1]
    if name == "FuseAttention":  # it adds its floats in another order
        assert_same(*([result] for result in results))
    else:
        np.testing.assert_array_equal(*results, strict=True)


def test_a_converted_model_prints_and_reads_back(chain_path):
    text = qext.transform.print_graph(qext.frontend.from_tflite(chain_path)[0])
    assert apply_rewrites(text, []) == re.sub(r" from .*", "", text)
    assert "Dense(" in text and "Dense(" not in apply_rewrites(text, "qext.TunedKernels", TARGET)


def test_an_unknown_rewrite_is_refused_by_name():
    with pytest.raises(qext.InputError, match=r"no rewrite 'Fuse'.*FuseEpilogues"):
        apply_rewrites(TRANSPOSE, "Fuse")
