"""The rewrites for microcontrollers: they leave no float in an integer model, and change no result."""

import math
import os
from functools import partial

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.graph import Control, Convolution, Graph, TensorType, is_constant
from relay_qext.graph.ranges import value_range
from relay_qext.quant import gates
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.rescale import rescale
from relay_qext.quant.soft_float import SOFT_FLOATS, SOFT_FUNCTIONS, can_round_in_integers, round_float_product
from relay_qext.transform.rewrite.table import REWRITES, Stage, run_rewrites
from tests.support.cases import CASES, draw
from tests.support.cases.conv import transpose_conv
from tests.support.cases.resize import resize
from tests.support.exactness import SMALL_TARGET, assert_runs_like_interpreter, compile_as_for_small_core
from tests.support.model_builder import serialize

FLOAT_CASES = [
    "dense__int8_ties",
    "dense__int16_per_channel",
    "elementwise__roots_and_log_int16",
    "resize__bilinear_uint8_half_pixel",
    "lstm__step_8_bit_gates",
]
INTEGER_CASES = [name for name in CASES if name.startswith(("lstm__", "binary__", "activation__"))][::12]


def rewritten(graph, *names):
    return run_rewrites(graph, backend_for(SMALL_TARGET), [REWRITES[name] for name in names], Stage.PRIMITIVES)


def has_floats(values):
    return any(value.dtype.kind == "f" for value in values)


def layers_with_floats(graph):
    for node in rewritten(graph, "ReplaceFloats").nodes():
        if has_floats([*node.operands, *node.results]):
            yield node.origin
        for body in node.operation.graphs if isinstance(node.operation, Control) else ():
            yield from layers_with_floats(body)


@pytest.mark.parametrize("arithmetic", ["reference", "micro"])
def test_no_integer_case_keeps_a_float(arithmetic):
    checked = 0
    for name, make in CASES.items():
        model = make(np.random.default_rng(0))
        file = read_model(serialize(*model) if isinstance(model, tuple) else serialize(model))
        try:
            graph = convert_file(file, arithmetic=ARITHMETICS[arithmetic])
        except qext.UnsupportedError:
            continue
        if not has_floats([*graph.inputs, *graph.outputs]):
            assert not set(layers_with_floats(graph)), name
            checked += 1
    assert checked > 150


def test_a_float_that_passes_between_layers_stays_a_float():
    graph = Graph.trace(lambda x: qext.op.dequantize(x, 0.5, 0), TensorType((4,), "int16"))
    assert rewritten(graph, "ReplaceFloats").outputs[0].dtype == "float32"


@pytest.mark.parametrize("name", CASES if os.environ.get("QEXT_EXHAUSTIVE") else FLOAT_CASES + INTEGER_CASES)
def test_the_rewrites_keep_the_interpreters_results(name):
    content = draw(name)
    assert_runs_like_interpreter(compile_as_for_small_core(content).run, content)


@pytest.mark.parametrize(
    "gate",
    [gates.sigmoid, gates.interpolating_sigmoid]
    + [partial(gates.tanh, integer_bits=bits) for bits in range(7)]
    + [partial(gates.interpolating_tanh, integer_bits=bits) for bits in (-5, 0, 3, 6, 14)],
)
def test_a_computed_gate_equals_its_table_everywhere(gate):
    values = np.arange(-32768, 32768, dtype="int32")
    computed = rewritten(Graph.trace(gate, TensorType.of(values)), "ComputeLargeTables", "NarrowIntegers")
    assert max(x.nbytes for node in computed.nodes() for x in node.operands if is_constant(x)) <= 8192
    np.testing.assert_array_equal(computed.apply([values])[0], gate(values), strict=True)


@pytest.mark.parametrize("rounding", ["DOUBLE", "DOUBLE_UP", "WIDE", "UPWARD", "TONEAREST"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_narrowing_keeps_each_rounding_at_the_ends_of_its_range(rounding, dtype):
    rng, (low, high) = np.random.default_rng(0), limits(dtype)
    values = np.append(rng.integers(low, high, 2000) >> rng.integers(0, 8, 2000), [low, high, -1]).astype(dtype)
    for real in 1e-12, 2.0**-20, 0.0123, 0.25, 0.5 - 2**-31, 0.5, 0.9999999, 1, 3.7, 5000:
        graph = Graph.trace(partial(rescale, real=real, rounding=rounding), TensorType.of(values))
        narrowed = rewritten(graph, "NarrowIntegers")
        np.testing.assert_array_equal(narrowed.apply([values])[0], rescale(values, real, rounding), strict=True)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), (2, 2)), ((5, 2), (3, 3)), ((7, 4), (2, 3))])
def test_split_phases_keep_the_interpreters_results(kernel, stride, padding):
    content = serialize(transpose_conv(np.random.default_rng(0), "int8", 32, 16, kernel, stride, padding))
    graph = rewritten(convert_file(read_model(content)), "SplitPhases")
    assert sum(isinstance(node.operation, Convolution) for node in graph.nodes()) == math.prod(stride)
    assert_runs_like_interpreter(lambda *feed: graph.apply(feed), content)


