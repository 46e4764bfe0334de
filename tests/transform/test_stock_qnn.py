"""Stock Relay on plain llvm is the oracle. A build takes seconds, so each test puts many calls into one module."""

import itertools

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.quant.rescale import rescale
from relay_qext.transform import FromStockQnn
from tests.support.hosts import constant, ir, module_of, only_relay, operator_names, stock_build
from tests.support.tiny_models import chain

ROUNDINGS = ("UPWARD", "TONEAREST")


def noise(shape, dtype="int8", seed=0):
    return np.random.default_rng(seed).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def pair(scale, zero_point=0):
    return constant(np.float32(scale)), constant(np.int32(zero_point))


def requantize(x, source, destination, **attributes):
    return ir.qnn.op.requantize(x, *pair(*source), *pair(*destination), **attributes)


def check(body, *inputs, stock_pipeline=False):
    """Compare each result of `body`. Returns the operators after the pass, and the compiled model."""
    module = module_of(lambda *parameters: ir.Tuple(body(*parameters)), *inputs)
    rewritten, model = FromStockQnn()(module), qext.compile(module)
    expected = stock_build(module)(*inputs)  # last, since it writes its defaults into the calls' attributes
    for run in [model.run, stock_build(rewritten)] if stock_pipeline else [model.run]:
        for index, (got, want) in enumerate(zip(run(*inputs), expected, strict=True)):
            assert_array_equal(got, want, f"result {index}", strict=True)
    return operator_names(rewritten), model


def stock_calls(names):
    return [name for name in names if name.startswith("qnn.")]


def test_a_module_without_stock_calls_is_unchanged():
    module, _ = qext.frontend.from_tflite(chain())
    assert FromStockQnn()(module)["main"].same_as(module["main"])


@pytest.mark.parametrize(("rounding", "halves"), [("UPWARD", [-1, 0, 1, 2]), ("TONEAREST", [-2, -1, 1, 2])])
def test_relays_roundings(rounding, halves):
    assert rescale(np.array([-3, -1, 1, 3]), 0.5, rounding).tolist() == halves
    assert rescale(np.array([2**30]), 3.0, rounding).tolist() == [-(2**30)]


@only_relay
def test_requantize():
    values = [np.arange(-300, 300), noise(588, "int32") >> np.arange(588) % 24, [2**31 - 1, -(2**31)] * 6]
    wide = np.concatenate(values).astype(np.int32).reshape(3, -1)
    scales = [0.5, 2.0**-24, 1.0, 4.0, 0.375, 2.5, 3e-10, [0.5, 1.0, 3.3]]

    def body(x, small):
        calls = [
            requantize(x, (scale,), (1.0,), axis=0, rounding=rounding, out_dtype="int32")
            for scale, rounding in itertools.product(scales, ROUNDINGS)
        ]
        return [
            *calls,
            requantize(x, (0.013, [1, -7, 90]), (0.07, 3), axis=0),
            requantize(small, (0.25, 5), (0.5, 128), out_dtype="uint8"),
            requantize(small, (0.3, 5), (0.3, -9), out_dtype="int16"),
        ]

    names, _ = check(body, wide, np.arange(-128, 128).astype(np.int8))
    assert not stock_calls(names) and names.count("qext.requantize") == 19


@only_relay
def test_the_configuration_fills_in_only_what_a_call_leaves_open():
    def body(x):
        return [requantize(x, (0.5,), (1.0,), rounding=rounding) for rounding in ("None", "UPWARD")]

    x = np.array([-3, -1], np.int8)
    with ir.qnn.op.requantize_config(rounding="TONEAREST"):
        names, model = check(body, x)
    assert not stock_calls(names) and [y.tolist() for y in model.run(x)] == [[-2, -1], [-1, 0]]
    with ir.qnn.op.requantize_config(compute_dtype="float32"):
        assert operator_names(FromStockQnn()(module_of(lambda x: body(x)[0], x))) == ["qnn.requantize"]


def convolve(x, shape, channels, zero_points=(3, 0), dtype="int8", **attributes):
    points = [constant(np.int32(zero_point)) for zero_point in zero_points]
    weights, scale = constant(noise(shape, dtype, 1)), constant(np.float32(0.1))
    return ir.qnn.op.conv2d(x, weights, *points, scale, scale, (3, 3), channels, **attributes)


def dense(x):
    zero_point, scale = constant(np.int32(-2)), constant(np.float32(0.1))
    return ir.qnn.op.dense(x, constant(noise((8, 32), seed=2)), zero_point, zero_point, scale, scale, 8)


BIAS, SCALES = noise(8, "int16").astype(np.int32), np.linspace(1e-5, 9e-5, 8)


