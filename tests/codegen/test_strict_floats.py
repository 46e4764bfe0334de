"""A product is rounded before the sum that reads it, also where LLVM knows enough to fuse the two."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.graph import Graph, TensorType
from relay_qext.host.writer import write_module


def sums_of_products(x, levels):
    wide, real = x.astype("float64"), levels.astype("float32")
    factor = np.float32(0.3)
    return x * factor + np.float32(1.1), x * x + x, real * factor - x, real * -factor + x, wide * 0.3 + 1.1


@pytest.mark.parametrize("target", [None, "c"])
def test_each_step_rounds_as_in_numpy(target):
    inputs = np.random.default_rng(0).normal(size=256).astype("float32"), np.arange(256, dtype="uint8")
    module = write_module(Graph.trace(sums_of_products, *map(TensorType.of, inputs)))
    for ours, theirs in zip(qext.compile(module, target).run(*inputs), sums_of_products(*inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
