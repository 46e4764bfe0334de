"""Where a stock operator and the primitive of the same name differ, reading and writing keep the meaning."""

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext import graph
from relay_qext.host.writer import write_module
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import IS_RELAY, constant, ir, module_of, only_relax, only_relay, stock_build
from tests.support.model_builder import Op, Tensor, serialize

stock = ir if IS_RELAY else ir.op
cast = stock.cast if IS_RELAY else stock.astype

REALS = np.arange(8, dtype="float32").reshape(2, 4)
WIDE = np.int64([-1, -100, 2**24 + 1, 2**60 + 1, 2**32, -(2**63), 2**63 - 1, 1 - 2**32])
CAST_CHAINS = [
    ("int8", "uint8", "int32"),
    ("int8", "uint16", "float32"),
    ("int32", "uint32", "int64"),
    ("int32", "float32", "float64"),
]


def assert_all_equal(actual, expected):
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert_array_equal(got, want, f"result {index}", strict=True)


def assert_reads_as(expected, body, *inputs):
    assert_all_equal(qext.compile(module_of(lambda *x: ir.Tuple(body(*x)), *inputs)).run(*inputs), expected)


def test_written_primitives_mean_the_same_to_both_builds():
    def function(wide, byte, word, table, empty):
        narrow = {"int8": byte, "int32": word}
        return [
            table[:0],
            *(narrow[first].astype(second).astype(third) for first, second, third in CAST_CHAINS),
            *(np.pad(wide, [(1, 2)], constant_values=fill) for fill in (2**62 + 1, 2**63 - 1)),
            wide // np.int64([3, 7, 1, 2**40, 5, 3, 2, 9]),
            graph.take(table, wide, 1),
            graph.take(table, WIDE, 1),
            graph.Reduce("maximum", (1,))(empty),
            graph.multiply_rows(empty, empty),
        ]

    inputs = WIDE, WIDE.astype("int8"), WIDE.astype("int32"), REALS, np.zeros((2, 0), "int32")
    module = write_module(graph.Graph.trace(function, *map(graph.TensorType.of, inputs)))
    expected = function(*inputs)
    assert_array_equal(expected[-3], REALS[:, [0, 0, 3, 3, 3, 0, 3, 0]])
    for run in stock_build(module), qext.compile(module).run:
        assert_all_equal(run(*inputs), expected)


def test_stock_calls_with_unusual_arguments():
    indices = np.uint32([2**31 + 1, 1])
    first, second = np.float32([[np.nan, 1], [1, np.nan]])

    def body(x, image, chosen):
        return [
            stock.take(x, chosen, axis=1, mode="clip"),
            stock.nn.conv2d(image, constant(np.ones((1, 1, 1, 1), "float32")), padding=(0, -1)),
            stock.zeros_like(x) + stock.ones((2, 4), "float32"),
            stock.maximum(constant(first), constant(second)),
        ]

    image = REALS[None, None]
    assert_reads_as([REALS[:, [3, 1]], image[..., 1:3], np.ones_like(REALS), second], body, REALS, image, indices)


def test_divide_truncates_integers():
    dividend, divisor = np.int32([7, -7, 7, -7, -8, -1, -(2**31)]), np.int32([2, 2, -2, -2, 2, 3, 3])
    expected = np.int32([3, -3, -3, 3, -4, 0, -715827882])
    assert_reads_as([expected], lambda x, y: [stock.divide(x, y)], dividend, divisor)


@only_relay
def test_relay_builds_divisions_that_share_a_divisor():
    dividend, divisor = (Tensor("int32", (4, 32)) for _ in range(2))
    content = serialize([Op(code, [dividend, divisor], dividend.like()) for code in ("FLOOR_DIV", "FLOOR_MOD", "DIV")])
    feeds = [list(np.random.default_rng(0).integers(-99, 99, (2, 4, 32), "int32") | 1)]
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0]), content, feeds)


@only_relay
def test_a_condition_may_be_any_integer():
    condition = np.int32([0, 2, -1, 256])
    assert_reads_as([np.where(condition, REALS, -REALS)], lambda c, x: [stock.where(c, x, -x)], condition, REALS)


@only_relax
def test_bare_numbers_and_negative_padding():
    def body(x):
        return [
            stock.add(x, tvm.tirx.const(2, "float32")),
            stock.take(x, tvm.tirx.const(1, "int64"), axis=1, mode="clip"),
            stock.nn.pad(x, [0, 0, -1, 0]),
        ]

    assert_reads_as([REALS + 2, REALS[:, 1], REALS[:, 1:]], body, REALS)


def test_bfloat16_is_refused_by_name():
    with pytest.raises(qext.UnsupportedError, match="bfloat16"):
        qext.compile(module_of(lambda x: cast(cast(x, "bfloat16"), "float32"), REALS))


@only_relax
def test_a_stock_call_without_operands_is_refused_by_name():
    module = module_of(lambda x: stock.add(x, stock.arange(0, 8, 1, "int64")), WIDE)
    with pytest.raises(qext.UnsupportedError, match="arange"):
        qext.compile(module)
