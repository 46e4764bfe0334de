"""Where the interpreter's kernel is wrong, we give what the file declares. The oracle is NumPy in float64."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.frontend.converter import convert_file, declare_inputs
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.subgraph import Conversion
from tests.support.cases.dense import with_lowest_weights
from tests.support.cases.recurrent import bidirectional_rnn
from tests.support.exactness import CANONICAL, assert_same
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.random_tensors import random_values

SCALES = np.array([0.004, 0.01, 0.02, 0.007])
BOOL = Tensor("bool", (64, 4))
ONE_BY_ONE = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1, "padding": "VALID"}
RELATIONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def tensor(dtype="int8", scale=0.02, zero_point=0, shape=(64, 4), axis=0):
    return Tensor(dtype, shape, scale, zero_point, axis=axis)


def floats(*shape):
    return Tensor("float32", shape)


def weights(shape, scale, zero_point=0, axis=0, dtype="int8"):
    values = random_values(np.random.default_rng(2), dtype, shape)
    return Tensor(dtype, shape, scale, zero_point, values if dtype == "int4" else np.maximum(values, -127), axis)


def along_axis(values, declared):
    shape = [-1 if axis == declared.axis else 1 for axis in range(len(declared.shape))]
    return np.reshape(values, shape) if np.ndim(values) else values


def scale_of(declared):
    return along_axis(np.float32(declared.scale).astype(np.float64), declared)


def reals(declared, values):
    if declared.scale is None:
        return values.astype(np.float64) if declared.dtype == "float32" else values
    return scale_of(declared) * (values.astype(np.float64) - along_axis(declared.zero_point, declared))


def comparisons(name, left, right):
    return {
        f"{relation}_{name}": (Op(relation.upper(), [left, right], BOOL), getattr(np, relation))
        for relation in RELATIONS
    }


def rnn_both_ways(x, *operands):
    def run(steps, matrix, recurrent, bias, state):
        return np.array([state := np.tanh(step @ matrix.T + state @ recurrent.T + bias) for step in steps])

    return np.concatenate([run(x, *operands[:4]), run(x[::-1], *operands[4:8])[::-1]], 2)


def response_normalized(x):
    energy = np.stack([(x[..., max(c - 2, 0) : c + 3] ** 2).sum(-1) for c in range(x.shape[-1])], -1)
    return x * (1.5 + 0.25 * energy) ** -0.75


X, Y = tensor(zero_point=3), tensor(scale=0.04, zero_point=-2)
BY_CHANNEL = tensor(scale=SCALES, zero_point=[1, -9, 0, 30], axis=1)
FINE = tensor("int16", 1e-4)
IMAGE, EMPTY = tensor(shape=(1, 4, 4, 3)), tensor(zero_point=9, shape=(3, 0))
NO_BIAS = Tensor("int32", (4,), 2e-4, data=np.zeros(4, np.int32))
SLICED = [floats(4, 5), constant([1, 0, 2]), constant([3, 0, 4]), constant([1, 1, 1])]

# A layer, and its function on the reals.
FAULTS = {
    "add_per_channel": (Op("ADD", [X, BY_CHANNEL], Y), np.add),
    "sub_per_channel_relu": (
        Op("SUB", [BY_CHANNEL, X], Y, {"fused_activation_function": "RELU"}),
        lambda x, y: np.maximum(x - y, 0),
    ),
    "mul_per_channel": (Op("MUL", [X, weights((4,), SCALES)], Y), np.multiply),
    "mul_per_channel_output": (Op("MUL", [X, tensor()], BY_CHANNEL), np.multiply),
    "mul_narrowing": (Op("MUL", [FINE, FINE.like()], Y), np.multiply),
    "prelu_per_channel": (Op("PRELU", [X, weights((1, 4), SCALES, axis=1)], Y), lambda x, a: np.where(x < 0, a * x, x)),
    "tanh_per_channel": (Op("TANH", [BY_CHANNEL], tensor(scale=1 / 128)), np.tanh),
    "mean_per_channel": (Op("MEAN", [BY_CHANNEL, constant([1])], X.like((64,))), lambda x, _: x.mean(1)),
    "neg": (Op("NEG", [X], Y), np.negative),
    "div_tiny_quotients": (Op("DIV", [X, weights((4,), 2.0, -128)], tensor(scale=0.1)), np.divide),
    "div_huge_quotients": (Op("DIV", [FINE, tensor("int16", 1e-6)], tensor("int16", 1e-7)), np.divide),
    **comparisons("coarse", tensor(scale=2.0, zero_point=-128), tensor(scale=40.0, zero_point=-128)),
    **comparisons("fine", tensor(scale=1e-5), tensor(scale=2e-5, zero_point=7)),
    **comparisons("int16", tensor("int16", 1e-7), tensor("int16", 3e-7)),
    **comparisons("far_apart", tensor(scale=1e9), tensor(scale=1e-9)),
    **comparisons("per_channel", X, BY_CHANNEL),
    "matmul_by_column": (Op("BATCH_MATMUL", [X, weights((4, 4), SCALES, axis=1)], Y, {}), np.matmul),
    "matmul_by_depth": (Op("BATCH_MATMUL", [X, weights((4, 4), SCALES)], Y, {}), np.matmul),
    "matmul_int16_adjoint": (
        Op("BATCH_MATMUL", [FINE, weights((4, 4), SCALES)], tensor("int16", 3e-4), {"adj_y": True}),
        lambda x, w: x @ w.T,
    ),
    "matmul_two_batch_axes": (
        Op("BATCH_MATMUL", [floats(2, 3, 5, 8), weights((8, 4), 0.01)], floats(2, 3, 5, 4), {}),
        np.matmul,
    ),
    "dense_lowest_weights": (
        with_lowest_weights(Op("FULLY_CONNECTED", [floats(3, 20), weights((4, 20), 0.01)], floats(3, 4), {})),
        lambda x, w: x @ w.T,
    ),
    "dense_offset_weights": (
        Op("FULLY_CONNECTED", [floats(3, 8), weights((4, 8), 0.01, 20)], floats(3, 4), {}),
        lambda x, w: x @ w.T,
    ),
    "dense_offset_channels": (
        Op("FULLY_CONNECTED", [X, weights((4, 4), SCALES, [5, -20, 0, 9])], Y, {}),
        lambda x, w: x @ w.T,
    ),
    "conv_offset_weights": (
        Op("CONV_2D", [IMAGE, weights((4, 1, 1, 3), 0.01, 20), NO_BIAS], Y.like((1, 4, 4, 4)), ONE_BY_ONE),
        lambda x, w, _: x @ w[:, 0, 0].T,
    ),
    "conv_fused_tanh": (
        Op(
            "CONV_2D",
            [IMAGE, weights((4, 1, 1, 3), 0.01), NO_BIAS],
            X.like((1, 4, 4, 4)),
            ONE_BY_ONE | {"fused_activation_function": "TANH"},
        ),
        lambda x, w, _: np.tanh(x @ w[:, 0, 0].T),
    ),
    "time_major_rnn": (bidirectional_rnn(np.random.default_rng(0), "time", "int8", merge=True), rnn_both_ways),
    "embedding_odd_rows": (
        Op("EMBEDDING_LOOKUP", [constant([3, 1]), weights((4, 5), SCALES, dtype="int4")], floats(2, 5)),
        lambda rows, table: table[rows],
    ),
    "sum_of_nothing": (Op("SUM", [EMPTY, constant([1])], Y.like((3,))), lambda x, _: x.sum(1)),
    "mean_of_nothing": (Op("MEAN", [EMPTY, constant([1])], Y.like((3,))), lambda x, _: np.zeros(3)),
    "product_of_nothing": (Op("REDUCE_PROD", [EMPTY, constant([1])], Y.like((3,))), lambda x, _: x.prod(1)),
    "zeros_like": (Op("ZEROS_LIKE", [X], X.like()), np.zeros_like),
    "matrix_diag": (Op("MATRIX_DIAG", [X.like((5,))], X.like((5, 5))), np.diag),
    "empty_ellipsis": (
        Op("STRIDED_SLICE", SLICED, floats(2, 2), {"ellipsis_mask": 2}),
        lambda x, *_: x[1:3, ..., 2:4],
    ),
    "response_normalization": (
        Op(
            "LOCAL_RESPONSE_NORMALIZATION",
            [floats(1, 2, 2, 7)],
            floats(1, 2, 2, 7),
            {"radius": 2, "bias": 1.5, "alpha": 0.25, "beta": 0.75},
        ),
        response_normalized,
    ),
}
COMPILED = ["mul_per_channel", "div_tiny_quotients", "less_per_channel", "matmul_by_column", "dense_offset_channels"]


def feed_and_reals(layer):
    rng, feed, operands = np.random.default_rng(1), [], []
    for declared in filter(None, layer.inputs):
        values = np.zeros(declared.shape, declared.dtype) if declared.variable else declared.data
        if values is None:
            feed.append(values := random_values(rng, declared.dtype, declared.shape))
        operands.append(reals(declared, np.asarray(values)))
    return feed, operands


def assert_declared(actual, declared, expected):
    if declared.scale is None:
        assert_same([actual], [expected.astype(declared.dtype)])
        return
    steps = np.rint(expected / scale_of(declared)) + along_axis(declared.zero_point, declared)
    limits = np.iinfo(declared.dtype)
    assert (actual.dtype, actual.shape) == (declared.dtype, expected.shape)
    assert np.abs(actual - np.clip(steps, limits.min, limits.max)).max() <= 1


def converted(layer):
    model = read_model(serialize(layer))
    inputs = declare_inputs(model.subgraphs[0], {}, {})
    conversion = Conversion(model, {value.name for value in inputs})
    conversion.convert(model.subgraphs[0], inputs)
    conversion.raise_unsupported()
    return conversion


@pytest.mark.parametrize("name", FAULTS)
def test_the_result_is_the_declared_one_and_the_fault_is_named(name):
    layer, function = FAULTS[name]
    feed, operands = feed_and_reals(layer)
    assert len(converted(layer).runtime_faults) == 1
    graph = convert_file(read_model(serialize(layer)))
    states = [np.zeros(state.shape, state.dtype) for state in graph.inputs[len(feed) :]]
    assert_declared(np.asarray(graph.apply([*feed, *states])[0]), layer.output, function(*operands))


@pytest.mark.parametrize("target", [None, CANONICAL])
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_code_gives_the_declared_result(name, target):
    layer, function = FAULTS[name]
    feed, operands = feed_and_reals(layer)
    assert_declared(qext.compile(serialize(layer), target).run(*feed)[0], layer.output, function(*operands))


@pytest.mark.parametrize(("width", "overshoots"), [(2000, True), (6, False)])
def test_a_resize_that_leaves_the_image_is_named(width, overshoots):
    layer = Op("RESIZE_BILINEAR", [IMAGE.like((1, 1, 3, 1)), constant([1, width])], IMAGE.like((1, 1, width, 1)), {})
    assert bool(converted(layer).runtime_faults) == overshoots


@pytest.mark.parametrize(
    "layer",
    [
        Op("MUL", [X, tensor()], Y),
        Op("LESS", [X, tensor(scale=1e-4)], BOOL),
        Op("LESS", [FINE, FINE.like()], BOOL),
        Op("BATCH_MATMUL", [floats(3, 5, 8), weights((8, 4), SCALES, axis=1)], floats(3, 5, 4), {}),
        with_lowest_weights(Op("FULLY_CONNECTED", [floats(3, 15), weights((4, 15), 0.01)], floats(3, 4), {})),
    ],
    ids=lambda layer: layer.code,
)
def test_no_fault_is_named_where_the_interpreter_is_right(layer):
    assert not converted(layer).runtime_faults