@only_relay
def test_layers_become_one_call_each_and_reach_the_tuned_kernels():
    def body(nhwc, nchw, rows):
        plain = convolve(nhwc, (3, 3, 4, 8), 8, padding=(1, 0, 0, 1), data_layout="NHWC", kernel_layout="HWIO")
        plain = requantize(ir.nn.bias_add(plain, constant(BIAS), 3), (SCALES,), (0.04, -100), axis=3)
        depthwise = convolve(nhwc, (3, 3, 4, 2), 8, groups=4, strides=(2, 1), data_layout="NHWC", kernel_layout="HWOI")
        grouped = convolve(nchw, (8, 2, 3, 3), 8, (120, 131), "uint8", groups=2, dilation=(1, 2))
        grouped = requantize(
            constant(BIAS.reshape(8, 1, 1)) + grouped, (SCALES,), (0.03, 99), axis=1, out_dtype="int32"
        )
        return [
            ir.clip(plain, -100, 50),
            requantize(depthwise, (SCALES,), (0.02, 1), rounding="TONEAREST"),
            ir.cast(ir.clip(grouped, 99, 255), "uint8"),
            requantize(ir.nn.bias_add(dense(rows), constant(BIAS)), (2.0**-10,), (1.0, 7)),
        ]

    inputs = noise((1, 9, 8, 4)), noise((1, 4, 8, 9), "uint8"), noise((40, 32))
    names, model = check(body, *inputs)
    assert names == ["qext.conv2d"] * 3 + ["qext.dense"]
    assert all(len(np.unique(output)) > 30 for output in model.run(*inputs))
    tuned = qext.compile(module_of(lambda *x: ir.Tuple(body(*x)), *inputs), "llvm -mcpu=haswell")
    assert [step.tuned for step in tuned.manifest.steps if step.multiply_adds] == [True] * 4


@only_relay
def test_what_does_not_fold_is_rewritten_piece_by_piece():
    def body(x):
        shared = dense(x)
        return [
            shared,
            requantize(shared, (1e-3,), (1.0,)),
            requantize(dense(x), (SCALES,), (0.05,), axis=0),
            requantize(ir.nn.bias_add(dense(x), constant(BIAS), 0), (1e-3,), (1.0,)),
            requantize(dense(x) + constant(BIAS[:, None]), (1e-3,), (1.0,)),
            requantize(dense(x), (1e-3, 900), (1.0,)),
            ir.clip(requantize(dense(x), (1e-3,), (1.0,)), -17, 33),
        ]

    names, _ = check(body, noise((8, 32)))
    assert not stock_calls(names) and (names.count("qext.dense"), names.count("qext.requantize")) == (6, 5)


@only_relay
def test_elementwise_operators():
    ties = (np.arange(-128, 128, dtype=np.float32) + 0.5) * np.float32(0.037)
    reals = np.stack([np.nextafter(ties, -9), ties, np.nextafter(ties, 9)])
    every = np.arange(-128, 128).astype(np.int8)

    def body(real, column, row):
        qnn, quantizations = ir.qnn.op, (*pair(0.25, 3), *pair(0.31, -8))
        scales, zero_points = zip(pair(0.25, 3), pair(0.5, 1), strict=True)
        return [
            qnn.quantize(real, *pair(0.037, 1)),
            qnn.quantize(real, *pair(0.125, 128), out_dtype="uint8"),
            qnn.quantize(real, *pair([0.037] * 3, [0, 1, 2]), axis=0),
            qnn.quantize(constant(reals), *pair(0.037), out_dtype="int32"),
            qnn.dequantize(row, *pair(0.037, 5)),
            qnn.add(column, row, *quantizations, *pair(0.5, 1)),
            qnn.subtract(column, row, *quantizations, *pair(0.25, 3)),
            qnn.mul(column, row, *quantizations, *pair(3.1, 1)),
            qnn.concatenate([row, row], scales, zero_points, *pair(0.5, 1), 0),
        ]

    names, _ = check(body, reals, every[:, None], every[None], stock_pipeline=True)
    assert not stock_calls(names)


@only_relay
def test_calls_that_ours_cannot_reproduce_stay_and_still_compile():
    def body(x, wide):
        qnn, image = ir.qnn.op, requantize(x, (0.3, 1), (0.4, 2))
        return [
            requantize(wide, (0.5,), (1.0, -3), rounding="TONEAREST", compute_dtype="float64", out_dtype="int32"),
            qnn.dequantize(wide, *pair(0.037)),
            qnn.avg_pool2d(image, *pair(0.4, 2), *pair(0.3, 1), (2, 2), (1, 1), (0, 0), (1, 1)),
            qnn.tanh(image, *pair(0.02, 2), *pair(1 / 128)),
        ]

    names, _ = check(body, noise((1, 4, 4, 3)), noise(64, "int32"))
    assert names == ["qnn.requantize", "qnn.dequantize", "qext.requantize", "qnn.avg_pool2d", "qnn.tanh"]


@only_relay
def test_undefined_shifts_unknown_scales_and_open_shapes_stay():
    x, scale = ir.var("x", shape=(4,), dtype="int32"), ir.var("scale", shape=(), dtype="float32")
    calls = [
        requantize(x, (2.0**-32,), (1.0,)),
        requantize(x, (1e-12,), (1.0,)),
        ir.qnn.op.requantize(x, scale, constant(np.int32(0)), *pair(1.0)),
        requantize(ir.var("open", shape=(ir.Any(),), dtype="int32"), (0.3,), (1.0,)),
    ]
    assert operator_names(FromStockQnn()(tvm.IRModule.from_expr(ir.Tuple(calls)))) == ["qnn.requantize"] * 4


@only_relay
def test_branches_bindings_and_long_chains():
    def body(x):
        bound = ir.var("bound", shape=(4,), dtype="int8")
        branch = ir.If(constant(True), requantize(bound, (0.3,), (0.4,)), bound)
        for _ in range(400):
            x = ir.negative(x)
        return ir.Let(bound, requantize(x, (0.3,), (0.4,)), branch)

    assert operator_names(FromStockQnn()(module_of(body, noise(4)))).count("qext.requantize") == 2
