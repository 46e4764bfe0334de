"""NaN, infinities, signed zeros and the ends of each type, through every way down."""

import itertools

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from tests.support.exactness import CANONICAL
from tests.support.hosts import stock_build
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference

LARGEST = np.finfo(np.float32).max
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5, -0.7, LARGEST, -LARGEST, 1e-40, 1e20, 3])
PAIRS = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
# Every row of three from the values that a reduction treats apart.
TRIPLES = np.float32(list(itertools.product([np.nan, np.inf, -np.inf, -LARGEST, LARGEST, 1], repeat=3)))
LONG_ROWS = np.repeat(TRIPLES, [5, 40, 30], 1)
UNARY = "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT"
BINARY = "ATAN2 FLOOR_MOD MAXIMUM MINIMUM POW PRELU SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


class Layers:
    """Unconnected operators in one model. An array among their inputs is fed at run time."""

    def __init__(self):
        self.operators, self.feeds = [], {}

    def add(self, code, inputs, shape=None, dtype=None, options=None):
        tensors = [x if isinstance(x, Tensor | None) else Tensor(x.dtype.name, x.shape) for x in inputs]
        self.feeds |= {tensor: x for tensor, x in zip(tensors, inputs, strict=True) if tensor is not x}
        output = Tensor(dtype or tensors[0].dtype, tensors[0].shape if shape is None else shape)
        self.operators.append(Op(code, tensors, output, options))


def floats(values):
    return constant(np.float32(values), "float32")


def unary(layers):
    for code in (*UNARY.split(), "SIGN", "SIN", "SQRT", "SQUARE", "TANH"):
        layers.add(code, [SPECIAL])
    layers.add("GELU", [SPECIAL], options={"approximate": True})
    for alpha in 0.0, 0.2:
        layers.add("LEAKY_RELU", [SPECIAL], options={"alpha": alpha})
    layers.add("CAST", [SPECIAL], dtype="bool")
    layers.add("FAKE_QUANT", [SPECIAL], options={"min": -1.0, "max": 2.0, "num_bits": 8})


def binary(layers):
    for code in BINARY.split():
        layers.add(code, PAIRS)
    for code in COMPARISONS.split():
        layers.add(code, PAIRS, dtype="bool")
    for code, activation in ("ADD", "NONE"), ("SUB", "RELU"), ("MUL", "RELU6"), ("DIV", "NONE"):
        layers.add(code, PAIRS, options={"fused_activation_function": activation})
    layers.add("FLOOR_DIV", [PAIRS[0], np.where(PAIRS[1] == 0, np.float32(7), PAIRS[1])])


def simplifiable(layers):
    """What a compiler that ignores NaN would fold."""
    layers.add("MUL", [SPECIAL, floats(0)], options={})
    layers.add("MUL", [floats([0] * SPECIAL.size), SPECIAL], options={})
    layers.add("MUL", [SPECIAL[0].reshape(()), floats(0)], options={})
    layers.add("DIV", [SPECIAL, floats(np.inf)], options={})
    for code in "MAXIMUM", "MINIMUM":
        layers.add(code, [SPECIAL, floats(1)])
        layers.add(code, [floats(1), SPECIAL], SPECIAL.shape)
    layers.add("LESS", PAIRS, dtype="bool")
    layers.add("LOGICAL_NOT", [layers.operators[-1].output])
    for code, dtype in ("EQUAL", "bool"), ("NOT_EQUAL", "bool"), ("LESS_EQUAL", "bool"), ("SUB", "float32"):
        layers.add(code, [SPECIAL], dtype=dtype, options={} if code == "SUB" else None)
        layers.operators[-1].inputs *= 2


