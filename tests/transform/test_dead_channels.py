"""Channels that are constant, or that meet only zero weights, are not computed."""

import numpy as np
import pytest

from tests.support.cases.conv import conv, depthwise_conv
from tests.support.cases.dense import dense
from tests.support.cases.pad import pad
from tests.support.cases.pool import pool
from tests.support.exactness import assert_three_ways
from tests.support.model_builder import Graph, Op, constant, serialize

SIDE, DEPTH, CHANNELS, FILTERS = 6, 8, 48, 5
DEAD = np.arange(CHANNELS) % 4 > 0  # 12 are left, which round up to 16


def expansion(rng, dtype="int8", activation="NONE"):
    return conv(rng, dtype, DEPTH, CHANNELS, (1, 1), batch=1, size=(SIDE, SIDE), activation=activation)


def with_zero_weights(layer, where):
    weights = layer.inputs[1]
    weights.data[where] = weights.zero_point
    return layer


def products(*layers, outputs=None):
    """The multiply-adds of each kernel that has any."""
    model = assert_three_ways(serialize(Graph(list(layers), outputs=outputs)))
    return [step.multiply_adds for step in model.manifest.steps if step.multiply_adds]


def channels_of(first, *others, outputs=None):
    return products(first, *others, outputs=outputs)[0] // (SIDE * SIDE * DEPTH)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("padding", "kept"), [("VALID", 16), ("SAME", CHANNELS)])
def test_a_constant_moves_into_the_bias_unless_padding_differs_from_it(dtype, padding, kept):
    rng = np.random.default_rng(0)
    first = with_zero_weights(expansion(rng, dtype), DEAD)
    assert channels_of(first, conv(rng, first.output, CHANNELS, FILTERS, padding=padding)) == kept


def test_a_rectified_channel_that_never_fires_equals_the_padding():
    rng = np.random.default_rng(1)
    first = expansion(rng, activation="RELU")
    first.inputs[2].data[DEAD] = -(2**27)
    padded = pad(rng, first.output, amounts=[(0, 0), (1, 2), (2, 1), (0, 0)])
    filtered = depthwise_conv(rng, padded.output, CHANNELS, CHANNELS)
    assert channels_of(first, padded, filtered, conv(rng, filtered.output, CHANNELS, FILTERS, (1, 1))) == 16


def test_padding_by_itself_keeps_a_constant_channel_alive():
    rng = np.random.default_rng(2)
    first = with_zero_weights(expansion(rng), DEAD)
    padded = pad(rng, first.output, amounts=[(0, 0), (1, 0), (0, 1), (0, 0)])
    assert channels_of(first, padded, conv(rng, padded.output, CHANNELS, FILTERS, (1, 1))) == CHANNELS


@pytest.mark.parametrize("code", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_constants_pass_through_a_pool_and_its_activation(code):
    rng = np.random.default_rng(3)
    first = with_zero_weights(expansion(rng), DEAD)
    pooled = pool(rng, code, first.output, (3, 3), (3, 3), "VALID", activation="RELU")
    rows = Op("RESHAPE", [pooled.output, constant([4, CHANNELS])], pooled.output.like((4, CHANNELS)))
    assert channels_of(first, pooled, rows, dense(rng, rows.output)) == 16


def test_a_channel_that_meets_only_zeros_is_dropped_unless_it_is_an_output():
    rng = np.random.default_rng(4)
    first = expansion(rng)
    last = with_zero_weights(conv(rng, first.output, CHANNELS, FILTERS), (..., DEAD))
    assert channels_of(first, last) == 16
    assert channels_of(first, last, outputs=[first.output, last.output]) == CHANNELS


def test_a_large_reader_gathers_its_few_channels():
    rng = np.random.default_rng(5)
    first = expansion(rng)
    sparse = with_zero_weights(conv(rng, first.output, CHANNELS, 32), (..., DEAD))
    whole = conv(rng, first.output, CHANNELS, FILTERS, (1, 1))
    assert SIDE * SIDE * 9 * 16 * 32 in products(first, sparse, whole)


def test_a_layer_may_lose_all_its_inputs():
    rng = np.random.default_rng(6)
    first = with_zero_weights(expansion(rng), ...)
    assert channels_of(first, conv(rng, first.output, CHANNELS, FILTERS, (1, 1))) == 16


def test_equal_results_at_the_ends_of_an_overflowing_range_prove_nothing():
    rng = np.random.default_rng(7)
    first = expansion(rng)
    first.inputs[2].data[DEAD] = 2**31 - 1000
    assert channels_of(first, conv(rng, first.output, CHANNELS, FILTERS, (1, 1))) == CHANNELS
