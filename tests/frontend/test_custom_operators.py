"""TensorFlow's audio operators against the reference, and MediaPipe's against XNNPACK, which alone runs them."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from tests.support.cases.audio import mfcc, spectrogram
from tests.support.evaluation import evaluator
from tests.support.exactness import assert_runs_like_interpreter, assert_same, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference

SAME, VALID = 1, 2


@pytest.mark.parametrize(
    ("build", "keywords"),
    [
        (spectrogram, {"window": 2, "stride": 1}),
        (spectrogram, {"window": 480, "stride": 160, "samples": 16000}),
        (spectrogram, {"window": 64, "stride": 5, "channels": 3, "squared": False}),
        (spectrogram, {"window": 64, "stride": 5, "samples": 63}),
        (mfcc, {"window": 640, "count": 40}),
        (mfcc, {"window": 16}),  # most bands are empty
        (mfcc, {"limits": (0, 8000)}),
        (mfcc, {"limits": (125.5, 7600.5), "rate": 44100}),
        (mfcc, {"limits": (20, 9000)}),
        (mfcc, {"rate": None}),
    ],
)
def test_audio(build, keywords):
    content = serialize(build(np.random.default_rng(0), **keywords))
    assert_runs_like_interpreter(evaluator(content), content)


def test_a_sample_rate_of_zero_stops_the_run():
    layers = mfcc(np.random.default_rng(0), window=8)
    layers[-1].inputs[1] = Tensor("int32", (1,))
    content = serialize(layers)
    model, audio = qext.compile(content), seeded_feeds(content)[0][0]
    with pytest.raises(qext.Error, match=r"Mfcc.*sample rate"):
        model.run(audio, np.int32([0]))
    assert_runs_like_interpreter(model.run, content, [[audio, np.int32([16000])]])


def assert_runs_like_xnnpack(run, content, feeds=None):
    feeds = feeds or seeded_feeds(content)
    for feed, expected in zip(feeds, run_reference(content, feeds, OpResolverType.AUTO), strict=True):
        assert_same(run(*feed), expected)


def transposed(padding, window, strides, size=(4, 5), dtype="float32"):
    rng = np.random.default_rng(0)
    operands = [constant(rng.normal(size=shape), dtype) for shape in ((2, *window, 3), (2,))]
    widening = [Op("DEQUANTIZE", [x], Tensor("float32", x.shape)) for x in operands if dtype == "float16"]
    operands = [layer.output for layer in widening] or operands
    result = np.multiply(size, strides) + (np.subtract(window, strides) if padding == VALID else 0)
    inputs, options = [Tensor("float32", (2, *size, 3)), *operands], struct.pack("<3i", padding, *strides[::-1])
    return [
        *widening,
        Op("Convolution2DTransposeBias", inputs, Tensor("float32", (2, *result, 2)), options, custom=True),
    ]


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize(("window", "strides"), [((2, 2), (2, 2)), ((3, 4), (2, 3)), ((4, 3), (2, 1))])
def test_transposed_convolution(padding, window, strides):
    content = serialize(transposed(padding, window, strides))
    assert_runs_like_xnnpack(evaluator(content), content)


def test_transposed_convolution_with_float16_weights_and_a_new_shape():
    small, large = (serialize(transposed(SAME, (3, 3), (2, 2), size, "float16")) for size in ((4, 5), (7, 6)))
    assert_runs_like_xnnpack(qext.compile(small, shape_dict={"t4": (2, 7, 6, 3)}).run, large)


def pool_and_unpool(padding, window, size):
    pooled = -(-np.array(size) // window) if padding == SAME else np.array(size) // window
    options = struct.pack("<10i", padding, *window[::-1], *window[::-1], *[0] * 5)
    results = [Tensor("float32", (2, *pooled, 3)) for _ in range(2)]
    pool = Op("MaxPoolingWithArgmax2D", [Tensor("float32", (2, *size, 3))], results, options, custom=True)
    options = struct.pack("<i", VALID) + options[4:]  # XNNPACK takes no other
    return pool, Op("MaxUnpooling2D", results, Tensor("float32", (2, *pooled * window, 3)), options, custom=True)


@pytest.mark.parametrize(
    ("padding", "window", "size"), [(SAME, (2, 2), (6, 8)), (SAME, (3, 2), (7, 5)), (VALID, (2, 3), (5, 7))]
)
def test_pooling_with_positions_and_ties(padding, window, size):
    pool, unpool = pool_and_unpool(padding, window, size)
    content = serialize(Graph([pool, unpool], outputs=[pool.outputs[0], unpool.output]))
    run = qext.compile(content).run if window == (3, 2) else evaluator(content)
    assert_runs_like_xnnpack(run, content, [[np.round(x)] for (x,) in seeded_feeds(content)])


def test_positions_count_along_rows():
    pool, _ = pool_and_unpool(VALID, (2, 3), (2, 3))
    data = np.zeros((2, 2, 3, 3), np.float32)
    data[:, 1, 0] = 1
    assert_same(evaluator(serialize(pool))(data)[1:], [np.full((2, 1, 1, 3), 3.1, np.float32)])


@pytest.mark.parametrize(
    ("options", "message"),
    [(b"\1", "12 bytes"), (struct.pack("<3i", 0, 2, 2), "padding"), (struct.pack("<3i", 1, 3, 3), "does not fit")],
)
def test_bad_options(options, message):
    (layer,) = transposed(SAME, (2, 2), (2, 2))
    layer.options = options
    with pytest.raises(qext.Error, match=message):
        qext.compile(serialize(layer))
