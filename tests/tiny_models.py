"""Models that compile at once, for the tests of everything around the compiler."""

import numpy as np

from tests.support.model_builder import Op, Tensor, serialize
from tests.support.oracle import run_reference

CHAIN_INPUT = "serving_default_x:0"


def chain(nudged_unit=None):
    """Three dense layers, 'first', 'second' and 'third'. Nudging moves one unit of the second by about three steps."""
    rng = np.random.default_rng(0)
    x = Tensor("int8", (1, 16), 0.5, 3, name=CHAIN_INPUT, shape_signature=(-1, 16))
    layers = []
    for name, units in (("first", 12), ("second", 12), ("third", 8)):
        weights = Tensor("int8", (units, x.shape[1]), 1 / 512, data=rng.integers(-127, 128, (units, x.shape[1])))
        bias = Tensor("int32", (units,), 1 / 1024, data=rng.integers(-500, 500, units))
        if name == "second" and nudged_unit is not None:
            bias.data[nudged_unit] += 3 * 512
        layers.append(Op("FULLY_CONNECTED", [x, weights, bias], Tensor("int8", (1, units), 0.5, -2, name=name), {}))
        x = layers[-1].output
    return serialize(layers)


def pair():
    """Two inputs, 'a:0' and 'self', and two outputs."""
    a, b = Tensor("int8", (2, 5), 0.5, 1, name="a:0"), Tensor("int8", (2, 5), 0.25, -4, name="self")
    total = Op("ADD", [a, b], Tensor("int8", (2, 5), 0.75, name="sum"), {})
    difference = Op("SUB", [a, b], Tensor("int8", (2, 5), 0.75, name="difference"), {})
    return serialize([total, difference])


def convolution():
    rng = np.random.default_rng(0)
    x = Tensor("int8", (1, 5, 4, 3), 0.5, name="image")
    weights = Tensor("int8", (6, 3, 3, 3), 1 / 1024, data=rng.integers(-127, 128, (6, 3, 3, 3)))
    bias = Tensor("int32", (6,), 1 / 2048, data=rng.integers(-500, 500, 6))
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    return serialize(Op("CONV_2D", [x, weights, bias], Tensor("int8", (1, 5, 4, 6), 0.5), options))


def noise(shape=(1, 16), seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def expected(content, *inputs):
    return run_reference(content, [inputs])[0]