@pytest.mark.parametrize(
    ("size", "mode"), [((10, 36), {}), ((40, 18), {"half_pixel": True}), ((65, 17), {"align_corners": True})]
)
def test_short_weights_blend_uint8_without_floats(size, mode):
    layer = resize(np.random.default_rng(0), "RESIZE_BILINEAR", "uint8", shape=(1, 5, 9, 16), output_size=size, **mode)
    graph = rewritten(convert_file(read_model(content := serialize(layer))), "TabulatePrimitives")
    assert not any(has_floats(node.results) for node in graph.nodes())
    assert_runs_like_interpreter(lambda *feed: graph.apply(feed), content)


def test_the_float_rounding_in_integers_is_exact_beside_ties():
    """Each multiplier lies within a few units in the last place of one that puts its value on a tie."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 2**35, 200_000) >> rng.integers(0, 34, 200_000) | 1
    ties = (rng.integers(0, 2**18, values.size) >> rng.integers(0, 19, values.size)) + 0.5
    reals = ((ties / values).view("int64") + rng.integers(-2, 3, values.size)).view("float64").clip(2.0**-35)
    values *= rng.choice([-1, 1], values.size)
    assert can_round_in_integers(int(np.abs(values).max()), reals)
    np.testing.assert_array_equal(round_float_product(values, reals), rescale(values, reals, "FLOAT"), strict=True)


def test_matrices_with_a_zero_point_stay_bytes():
    rng = np.random.default_rng(0)
    data, weights = rng.integers(-128, 128, (2, 70, 3, 9), "int8")
    product = partial(qext.op.batch_matmul, y=weights, x_zero_point=5, y_zero_point=-77, x_scale=1, y_scale=1)
    graph = rewritten(Graph.trace(product, TensorType.of(data)), "SplitBatches", "NarrowIntegers")
    assert max(np.abs(x).max() for node in graph.nodes() for x in node.operands if is_constant(x)) <= 128
    np.testing.assert_array_equal(
        graph.apply([data])[0], (data - np.int32(5)) @ (weights + np.int32(77)).swapaxes(1, 2)
    )


def some_floats(dtype, rng):
    """Any bits, numbers near 1 whose short significands make ties, and each special value beside every other."""
    info, bits = np.finfo(dtype), SOFT_FLOATS[dtype].dtype
    special = [0, 1, 1 + info.eps, 0.5, 3, info.max, info.tiny, info.smallest_subnormal, info.eps / 2, np.inf, np.nan]
    special = np.array([*special, *np.negative(special)], dtype)
    anything = rng.integers(np.iinfo(bits).min, np.iinfo(bits).max, (2, 20_000), bits)
    shifts = rng.integers(0, info.nmant, (2, 20_000), bits)
    short = (rng.normal(0, 8, (2, 20_000)).astype(dtype).view(bits) >> shifts) << shifts
    tiny = anything >> (info.nexp - 1)
    mixed = np.stack([short[0], tiny[1] & np.iinfo(bits).max])
    pairs = np.reshape(np.meshgrid(special, special), (2, -1)).view(bits)
    return np.concatenate([anything, short, tiny & np.iinfo(bits).max, mixed, pairs], 1).view(dtype)


@pytest.mark.parametrize(
    ("dtype", "function"), [(dtype, name) for dtype, names in SOFT_FUNCTIONS.items() for name in sorted(names)]
)
def test_soft_floats_equal_the_hardwares(dtype, function):
    arithmetic = SOFT_FLOATS[dtype]
    operands = some_floats(dtype, np.random.default_rng(0))[: getattr(np, function).nin]
    with np.errstate(all="ignore"):
        ours = getattr(arithmetic, function)(*operands.view(arithmetic.dtype))
        expected = getattr(np, function)(*operands)
    if function in ("minimum", "maximum"):  # which give the second operand unless the first is beyond it
        expected = np.where((np.less if function == "minimum" else np.greater)(*operands), *operands)
    np.testing.assert_array_equal(ours.view(expected.dtype), expected, strict=True)
    is_number = expected == expected
    assert ours[is_number].tobytes() == expected[is_number].tobytes()  # zeros keep their signs


@pytest.mark.parametrize("dtype", SOFT_FLOATS)
def test_soft_conversions_equal_the_hardwares(dtype):
    arithmetic, rng = SOFT_FLOATS[dtype], np.random.default_rng(0)
    integers = rng.integers(-(2**63), 2**63, 50_000) >> rng.integers(0, 64, 50_000)
    for values in np.append(integers, [-(2**63), 2**63 - 1, 2**24 + 1, 2**53 + 1]), integers.astype("int32"):
        assert arithmetic.from_integer(values).tobytes() == values.astype(dtype).tobytes()
    reals = (integers / 1000).astype(dtype)
    np.testing.assert_array_equal(arithmetic.to_integer(reals.view(arithmetic.dtype), "int64"), reals.astype("int64"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x << 3,
        lambda x: x >> (x & 7),
        lambda x: np.absolute(x - 9),
        lambda x: np.absolute(x + 200),
        lambda x: (x & 9) | (x & 70),
        lambda x: np.sum(np.broadcast_to(x, (3, 256)), 0),
        lambda x: np.broadcast_to(x[:, None], (256, 5)) @ np.full((5, 2), -3),
    ],
)
def test_a_range_holds_every_value_and_fits_16_bits(function):
    graph = Graph.trace(lambda x: function(x.astype("int64")), TensorType((256,), "int8"))
    values, (low, high) = function(np.arange(-128, 128)), value_range(graph.outputs[0])
    assert -(2**15) <= low <= values.min() <= values.max() <= high < 2**15
