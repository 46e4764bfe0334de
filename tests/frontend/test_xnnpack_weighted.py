"""Layers with weights against LiteRT's default interpreter, on models whose reference bytes differ from its own."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.frontend.converter import trace_conversion
from relay_qext.frontend.reader import read_model
from tests.frontend import test_blockwise
from tests.support.cases.conv import conv, depthwise_conv, transpose_conv
from tests.support.cases.dense import dense, with_lowest_weights, with_variable_weights
from tests.support.cases.matmul import matmul
from tests.support.evaluation import evaluator
from tests.support.exactness import CANONICAL, assert_same, compile_for_set, kernel_names, seeded_feeds
from tests.support.hosts import stock_build
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.oracle import run_reference
from tests.support.random_tensors import random_values, with_ties


def finer(layer, factor=2.0**-9):
    """The multiplier becomes this power of two, so that one sum in 1 / factor is a tie."""
    data, weight = layer.inputs[2 if layer.code == "TRANSPOSE_CONV" else 0], layer.inputs[1]
    weight.scale = np.full_like(weight.scale, factor)
    data.scale = layer.output.scale = 2.0**-5
    for bias in layer.inputs[3 if layer.code == "TRANSPOSE_CONV" else 2 :]:
        if bias:
            bias.scale = data.scale * weight.scale
    return layer


def with_tied_bounds(layer):
    """The bounds of RELU_N1_TO_1 lie 2.5 steps from the zero point."""
    layer.output.scale, layer.output.zero_point = 0.4, 4
    layer.options["fused_activation_function"] = "RELU_N1_TO_1"
    return layer


def with_offset_weights(layer):
    layer.inputs[1].zero_point = 3
    return layer


def with_unscaled_bias(layer):
    layer.inputs[2].scale = None
    return layer


def with_int16_output(layer):
    layer.outputs = [Tensor("int16", layer.output.shape, layer.output.scale / 128)]
    return layer


def with_large_sums(rng):
    """Sums past 2^24 lose bits in float32. This bias is one below a tie, and converts to the tie."""
    layer = dense(rng, "int8", depth=1, units=32)
    _, weight, bias = finer(layer, 2.0**-20).inputs
    weight.data[:], bias.data[:], layer.output.zero_point = 1, (2 * np.arange(64, 96) + 1) * 2**19 - 1, 0
    layer.inputs[0].shape, layer.output.shape = (2000, 1), (2000, 32)
    return layer


def with_constant_bytes(layer):
    right = layer.inputs[1]
    layer.inputs[1] = Tensor(
        "int8", right.shape, 0.01, data=random_values(np.random.default_rng(0), "int8", right.shape)
    )
    return layer


def symmetric_product(rng, **keywords):
    layer = with_ties(matmul(rng, "int8", sizes=(40, 3, 40), **keywords))
    layer.inputs[1].zero_point = 0
    return layer


def after_a_copy(layer):
    """The weight is computed from a constant, which the delegate does not fold."""
    stored = layer.inputs[1]
    layer.inputs[1] = stored.like()
    return [Op("RESHAPE", [stored], layer.inputs[1], {"new_shape": list(stored.shape)}), layer]


DELEGATED = {
    "conv_int8": lambda rng: finer(conv(rng, "int8", 16, 24, size=(12, 12)), 2.0**-10),
    "conv_relu": lambda rng: finer(conv(rng, "int8", 8, 32, (1, 1), activation="RELU"), 2.0**-8),
    "conv_uint8": lambda rng: finer(conv(rng, "uint8", 16, 32, activation="RELU"), 2.0**-10),
    "conv_grouped": lambda rng: finer(conv(rng, "int8", 4, 18, groups=2)),
    "depthwise_int8": lambda rng: finer(depthwise_conv(rng, "int8", 19, 19)),
    "depthwise_uint8": lambda rng: finer(depthwise_conv(rng, "uint8", 5, 10)),
    "transposed_int8": lambda rng: finer(transpose_conv(rng, "int8", 3, 11)),
    "transposed_uint8": lambda rng: finer(transpose_conv(rng, "uint8", 3, 11, bias=None)),
    "dense_int4": lambda rng: finer(dense(rng, "int8", depth=6, weight_dtype="int4"), 2.0**-4),
    "dense_uint8": lambda rng: finer(dense(rng, "uint8", depth=3), 2.0**-7),
    "dense_tied_bounds": lambda rng: with_tied_bounds(dense(rng, "int8")),
    "dense_large_sums": with_large_sums,
    "matmul": symmetric_product,
    "matmul_constant": lambda rng: symmetric_product(rng, right_batch=(), adj_x=True, constant=True),
}

OPTIMIZED = {
    "conv_int4": lambda rng: finer(conv(rng, "int8", 3, 9, weight_dtype="int4"), 2.0**-5),
    "conv_int16": lambda rng: conv(rng, "int16", 3, 9, bias="int32", ties=True),
    "conv_variable": lambda rng: with_variable_weights(finer(conv(rng, "uint8", 3, 9))),
    "conv_computed": lambda rng: after_a_copy(finer(conv(rng, "int8", 3, 9))),
    "conv_unscaled_bias": lambda rng: with_unscaled_bias(finer(conv(rng, "int8", 3, 9))),
    "depthwise_whole_blocks": lambda rng: finer(depthwise_conv(rng, "int8", 16, 16, weight_dtype="int4"), 2.0**-5),
    "depthwise_remainder": lambda rng: with_variable_weights(finer(depthwise_conv(rng, "int8", 7, 21))),
    "transposed_short_kernel": lambda rng: finer(transpose_conv(rng, "int8", 3, 13, (1, 2)), 2.0**-6),
    "transposed_int16": lambda rng: transpose_conv(rng, "int16", 3, 13, bias="int32", ties=True),
    "transposed_uint8_remainder": lambda rng: with_variable_weights(
        finer(transpose_conv(rng, "uint8", 1, 31, (1, 1), (1, 1), batch=1, output_size=(1, 1), bias=None), 2.0**-2)
    ),
    "dense_odd_int4": lambda rng: finer(dense(rng, "int8", depth=5, weight_dtype="int4"), 2.0**-4),
    "dense_offset_weights": lambda rng: with_offset_weights(finer(dense(rng, "int8", depth=3), 2.0**-7)),
    "dense_int16": lambda rng: dense(rng, "int16", bias="int32", depth=4, weight_dtype="int4", ties=True),
    "dense_int16_no_bias": lambda rng: dense(rng, "int16", bias=None, depth=4, weight_dtype="int4", ties=True),
    "dense_uint8_to_int16": lambda rng: with_int16_output(finer(dense(rng, "uint8", depth=3))),
}

AS_THE_REFERENCE = {
    "conv_int16": lambda rng: conv(rng, "int16", 3, 9, ties=True),
    "conv_grouped": lambda rng: with_variable_weights(finer(conv(rng, "int8", 4, 18, groups=2))),
    "depthwise_no_block": lambda rng: with_variable_weights(finer(depthwise_conv(rng, "int8", 7, 7))),
    "depthwise_uint8": lambda rng: with_variable_weights(finer(depthwise_conv(rng, "uint8", 16, 16))),
    "dense_int16": lambda rng: dense(rng, "int16", depth=4, weight_dtype="int4", ties=True),
    "matmul_offset": lambda rng: with_offset_weights(symmetric_product(rng)),
}

DYNAMIC_RANGE = {
    "conv": lambda rng: conv(rng, "float32", 5, 9, batch=2, weight_dtype="int8", per_channel=False),
    "conv_1x1": lambda rng: conv(rng, "float32", 16, 9, (1, 1), weight_dtype="int8"),
    "conv_1x1_strided": lambda rng: conv(rng, "float32", 16, 9, (1, 1), (2, 1), weight_dtype="int8", per_channel=False),
    "dense": lambda rng: dense(rng, "float32", rank=3, weight_dtype="int8", activation="RELU6"),
    "dense_int4": lambda rng: dense(rng, "float32", depth=16, weight_dtype="int4", per_channel=True),
    "dense_lowest_weights": lambda rng: with_lowest_weights(dense(rng, "float32", depth=40, weight_dtype="int8")),
    "matmul_two_batch_axes": lambda rng: with_constant_bytes(matmul(rng, "float32", (2, 3), (2, 3))),
}


def drawn(build, count=4):
    """A file, its feeds, and the default interpreter's outputs for each."""
    content = serialize(build(np.random.default_rng(0)))
    feeds = seeded_feeds(content, count)
    return content, feeds, run_reference(content, feeds, OpResolverType.AUTO)