def reductions(layers):
    for data, axis in (TRIPLES, 1), (LONG_ROWS, 1), (TRIPLES.T.copy(), 0):
        for code in "REDUCE_MAX", "REDUCE_MIN":
            layers.add(code, [data, constant([axis])], TRIPLES.shape[:1], options={})
        for code in "ARG_MAX", "ARG_MIN":
            layers.add(code, [data, constant(axis)], TRIPLES.shape[:1], "int32", {"output_type": "int32"})
    for code in "SUM", "MEAN", "REDUCE_PROD":
        layers.add(code, [TRIPLES[:, 1:].copy(), constant([1])], TRIPLES.shape[:1], options={})
    layers.add("SOFTMAX", [TRIPLES], options={"beta": 1.0})
    layers.add("LOG_SOFTMAX", [TRIPLES])
    layers.add("L2_NORMALIZATION", [TRIPLES], options={})
    layers.add("TOPK_V2", [TRIPLES, constant(3)])
    layers.operators[-1].outputs.append(Tensor("int32", TRIPLES.shape))


def windows(layers):
    image = TRIPLES[:, 1:].T.reshape(1, 1, 2, -1).copy()
    for activation in "NONE", "RELU", "RELU6":
        fused = {"fused_activation_function": activation}
        window = fused | {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
        for code in "MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D":
            layers.add(code, [image], options=window | {"filter_height": 1, "filter_width": 2})
        operands = [SPECIAL.reshape(1, 1, -1, 1), floats([[[[2]]]]), floats([1])]
        layers.add("CONV_2D", operands, options=window)
        layers.add("DEPTHWISE_CONV_2D", operands, options=window | {"depth_multiplier": 1})
        layers.add("FULLY_CONNECTED", [SPECIAL[:, None], floats([[2]]), floats([1])], options=fused)


def remainders(layers):
    rng = np.random.default_rng(0)
    dividends, divisors = rng.integers(0, 2**32, (2, 2000), np.uint32).view(np.float32)
    layers.add("FLOOR_MOD", [dividends, divisors])
    for divisor in 49, -0.7:
        layers.add("FLOOR_MOD", [np.append(dividends, np.float32(divisor) * SPECIAL), floats(divisor)])
    for dtype in "int8", "int16", "int32", "int64":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = [low, low + 1, -3, -2, 1, 3, high - 1, high]
        pairs = [grid.ravel() for grid in np.meshgrid(np.array([*ends, 0, -1], dtype), np.array(ends, dtype))]
        layers.add("FLOOR_MOD", pairs)
        if dtype != "int64":  # which the interpreter lacks
            layers.add("FLOOR_DIV", pairs)


def bits(layers):
    words = np.uint32([0x7FC00001, 0xFFC12345, 0x7F800001, 0x80000000, 1, 0xFF800000, 0x3F800000])
    layers.add("BITCAST", [words.view(np.float32)], dtype="uint32")
    layers.add("BITCAST", [words.view(np.float32)], (words.size, 4), "uint8")
    layers.add("BITCAST", [words.view(np.int16).reshape(-1, 2)], words.shape, "float32")
    layers.add("BITCAST", [layers.operators[-1].output], dtype="int32")


def evaluated(content):
    return lambda *feed: convert_file(read_model(content)).apply(feed)


WAYS = {
    "numpy": evaluated,
    "tuned": lambda content: qext.compile(content).run,
    "canonical": lambda content: qext.compile(content, CANONICAL).run,
    "stock": lambda content: stock_build(qext.frontend.from_tflite(content)[0]),
}
FAMILIES = [unary, binary, simplifiable, reductions, windows, remainders, bits]


def disagreements(family, build):
    """The operators whose results are not the interpreter's, each with the first elements that differ."""
    layers = Layers()
    with np.errstate(all="ignore"):
        family(layers)
        graph = Graph(layers.operators, list(layers.feeds))
        content, feed = serialize(graph), list(layers.feeds.values())
        results = zip(graph.outputs, build(content)(*feed), run_reference(content, [feed])[0], strict=True)
        found = {}
        for tensor, ours, theirs in results:
            ours, same = np.asarray(ours), ours == theirs
            if theirs.dtype.kind == "f":
                same = np.isclose(ours, theirs, 0 if family is remainders else 1e-4, 1e-37, equal_nan=True)
            if not same.all():
                index, code = next((i, op.code) for i, op in enumerate(layers.operators) if tensor in op.outputs)
                found[index, code] = np.flatnonzero(~same)[:4], ours[~same][:4], theirs[~same][:4]
    return found


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", FAMILIES)
def test_special_values_give_the_interpreters_results(family, way):
    assert not disagreements(family, WAYS[way])
