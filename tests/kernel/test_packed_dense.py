"""Dense layers and embeddings whose weights stay packed, against the interpreter."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from tests.support.exactness import EVERY_SET_NAME, assert_same, compile_for_set, kernel_names, seeded_feeds
from tests.support.guard_pages import guarded
from tests.support.model_builder import Op, Tensor
from tests.support.oracle import run_reference
from tests.support.packed_weights import BITS, dense, dequantize, lookup, weighted
from tests.support.real_models import EXHAUSTIVE

SETS = EVERY_SET_NAME if EXHAUSTIVE else ["avx512-vnni", "avx2", "neon-dotprod"]
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def weight_only(layer):
    return lambda weight: [floats := dequantize(weight), layer(floats.output)]


def outputs(content, instruction_set, kernel, resolver=OpResolverType.BUILTIN_REF, arithmetic="reference", feeds=None):
    """Ours and the interpreter's."""
    model = guarded(lambda: compile_for_set(content, instruction_set, arithmetic), at_end=True)
    assert any(kernel in name for name in kernel_names(model)), kernel_names(model)
    feeds = feeds or seeded_feeds(content, 1)
    return model.run(*feeds[0]), run_reference(content, feeds, resolver)[0]


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize(
    ("dtype", "rows", "units", "depth", "asymmetric"),
    [
        ("int8", 1, 70, 131, False),
        ("int8", 4, 3, 1, True),
        ("int4", 1, 130, 256, True),
        ("int4", 11, 21, 38, False),
        ("int8", 25, 70, 37, True),
        ("int2", 2, 64, 100, True),
    ],
)
def test_dynamic_range_equals_the_reference(dtype, rows, units, depth, asymmetric, instruction_set):
    content = weighted(dense(asymmetric=asymmetric, rows=rows), dtype, units=units, depth=depth)
    np.testing.assert_array_equal(*outputs(content, instruction_set, f"dense, {dtype}"), strict=True)


@pytest.mark.parametrize("instruction_set", SETS)
def test_rows_that_take_several_strips(instruction_set):
    content = weighted(dense(rows=67), "int4", units=20, depth=6000)
    np.testing.assert_array_equal(*outputs(content, instruction_set, "dense, int4"), strict=True)


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("dtype", ["int4", "int2"])
def test_the_largest_products_overflow_no_partial_sum(dtype, instruction_set):
    def largest(weight):
        weight.data[:] = {"int4": 0x77, "int2": 0x55}[dtype]
        return dense(asymmetric=True, rows=1)(weight)

    feeds = [[np.full((1, 1024), -1, "float32")]]
    content = weighted(largest, dtype, depth=1024)
    np.testing.assert_array_equal(*outputs(content, instruction_set, f"dense, {dtype}", feeds=feeds), strict=True)


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize(("rows", "block"), [(1, 32), (23, 64)])
def test_a_block_size_equals_the_optimized_kernel(rows, block, instruction_set):
    content = weighted(dense(activation="RELU", rows=rows), "int4", block, units=72)
    np.testing.assert_array_equal(*outputs(content, instruction_set, "blockwise int4", OPTIMIZED), strict=True)


def test_scales_that_xnnpack_rounds_to_bfloat16():
    content = weighted(dense(rows=3), "int4", 32, units=72)
    assert_same(*outputs(content, SETS[0], "blockwise int4", OpResolverType.AUTO, "xnnpack"))


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize(
    ("dtype", "zero_points", "kernel"), [("int2", None, "blockwise int2"), ("uint4", "int8", "blockwise int8")]
)
def test_a_block_shape(dtype, zero_points, kernel, instruction_set):
    layer = dense(asymmetric=bool(zero_points), rows=3)
    content = weighted(layer, dtype, (2, 20), zero_points, "float32", units=18, depth=60)
    assert_same(*outputs(content, instruction_set, kernel))


@pytest.mark.parametrize("instruction_set", SETS[:2])
@pytest.mark.parametrize(("dtype", "block", "rows"), [("int8", None, 9), ("int2", None, 1), ("int4", (1, 18), 21)])
def test_weight_only(dtype, block, rows, instruction_set):
    content = weighted(weight_only(dense(rows=rows)), dtype, block, units=70, depth=36)
    assert_same(*outputs(content, instruction_set, "weight-only dense"))