def agrees(run, feeds, expected):
    return all(np.array_equal(run(*feed)[0], outputs[0]) for feed, outputs in zip(feeds, expected, strict=True))


@pytest.mark.parametrize("name", [*DELEGATED, *(f"optimized_{name}" for name in OPTIMIZED)])
def test_layer_rounds_as_the_default_interpreter(name):
    build = DELEGATED.get(name) or OPTIMIZED[name.removeprefix("optimized_")]
    content, feeds, expected = drawn(build, 200 if name.endswith("uint8_remainder") else 4)
    assert agrees(evaluator(content, "xnnpack"), feeds, expected)
    assert not agrees(evaluator(content), feeds, expected)


@pytest.mark.parametrize("name", AS_THE_REFERENCE)
def test_layer_without_another_kernel_keeps_the_reference_rounding(name):
    content, feeds, expected = drawn(AS_THE_REFERENCE[name])
    assert agrees(evaluator(content, "xnnpack"), feeds, expected)
    assert agrees(evaluator(content), feeds, expected)


@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_dynamic_range_input_is_quantized_as_by_xnnpack(name):
    content, (feed,), ((expected,),) = drawn(DYNAMIC_RANGE[name], 1)
    ours, reference = (evaluator(content, arithmetic)(*feed)[0] for arithmetic in ("xnnpack", "reference"))
    assert np.linalg.norm(ours - expected) < 1e-6 * np.linalg.norm(expected) < np.linalg.norm(reference - expected)


