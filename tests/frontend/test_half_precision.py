"""Float16 layers. Those that the reference kernels run have case rows too."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from tests.support.exactness import seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference


def half(*shape):
    return Tensor("float16", shape)


def weights(*shape):
    return constant(np.random.default_rng(0).uniform(-1, 1, shape), "float16")


def steps_apart(ours, theirs):
    """By how many float16 numbers two arrays differ, element by element."""
    ranks = [np.sign(bits) * (bits & 0x7FFF).astype(int) for bits in (ours.view(np.int16), theirs.view(np.int16))]
    return np.abs(ranks[0] - ranks[1])


def test_a_function_of_every_float16_rounds_as_the_reference_does():
    """Our float32 functions differ from the C library's in their last bits, which seldom moves a result one step.

    In GELU they move a rounded factor, and one step of that is up to two of the product.
    """
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    x = half(values.size)
    layers = [Op(code, [x], x.like()) for code in ("SIN", "COS", "LOGISTIC", "TANH")]
    layers += [Op("GELU", [x], x.like(), {"approximate": approximate}) for approximate in (False, True)]
    content = serialize(layers)
    for layer, ours, theirs in zip(
        layers, qext.compile(content).run(values), run_reference(content, [[values]])[0], strict=True
    ):
        steps = steps_apart(ours, theirs)
        assert steps.max() <= (2 if layer.code == "GELU" else 1), (layer.code, layer.options)
        assert steps.mean() < 0.002, (layer.code, layer.options)


def layers_of_xnnpack():
    x, rows, axes = half(1, 6, 6, 8), half(1, 6, 8), constant([1, 2])
    square = Op("SQUARE", [x], x.like())
    window = {"padding": "SAME", "stride_w": 1, "stride_h": 1}
    pool = {**window, "filter_width": 2, "filter_height": 2}
    unary = "ABS CEIL EXP RELU RELU6 RELU_N1_TO_1 ELU HARD_SWISH"
    return {
        **{code: [Op(code, [x], x.like())] for code in unary.split()},
        **{code: [square, Op(code, [square.output], x.like())] for code in ("SQRT", "RSQRT", "LOG")},
        **{code: [Op(code, [x, x.like()], x.like(), {})] for code in ("SUB", "DIV", "SQUARED_DIFFERENCE")},
        **{code: [Op(code, [x, axes], half(1, 8), {})] for code in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")},
        "AVERAGE_POOL_2D": [Op("AVERAGE_POOL_2D", [x], x.like(), pool)],
        "LEAKY_RELU": [Op("LEAKY_RELU", [x], x.like(), {"alpha": 0.2})],
        "PRELU": [Op("PRELU", [x, weights(8)], x.like())],
        "FULLY_CONNECTED": [Op("FULLY_CONNECTED", [half(6, 8), weights(4, 8), weights(4)], half(6, 4), {})],
        "BATCH_MATMUL": [Op("BATCH_MATMUL", [rows, half(1, 8, 5)], half(1, 6, 5), {})],
        "CONV_2D": [Op("CONV_2D", [x, weights(8, 3, 3, 8), weights(8)], x.like(), window)],
        "DEPTHWISE_CONV_2D": [
            Op("DEPTHWISE_CONV_2D", [x, weights(1, 3, 3, 8), weights(8)], x.like(), {**window, "depth_multiplier": 1})
        ],
    }


@pytest.mark.parametrize("code", layers_of_xnnpack())
def test_a_layer_that_only_xnnpack_runs_is_within_the_tolerance(code):
    content = serialize(layers_of_xnnpack()[code])
    (feed,) = seeded_feeds(content, count=1)
    (ours,), (theirs,) = qext.compile(content).run(*feed), run_reference(content, [feed], OpResolverType.AUTO)[0]
    assert ours.dtype == theirs.dtype
    assert np.linalg.norm(ours.astype(float) - theirs) <= 2e-3 * np.linalg.norm(theirs.astype(float))


def test_a_model_of_float16_throughout_passes_verify():
    x = half(6, 8)
    dense = Op("FULLY_CONNECTED", [x, weights(8, 8), weights(8)], x.like(), {})
    gelu = Op("GELU", [dense.output], x.like(), {})
    total = Op("ADD", [x, gelu.output], x.like(), {})
    softmax = Op("SOFTMAX", [total.output], x.like(), {"beta": 1.0})
    assert qext.verify(serialize(Graph([dense, gelu, total, softmax])), arithmetic="xnnpack").ok