@pytest.mark.parametrize("instruction_set", ["avx512-vnni", "neon-dotprod"])
def test_digits_keep_each_row_as_precise_as_floats(instruction_set):
    rows = np.random.default_rng(0).normal(size=(11, 100)).astype("float32")
    rows[:4] *= np.float32([[1e-28], [1e-9], [1e30], [0]])
    rows[4, 7], rows[5], rows[6] = 1e6, np.nextafter(np.float32(2), 0), -np.nextafter(np.float32(2), 0)
    rows[7:10, 3] = np.inf, -np.inf, np.nan
    content = weighted(weight_only(dense(has_bias=False, rows=11)), "int8", units=70, depth=100)
    (ours,), (theirs,) = outputs(content, instruction_set, "int8 by digits", feeds=[[rows]])
    np.testing.assert_array_equal(ours[7:10], theirs[7:10])
    ours, theirs = (np.delete(result, [7, 8, 9], 0).astype("float64") for result in (ours, theirs))
    assert (np.linalg.norm(ours - theirs, axis=1) <= 3e-6 * np.linalg.norm(theirs, axis=1)).all()


def test_a_large_element_that_no_weight_reads_costs_the_others_no_precision():
    def ignoring_the_first(weight):
        weight.data[:: weight.shape[1]] = 0
        return weight_only(dense(rows=2))(weight)

    content = weighted(ignoring_the_first, "int8")
    feeds = seeded_feeds(content, 1)
    feeds[0][0][:, 0] = 1e9
    assert_same(*outputs(content, "avx512-vnni", "weight-only dense", feeds=feeds))


@pytest.mark.parametrize("units", [16, 600], ids=["sharing strips", "sharing panels"])
def test_threads_change_no_result(units):
    content = weighted(dense(rows=210), "int4", units=units, depth=2000)
    feeds = seeded_feeds(content, 1)
    one, three = (qext.compile(content, num_threads=count).run(*feeds[0]) for count in (1, 3))
    np.testing.assert_array_equal(one, three, strict=True)


def test_layers_share_their_quantized_input_and_take_a_residual():
    def three_layers(weight):
        first = dense(rows=5)(weight)
        second = dense(has_bias=False, rows=5)(weight)
        second.inputs[0] = first.inputs[0]
        return [first, second, Op("ADD", [first.output, second.output], Tensor("float32", first.output.shape), {})]

    content = weighted(three_layers, "int8")
    np.testing.assert_array_equal(*outputs(content, SETS[0], "int8 + add"), strict=True)
    assert len(kernel_names(qext.compile(content, "llvm -mcpu=znver3"))) == 3


@pytest.mark.parametrize(
    ("layer", "dtype", "block"),
    [
        (dense(rows=1), "int4", 32),
        (dense(rows=8), "int2", None),
        (weight_only(dense(rows=8)), "int8", None),
        (lookup(), "int4", 32),
        (lookup(), "int2", None),
        (weight_only(lookup()), "int8", None),
    ],
)
def test_the_archive_holds_no_more_than_the_file(layer, dtype, block):
    units, depth = 256, 1024
    content = weighted(layer, dtype, block, units=units, depth=depth)
    model = qext.compile(content, "llvm -mcpu=znver3")
    weight_bytes = units * depth * BITS[dtype] // 8 + (2 * units * depth // block if block else 0)
    assert weight_bytes < model.executor.constants.nbytes < weight_bytes + 16 * units


@pytest.mark.parametrize(
    ("layer", "dtype", "block"),
    [(lookup(), "int2", None), (lookup(), "int4", 32), (weight_only(lookup()), "int4", (1, 16))],
)
def test_packed_embeddings_equal_the_reference(layer, dtype, block):
    content, indices = weighted(layer, dtype, block), np.int32([7, 0, 3, 3, 4])
    np.testing.assert_array_equal(qext.compile(content).run(indices), run_reference(content, [[indices]])[0])