@pytest.mark.parametrize("block_size", [16, 64])
def test_blocks_of_a_multiple_of_32_have_scales_of_16_bits(block_size):
    content = test_blockwise.weighted(test_blockwise.dense(), "int4", block_size)
    (feed,) = seeded_feeds(content, 1)
    ((expected,),) = run_reference(content, [feed], OpResolverType.AUTO)
    assert np.linalg.norm(evaluator(content, "xnnpack")(*feed)[0] - expected) < 1e-6 * np.linalg.norm(expected)


@pytest.mark.parametrize(("name", "words"), [("conv_1x1", "first weights"), ("matmul_two_batch_axes", "packs")])
def test_variable_dynamic_range_weights_are_a_fault(name, words):
    def faults(layer):
        conversion = trace_conversion(read_model(serialize(layer)), None, None, ARITHMETICS["xnnpack"])
        return " ".join(conversion.runtime_faults.values())

    layer = DYNAMIC_RANGE[name](np.random.default_rng(0))
    assert not faults(layer)
    assert words in faults(with_variable_weights(layer))


def one_of_each_kernel(rng):
    delegated = ["conv_int8", "conv_relu", "conv_uint8", "depthwise_int8", "dense_large_sums", "matmul"]
    optimized = ["conv_int4", "transposed_short_kernel"]
    builds = [*map(DELEGATED.get, delegated), *map(OPTIMIZED.get, optimized), DYNAMIC_RANGE["dense"]]
    return [build(rng) for build in builds]


def assert_runs_as_drawn(model, feeds, expected):
    for feed, outputs in zip(feeds, expected, strict=True):
        assert_same(model.run(*feed), outputs)


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512-vnni", "neon-i8mm"])
def test_tuned_kernels_follow_the_rounding(instruction_set):
    content, feeds, expected = drawn(one_of_each_kernel)
    model = compile_for_set(content, instruction_set, arithmetic="xnnpack")
    assert sum("even float)" in name for name in kernel_names(model)) == 5
    assert_runs_as_drawn(model, feeds, expected)


@pytest.mark.parametrize("target", [CANONICAL, "c"])
def test_canonical_form_follows_the_rounding(target):
    content, feeds, expected = drawn(one_of_each_kernel)
    assert_runs_as_drawn(qext.compile(content, target, arithmetic="xnnpack"), feeds, expected)


def test_stock_operators_follow_the_rounding():
    names = ["dense_large_sums", "dense_uint8", "dense_tied_bounds"]
    content, feeds, expected = drawn(lambda rng: [DELEGATED[name](rng) for name in names])
    module, _ = qext.frontend.from_tflite(content, arithmetic="xnnpack")
    run = stock_build(qext.transform.Canonicalize()(module))
    for feed, outputs in zip(feeds, expected, strict=True):
        assert_same(run(*feed), outputs)
