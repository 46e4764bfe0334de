"""The kernels for the steps of 8-bit attention and normalization, against the interpreter, beside guard pages."""

import numpy as np
import pytest

from tests.support.cases.binary import binary
from tests.support.cases.matmul import matmul
from tests.support.cases.reduce import reduction
from tests.support.exactness import (
    EVERY_SET_NAME,
    assert_runs_like_interpreter,
    compile_for_set,
    kernel_names,
    seeded_feeds,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.random_tensors import fitted_output, random_tensor, typical_reals
from tests.support.real_models import EXHAUSTIVE

pytestmark = pytest.mark.parametrize("name", EVERY_SET_NAME if EXHAUSTIVE else ["avx512-vbmi", "avx2"])


def check(operators, name, feeds=None):
    content = serialize(Graph(operators))
    for at_end in (True, False) if EXHAUSTIVE else (True,):
        model = guarded(lambda: compile_for_set(content, name), at_end=at_end)
        assert_runs_like_interpreter(model.run, content, feeds and feeds(content))
    return kernel_names(model)


def count(names, kernel):
    return sum(name.startswith(kernel) for name in names)


@pytest.mark.parametrize("sizes", [(19, 70, 83), (3, 8, 16), (14, 33, 17)], ids=str)
def test_batched_product_in_every_orientation(name, sizes):
    rng = np.random.default_rng(sizes)
    forms = [((2,), (2,), False, False), ((2, 1), (1, 3), True, True), ((), (), False, True)]
    layers = [matmul(rng, "int8", left, right, sizes=sizes, adj_x=x, adj_y=y) for left, right, x, y in forms]
    assert count(check(layers, name), "batched product") == len(layers)


def transpose(x, *axes):
    return Op("TRANSPOSE", [x, constant(axes)], x.like([x.shape[axis] for axis in axes]))


@pytest.mark.parametrize("right_axes", [(0, 2, 3, 1), (0, 2, 1, 3)], ids=["keys", "values"])
def test_transposes_of_heads_become_indexing(name, right_axes):
    layer = matmul(np.random.default_rng(0), "int8", (2, 3), (2, 3), sizes=(7, 36, 20))
    before = [
        transpose(x.like([x.shape[axis] for axis in np.argsort(axes)]), *axes)
        for x, axes in zip(layer.inputs, [(0, 2, 1, 3), right_axes], strict=True)
    ]
    layer.inputs = [operator.output for operator in before]
    (kernel,) = check([*before, layer, transpose(layer.output, 0, 2, 1, 3)], name)
    assert kernel.startswith("batched product")


@pytest.mark.parametrize(("dtype", "shape"), [("int8", (19, 197)), ("uint8", (3, 64)), ("int8", (1, 130))], ids=str)
def test_softmax(name, dtype, shape):
    def feeds(content):
        """Random rows are too flat to give large probabilities, so most of their elements are lowered."""
        rng, (flat, *others) = np.random.default_rng(0), seeded_feeds(content, 8)
        lowest = np.iinfo(dtype).min
        return [flat, *([np.where(rng.random(shape) < 0.05, x, lowest).astype(dtype) for x in feed] for feed in others)]

    output = Tensor(dtype, shape, 1 / 256, np.iinfo(dtype).min)
    layers = [Op("SOFTMAX", [Tensor(dtype, shape, scale, 3)], output.like(), {"beta": 1.0}) for scale in (0.02, 0.3)]
    assert count(check(layers, name, feeds), "softmax") == 4


@pytest.mark.parametrize(("dtype", "code"), [("int8", "MEAN"), ("uint8", "MEAN"), ("int8", "SUM")])
def test_sums_along_rows(name, dtype, code):
    rng, shapes = np.random.default_rng(1), [(1, 21, 40), (1, 3, 8), (1, 1, 200), (1, 16, 13)]
    layers = [reduction(rng, code, dtype, (0, 2), shape=shape) for shape in shapes]
    assert count(check(layers, name), "row") == len(layers)


@pytest.mark.parametrize("code", ["SUB", "MUL"])
def test_broadcasting(name, code):
    rng = np.random.default_rng(2)
    shapes = [((5, 40), (5, 1)), ((9, 1), (81,)), ((2, 1, 3, 50), (2, 4, 3, 50)), ((3, 1, 1), (3, 4, 4))]
    layers = [binary(rng, code, "int8", *pair) for pair in shapes]
    assert count(check(layers, name), "multiply" if code == "MUL" else "add") == len(layers)


@pytest.mark.parametrize("reach", [0.1, 1.0, 2.0])
def test_squared_difference_of_every_pair(name, reach):
    rng = np.random.default_rng(3)
    x, means = random_tensor(rng, "int8", (256, 256)), random_tensor(rng, "int8", (256, 1), reach)
    squares = fitted_output(rng, "int8", x.shape, (typical_reals(rng, x) - typical_reals(rng, means)) ** 2)
    every_value = np.arange(-128, 128, dtype="int8")
    feed = [np.tile(every_value, (256, 1)), every_value[:, None]]
    names = check([Op("SQUARED_DIFFERENCE", [x, means], squares)], name, lambda _: [feed])
    assert count(names, "squared difference") == 1
