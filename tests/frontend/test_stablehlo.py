"""StableHLO operators, with random dimension numbers and every function and type."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from tests.support.cases import stablehlo as cases
from tests.support.evaluation import evaluator
from tests.support.exactness import assert_runs_like_interpreter, assert_same, assert_three_ways, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference

FUNCTIONS = ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"]
TYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float32"]
WITH_EVERY_KERNEL = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # the reference lacks AND, SHIFT_LEFT and CASE


def file_of(model):
    return serialize(*model) if isinstance(model, tuple) else serialize(model)


def assert_evaluates_like_interpreter(model):
    content = file_of(model)
    assert_runs_like_interpreter(evaluator(content), content)


@pytest.mark.parametrize("dtype", [*TYPES, "uint64", "float16"])
def test_elementwise_gather_and_scatter(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for code in FUNCTIONS:
        assert_evaluates_like_interpreter(cases.elementwise(rng, code, dtype))
    for code in None, *FUNCTIONS:
        for index_type, whole_rows in ("int32", False), ("int64", True):
            assert_evaluates_like_interpreter(cases.gather(rng, dtype, index_type, whole_rows))
            assert_evaluates_like_interpreter(cases.scatter(rng, code, dtype, index_type, whole_rows))


@pytest.mark.parametrize("dtype", TYPES)
def test_pad_and_windows(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    functions = ["ALL", "ANY", "MAXIMUM"] if dtype == "bool" else ["ADD", "MUL", "MAXIMUM", "MINIMUM"]
    for function in functions:
        assert_evaluates_like_interpreter(cases.pad(rng, dtype))
        for window in (3, 2), (2, 1, 19):
            code = {"ALL": "LOGICAL_AND", "ANY": "LOGICAL_OR"}.get(function, function)
            assert_evaluates_like_interpreter(cases.reduce_window(rng, function, dtype, window))
            assert_evaluates_like_interpreter(cases.stablehlo_reduce_window(rng, code, dtype, window))


@pytest.mark.parametrize("name", ["maximum_float32", "scatter_maximum_float32", "window_maximum_float32"])
def test_nan_and_infinity(name):
    rng = np.random.default_rng(3)
    content = file_of(cases.CASES[name](rng))
    feeds = seeded_feeds(content, 6)
    for value in (value for feed in feeds for value in feed if value.dtype == np.float32):
        value[...] = np.where(rng.random(value.shape) < 0.4, rng.choice([np.nan, -np.inf], value.shape), value)
    assert_three_ways(content, feeds)


def row_scatter(indices, vector_axis=1, dtype="float32", scale=None):
    options = {
        "update_window_dims": [1],
        "inserted_window_dims": [0],
        "scatter_dims_to_operand_dims": [0],
        "index_vector_dim": vector_axis,
        "update_computation_subgraph_index": 1,
    }
    data = Tensor(dtype, (5, 3), scale)
    return Op("STABLEHLO_SCATTER", [data, indices, data.like((4, 3))], data.like(), options)


def test_scatter_by_bare_indices_skips_those_far_outside():
    content = serialize(row_scatter(Tensor("int64", (4,))), cases.body(None, "float32"))
    data, _, updates = seeded_feeds(content)[0]
    expected = data.copy()
    expected[2] = updates[3]
    assert_same(qext.compile(content).run(data, np.array([2, 2**32 + 1, -(2**63), 2]), updates), [expected])


@pytest.mark.parametrize(
    ("layer", "code", "message"),
    [
        (row_scatter(Tensor("int32", (4, 1))), "STABLEHLO_SUBTRACT", "a body other than"),
        (row_scatter(Tensor("int32", (3, 1))), None, "updates .* do not fit"),
        (row_scatter(Tensor("int32", (4, 2))), None, "2 coordinates"),
        (row_scatter(Tensor("int32", (4, 1)), 3), None, "no axis 3"),
        (row_scatter(Tensor("int32", (4, 1)), dtype="int8", scale=0.5), "STABLEHLO_ADD", "quantized"),
    ],
)
def test_refused_scatter(layer, code, message):
    with pytest.raises(qext.Error, match=message):
        qext.compile(serialize(layer, cases.body(code, layer.output.dtype)))


def test_quantized_addition_is_the_declared_one():
    layer = Op(
        "STABLEHLO_ADD", [Tensor("int8", (2,), 1.0, 3), Tensor("int8", (2,), 2.0)], Tensor("int8", (2,), 0.5, -1)
    )
    assert_same(evaluator(serialize(layer))(np.int8([4, 100]), np.int8([5, 100])), [np.int8([21, 127])])


def test_and_shift_and_case():
    def vector():
        return Tensor("int32", (6,))

    both = Op("STABLEHLO_AND", [vector(), constant([31] * 6)], vector())
    shifted = Op("STABLEHLO_SHIFT_LEFT", [vector(), both.output], vector())
    chosen = Op(
        "STABLEHLO_CASE", [Tensor("int32", ()), shifted.output], vector(), {"branch_subgraph_indices": [2, 1, 3]}
    )
    branches = [Op("BITWISE_XOR", [vector(), constant([number] * 6)], vector()) for number in (1, 2, 4)]
    content = serialize(Graph([both, shifted, chosen]), *branches)
    feeds = [[*feed[:2], np.array(index, np.int32)] for index, feed in enumerate(seeded_feeds(content, 5), -1)]
    model = qext.compile(content)
    for feed, expected in zip(feeds, run_reference(content, feeds, WITH_EVERY_KERNEL), strict=True):
        assert_same(model.run(*feed), expected)
