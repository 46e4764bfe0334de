"""Each instruction set's packing and tiling over awkward shapes. A set that this CPU lacks runs through its twin.

Each tensor lies beside a guard page.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases.binary import binary
from tests.support.cases.conv import conv, with_a_constant_channel
from tests.support.cases.dense import dense
from tests.support.cases.pool import pool
from tests.support.cases.reduce import reduction
from tests.support.cases.resize import resize
from tests.support.exactness import EVERY_SET_NAME, assert_three_ways, kernel_names
from tests.support.model_builder import serialize

pytestmark = pytest.mark.parametrize("instruction_set", EVERY_SET_NAME)
few = settings(max_examples=4)

# Scales and zero points are drawn from the generator.
generators = st.integers(0, 2**32).map(np.random.default_rng)
dtypes = st.sampled_from(["int8", "uint8"])
activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
channels = st.sampled_from([19, 1, 2, 3, 7, 8, 15, 16, 24, 33, 64, 70])
paddings = st.sampled_from(["SAME", "VALID"])


def pairs(*sizes):
    return st.tuples(st.sampled_from(sizes), st.sampled_from(sizes))


def check(layer, instruction_set, kernel):
    model = assert_three_ways(serialize(layer), instruction_set=instruction_set, guard=True)
    assert any(kernel in name and instruction_set in name for name in kernel_names(model)), kernel_names(model)


@few
@given(generators, dtypes, channels, channels, pairs(3, 1, 2, 5), pairs(1, 2, 3), paddings, pairs(1, 2), activations)
def test_convolution(instruction_set, rng, dtype, depth, filters, kernel, stride, padding, dilation, activation):
    layer = conv(rng, dtype, depth, filters, kernel, stride, padding, dilation, activation=activation)
    check(layer, instruction_set, "convolution")


def test_one_row_that_exceeds_the_cache(instruction_set):
    layer = conv(np.random.default_rng(0), "int8", 131, 17, (1, 3), (1, 9), "SAME", (1, 2), size=(1, 2053))
    check(layer, instruction_set, "convolution")


@few
@given(generators, st.sampled_from([70, 33, 64, 129]), pairs(1, 2, 3), pairs(1, 2), pairs(1, 2), st.data())
def test_weights_of_nine_bits(instruction_set, rng, depth, kernel, stride, dilation, data):
    size, zero_point = data.draw(st.tuples(pairs(7, 1, 2), st.sampled_from([97, 0, 255, 129])))
    layer = with_a_constant_channel(conv(rng, "uint8", depth, 35, kernel, stride, "SAME", dilation, size=size))
    layer.inputs[1].zero_point = zero_point
    layer.output.scale *= 1 + abs(zero_point - 128) / 8
    check(layer, instruction_set, "convolution")


@few
@given(generators, dtypes, channels, channels, pairs(5, 1, 2, 13), activations)
def test_pointwise_convolution(instruction_set, rng, dtype, depth, filters, size, activation):
    layer = conv(rng, dtype, depth, filters, (1, 1), size=size, activation=activation)
    check(layer, instruction_set, "1x1 convolution")


@few
@given(generators, dtypes, channels.filter(lambda count: count > 1), pairs(3, 1, 2, 5), pairs(1, 2, 3), st.data())
def test_depthwise_convolution(instruction_set, rng, dtype, count, kernel, stride, data):
    size, dilation, activation = data.draw(st.tuples(pairs(7, 1, 2, 12), pairs(1, 2), activations))
    layer = conv(
        rng, dtype, count, count, kernel, stride, "SAME", dilation, depthwise=True, size=size, activation=activation
    )
    check(layer, instruction_set, "depthwise")


@few
@given(generators, dtypes, st.sampled_from([3, 1, 17]), channels, channels, st.booleans(), activations)
def test_dense(instruction_set, rng, dtype, rows, depth, units, per_channel, activation):
    per_channel = per_channel and dtype == "int8"
    layer = dense(rng, dtype, shape=(rows, depth), units=units, per_channel=per_channel, activation=activation)
    check(layer, instruction_set, "dense")


@few
@given(generators, dtypes, st.sampled_from(["ADD", "SUB"]), st.sampled_from(["nhwc", "n11c", "c"]), activations)
def test_addition(instruction_set, rng, dtype, code, second, activation):
    assert_three_ways(serialize(binary(rng, code, dtype, second=second, activation=activation)), None, instruction_set)


@few
@given(generators, dtypes, st.sampled_from(["AVERAGE", "MAX"]), channels, pairs(3, 1, 2, 7), pairs(2, 1, 3), paddings)
def test_pooling(instruction_set, rng, dtype, kind, count, kernel, stride, padding):
    layer = pool(rng, f"{kind}_POOL_2D", dtype, kernel, stride, padding, shape=(2, 7, 9, count))
    check(layer, instruction_set, "pool")


@few
@given(generators, dtypes, channels.filter(lambda count: count > 1))
def test_mean(instruction_set, rng, dtype, count):
    check(reduction(rng, "MEAN", dtype, (1, 2), shape=(2, 5, 7, count)), instruction_set, "mean")


@settings(max_examples=2)
@given(generators, channels, pairs(5, 1, 2, 9), pairs(37, 1, 3, 64), st.booleans())
def test_bilinear_resize(instruction_set, rng, count, size, output_size, half_pixel):
    shape = (2, *size, count)
    layer = resize(rng, "RESIZE_BILINEAR", "int8", shape=shape, output_size=output_size, half_pixel=half_pixel)
    check(layer, instruction_set, "resize")
