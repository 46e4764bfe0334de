"""Rows that a slice or a gather drops are not computed."""

import numpy as np
import pytest

from tests.support.cases.activation import squash
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.reduce import reduction
from tests.support.exactness import assert_three_ways
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.random_tensors import random_tensor, random_values


def rows_of(x, first, count):
    return Op("SLICE", [x, constant([0, first, 0]), constant([1, count, -1])], x.like((1, count, x.shape[2])))


@pytest.mark.parametrize(
    ("slices", "mixed_axis", "rows"),
    [([(3, 1)], 2, 1), ([(1, 2), (5, 1)], 2, 5), ([(3, 1)], 1, 9)],
    ids=["one row", "two readers", "rows that are mixed"],
)
def test_a_dense_layer_computes_the_rows_that_are_read(slices, mixed_axis, rows):
    rng = np.random.default_rng(0)
    x, weights = random_tensor(rng, "int8", (1, 9, 8)), random_tensor(rng, "int8", (20, 8))
    weights.data, weights.zero_point = random_values(rng, "int8", weights.shape).clip(-127), 0
    sums = random_tensor(rng, "int8", (1, 9, 20), 4)
    dense = Op("FULLY_CONNECTED", [x, weights, None], sums, {"keep_num_dims": True})
    mean = reduction(rng, "MEAN", sums, (mixed_axis,), keep_dims=True)
    centred = binary(rng, "SUB", (sums, mean.output))
    scaled = binary(rng, "MUL", (centred.output, x.like((9, 1))), constant=True)
    softmax = squash(rng, "SOFTMAX", scaled.output)
    readers = [rows_of(softmax.output, *kept) for kept in slices]
    model = assert_three_ways(serialize(Graph([dense, mean, centred, scaled, softmax, *readers])))
    assert sum(step.multiply_adds for step in model.manifest.steps) == rows * 20 * 8


@pytest.mark.parametrize(
    ("kernel", "is_output", "pixels"),
    [((1, 1), False, (3, 3)), ((3, 3), False, (9 * 30, 3)), ((1, 1), True, (30, 30))],
    ids=["both layers", "a window stops it", "another reader stops it"],
)
def test_pointwise_layers_compute_the_pixels_that_are_gathered(kernel, is_output, pixels):
    rng = np.random.default_rng(0)
    first = conv(rng, "int8", 8, 20, kernel, batch=1, size=(5, 6))
    table = squash(rng, "TANH", first.output)
    second = conv(rng, table.output, 20, 7, (1, 1))
    peaks = Tensor("int32", (3, 3))
    gather = Op("GATHER_ND", [second.output, peaks], second.output.like((3, 7)))
    outputs = [gather.output, second.output] if is_output else None
    feeds = [[random_values(rng, "int8", (1, 5, 6, 8)), np.array([[0, 4, 5], [0, 0, 0], [0, 2, 1]], "int32")]]
    model = assert_three_ways(serialize(Graph([first, table, second, gather], outputs=outputs)), feeds)
    assert sum(step.multiply_adds for step in model.manifest.steps) == pixels[0] * 8 * 20 + pixels[1] * 20 * 7
