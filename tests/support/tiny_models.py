"""Models that compile at once, for the tests of everything around the compiler."""

import numpy as np

from tests.support.model_builder import Graph, Op, Tensor, serialize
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


def _vector(name=None, data=None):
    return Tensor("int8", (8,), 1.0, name=name, data=data)


def accumulator(bump=0):
    """Adds its input and `bump` to the resource variable 'total', and gives what that held 'before'."""

    def handle():
        return Op("VAR_HANDLE", [], Tensor("resource", (), name="handle"), {"shared_name": "total"})

    main, first = handle(), handle()
    read = Op("READ_VARIABLE", [main.output], _vector("before"))
    total = Op("ADD", [read.output, _vector("x")], _vector("sum"), {})
    bumped = Op("ADD", [total.output, _vector(data=[bump] * 8)], _vector("after"), {})
    once = Op("CALL_ONCE", [], [], {"init_subgraph_index": 1})
    layers = [once, main, read, total, bumped, Op("ASSIGN_VARIABLE", [main.output, bumped.output], [])]
    initializer = [first, Op("ASSIGN_VARIABLE", [first.output, _vector(data=[0] * 8)], [])]
    return serialize(Graph(layers, outputs=[read.output]), initializer)


def branching(bump=0):
    """An IF, whose result 'chosen' is then doubled."""
    sides = [
        Op("ADD", [_vector(), _vector(data=[offset + bump] * 8)], _vector(name), {})
        for name, offset in (("then_result", 5), ("else_result", -5))
    ]
    options = {"then_subgraph_index": 1, "else_subgraph_index": 2}
    choice = Op("IF", [Tensor("bool", (1,)), _vector()], _vector("chosen"), options)
    return serialize([choice, Op("ADD", [choice.output] * 2, _vector("doubled"), {})], *sides)


def two_signatures(bump=0):
    """'first' and 'second', each of two layers. The bump is in the second's inner tensor."""

    def graph(key, offset):
        total = Op("ADD", [_vector(), _vector(data=[offset] * 8)], _vector(f"{key}_sum"), {})
        return Graph([total, Op("ADD", [total.output] * 2, _vector(), {})], signature=key)

    return serialize(graph("first", 1), graph("second", 7 + bump))


def noise(shape=(1, 16), seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def expected(content, *inputs):
    return run_reference(content, [inputs])[0]


def lookup():
    table = Tensor("int32", (3,), data=np.int32([10, 20, 30]))
    return serialize([Op("GATHER", [table, Tensor("int32", (2,))], Tensor("int32", (2,)))])
