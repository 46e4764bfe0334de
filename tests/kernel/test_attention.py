"""The attention kernels and the row passes, on the graphs that converters write, against the interpreter."""

import numpy as np
import pytest

from tests.support.exactness import (
    EVERY_SET_NAME,
    SET_NAMES,
    assert_runs_like_interpreter,
    compile_for_set,
    kernel_names,
    seeded_feeds,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.real_models import EXHAUSTIVE

SETS = EVERY_SET_NAME if EXHAUSTIVE else SET_NAMES[::2]


class Network:
    """Float operators by name, with NumPy's rules for their shapes."""

    def __init__(self):
        self.operators = []

    def __call__(self, code, *inputs, shape=None, dtype="float32", **options):
        inputs = [x if isinstance(x, Tensor) else constant(x, "float32") for x in inputs]
        shape = np.broadcast_shapes(*(x.shape for x in inputs)) if shape is None else shape
        self.operators.append(Op(code, inputs, Tensor(dtype, tuple(shape)), options or None))
        return self.operators[-1].output

    def reshape(self, x, *shape):
        return self("RESHAPE", x, constant(shape), shape=shape)

    def transpose(self, x, *axes):
        return self("TRANSPOSE", x, constant(axes), shape=[x.shape[axis] for axis in axes])

    def product(self, left, right, adj_y=False):
        return self("BATCH_MATMUL", left, right, shape=(*left.shape[:-1], right.shape[-1 - adj_y]), adj_y=adj_y)

    def mean(self, x):
        return self("MEAN", x, constant([-1]), shape=(*x.shape[:-1], 1), keep_dims=True)

    def serialize(self, outputs=None):
        return serialize(Graph(self.operators, outputs=outputs))


def floats(*shape):
    return Tensor("float32", shape)


def encoder(net, queries, keys, depth):
    """Heads are split off by transposes, and a mask hides some keys from all the queries."""
    q, k, v = (net.reshape(floats(2, count, 3 * depth), 2, count, 3, depth) for count in (queries, keys, keys))
    scores = net("MUL", net.product(net.transpose(q, 0, 2, 1, 3), net.transpose(k, 0, 2, 3, 1)), depth**-0.5)
    weights = net("SOFTMAX", net("ADD", scores, floats(2, 1, 1, keys)), beta=1.0)
    heads = net.product(weights, net.transpose(v, 0, 2, 1, 3))
    return net.reshape(net.transpose(heads, 0, 2, 1, 3), 2, queries, 3 * depth)


def decoder(net, queries, keys, depth):
    """Two heads share each cache, whose values are transposed. The scores are capped, and each query has a mask."""
    q = net.reshape(net.transpose(floats(1, queries, 4, depth), 0, 2, 1, 3), 2, 2 * queries, depth)
    scores = net.reshape(net.product(q, floats(2, keys, depth), adj_y=True), 2, 2, queries, keys)
    scores = net("ADD", net("MUL", net("TANH", net("MUL", scores, 0.1)), 10.0), floats(1, 1, queries, keys))
    weights = net.reshape(net("SOFTMAX", scores, beta=0.7), 2, 2 * queries, keys)
    return net.product(weights, floats(2, depth + 1, keys), adj_y=True)


def causal(net, queries, keys, depth):
    """A constant mask of booleans chooses between the score and -inf. The keys are repeated for each head."""
    k = net("BROADCAST_TO", floats(1, depth, keys), constant([3, depth, keys]), shape=(3, depth, keys))
    is_seen = constant(np.tri(queries, keys, dtype=bool), "bool")
    scores = net("SELECT_V2", is_seen, net.product(floats(3, queries, depth), k), -np.inf)
    return net.product(net("SOFTMAX", scores, beta=0.2), floats(3, keys, depth))


def check(content, instruction_set):
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert_runs_like_interpreter(model.run, content)
    return kernel_names(model)


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("sizes", [(70, 197, 20), (1, 37, 33), (3, 5, 2), (17, 3, 7), (48, 133, 5)], ids=str)
@pytest.mark.parametrize("network", [encoder, decoder, causal])
def test_attention_is_one_kernel(network, sizes, instruction_set):
    network(net := Network(), *sizes)
    names = check(net.serialize(), instruction_set)
    assert sum("attention" in name for name in names) == 1, names
    assert len(names) <= (1 if network is encoder else 2), names


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("are_values_transposed", [False, True])
def test_keys_that_a_mask_hides_are_skipped(are_values_transposed, queries, instruction_set):
    net, keys = Network(), 320
    scores = net("ADD", net.product(floats(2, queries, 16), floats(2, 16, keys)), floats(queries, keys))
    values = floats(2, 16, keys) if are_values_transposed else floats(2, keys, 16)
    net.product(net("SOFTMAX", scores, beta=1.0), values, adj_y=are_values_transposed)
    content, feeds = net.serialize(), []
    for first, last in (0, 0), (0, 63), (0, 64), (0, 200), (150, 170), (1, 0):  # from the last, all are hidden
        q, k, mask, v = seeded_feeds(content, 1, seed=last)[0]
        is_seen = (first <= np.arange(keys)) & (np.arange(keys) <= last + np.arange(queries)[:, None])
        feeds.append([q, k, np.where(is_seen, mask, np.float32(-np.inf)), v])
    model = compile_for_set(content, instruction_set)
    assert_runs_like_interpreter(model.run, content, feeds)
    q, k, mask, v = feeds[0]
    np.moveaxis(v, 2 if are_values_transposed else 1, 0)[-1] = np.nan  # which would spread if it were read
    assert np.isfinite(model.run(q, k, mask, v)[0]).all()


def test_the_keys_and_values_of_long_sequences_are_gathered_by_head():
    encoder(net := Network(), 512, 515, 4)
    names = check(net.serialize(), "avx2")
    assert len(names) > 1
    assert sum("attention" in name for name in names) == 1


def test_a_rotary_embedding_is_one_loop_nest():
    net = Network()
    heads, cosines, sines = net.transpose(floats(1, 5, 3, 16), 0, 2, 1, 3), floats(5, 8), floats(5, 8)
    half = 1, 3, 5, 8
    x, y = (net("SLICE", heads, constant([0, 0, 0, first]), constant(half), shape=half) for first in (0, 8))
    left = net("SUB", net("MUL", x, cosines), net("MUL", y, sines))
    right = net("ADD", net("MUL", y, cosines), net("MUL", x, sines))
    net("CONCATENATION", left, right, shape=heads.shape, axis=3)
    assert check(net.serialize(), SETS[0]) == ["canonical"]


def test_attention_stays_one_kernel_where_another_layer_is_cut_to_its_needed_rows():
    net = Network()
    result = decoder(net, 3, 5, 2)
    first_row = net("SLICE", net("TANH", floats(4, 3)), constant([0, 0]), constant([1, 3]), shape=(1, 3))
    assert any("attention" in name for name in check(net.serialize([result, first_row]), SETS[0]))


def test_weights_that_are_an_output_too_are_not_fused_away():
    net = Network()
    result = causal(net, 20, 20, 16)
    names = check(net.serialize([result, net.operators[-2].output]), SETS[0])
    assert not any("attention" in name for name in names)


def layer_normalization(net, x):
    mean = net.mean(x)
    inverse = net("RSQRT", net("ADD", net.mean(net("SQUARED_DIFFERENCE", x, mean)), 1e-5))
    gains = np.linspace(0.5, 2, x.shape[-1])
    return net("ADD", net("MUL", net("MUL", net("SUB", x, mean), inverse), gains), gains - 1)


def rms_normalization(net, x):
    total = net("ADD", x, floats(*x.shape))
    return net("MUL", total, net("RSQRT", net("ADD", net.mean(net("MUL", total, total)), 1e-5)))


def gate(net, x):
    return net("MUL", net("MUL", x, net("LOGISTIC", x)), net("GELU", floats(*x.shape), approximate=False))


def softmax(net, x):
    return net("SOFTMAX", net.transpose(x, 1, 0, 2), beta=2.0)


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("shape", [(1, 1, 512), (3, 7, 75), (2, 1, 9)], ids=str)
@pytest.mark.parametrize("network", [layer_normalization, rms_normalization, gate, softmax])
def test_steps_along_rows_are_one_kernel(network, shape, instruction_set):
    network(net := Network(), floats(*shape))
    assert check(net.serialize(), instruction_set) == [f"row passes {instruction_set}"]
