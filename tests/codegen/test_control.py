"""Loops and branches: as functions of the host, as native code, and inside an operator's canonical form."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.graph import Graph, Scatter, TensorType, branch, scan, while_loop
from relay_qext.host.writer import write_module
from relay_qext.op.operator import Operator
from tests.support.hosts import module_of, stock_build

SCALAR = TensorType((), "int32")


def collatz(start, step):
    def advance(value, count):
        (following,) = branch(value % 2 == 0, lambda: value // 2, lambda: 3 * value + 1)
        return following, count + step

    return while_loop(lambda value, count: value != 1, advance, [start, np.int32(0)])[1]


@dataclass(frozen=True)
class Fibonacci(Operator, name="test_fibonacci", arity=2):
    def result_type(self, pair, terms):
        return pair, terms

    def canonicalize(self, pair, terms):
        def step(older, newer, term):
            return newer, older + newer + term * np.int32([1, 2, 3]), older

        *last, history = scan(step, [pair[0], pair[1]], [terms])
        return np.stack(last), history


def builds(module):
    return qext.compile(module).run, stock_build(module, virtual_machine=True)


def test_a_branch_inside_a_loop():
    for run in builds(write_module(Graph.trace(collatz, SCALAR, SCALAR))):
        assert [run(np.array(start, "int32"), np.array(2, "int32"))[0] for start in (1, 6, 27)] == [0, 16, 222]


def test_an_operator_whose_canonical_form_is_a_loop():
    pair = np.int32([[0, 1, 2], [1, 1, 5]])
    terms = np.arange(21, dtype="int32").reshape(7, 3)
    rows = list(pair)
    for term in terms:
        rows.append(rows[-2] + rows[-1] + term * [1, 2, 3])
    module = module_of(Fibonacci(), pair, terms)
    for run in (
        *builds(module),
        stock_build(module),
        Fibonacci(),
        qext.compile(qext.transform.Canonicalize()(module)).run,
    ):
        last, history = run(pair, terms)
        np.testing.assert_array_equal(np.concatenate([history, last]), rows)


def add_to_row(table, row, amounts):
    return Scatter("add")(table, row.reshape(1), amounts.reshape(1, -1))


UPDATES = {
    "twice": lambda table, other, row: (add_to_row(add_to_row(table, row, other[0]), row + 1, other[1]), other),
    "from itself": lambda table, other, row: (Scatter("add")(table, np.int32([1, 2]), table[:2]), other),
    "from its reverse": lambda table, other, row: (Scatter("add")(table, np.int32([0, 5]), table[::-5] * 2), other),
    "keeping the old": lambda table, other, row: (add_to_row(table, row, other[0]), table),
    "reading the old later": lambda table, other, row: (new := add_to_row(table, row, other[0]), other + new - table),
    "changing places": lambda table, other, row: (other, add_to_row(table, row, other[0])),
    "in two ways": lambda table, other, row: (add_to_row(table, row, other[0]), add_to_row(table, row + 1, other[1])),
}


def five_updates(update, table, other):
    initial = [table, other, np.int32(0)]
    return while_loop(lambda *carried: carried[2] < 5, lambda *carried: (*update(*carried), carried[2] + 1), initial)


@pytest.mark.parametrize("name", UPDATES)
def test_a_scatter_in_a_loop_overwrites_nothing_that_is_still_needed(name):
    tables = expected = list(np.arange(1, 37, dtype="int32").reshape(2, 6, 3))
    for row in np.arange(5, dtype="int32"):
        expected = UPDATES[name](*expected, row)
    graph = Graph.trace(partial(five_updates, UPDATES[name]), *map(TensorType.of, tables))
    np.testing.assert_array_equal(qext.compile(write_module(graph)).run(*tables)[:2], expected)


def test_a_scatter_in_a_loop_needs_no_copy_of_its_tensor():
    def arena_size(update):
        graph = Graph.trace(partial(five_updates, update), table, TensorType((2, 3), "int32"))
        return qext.compile(write_module(graph)).manifest.arena_bytes

    table = TensorType((10_000, 3), "int32")
    assert arena_size(UPDATES["twice"]) + table.nbytes <= arena_size(lambda table, other, row: (table + 1, other)) + 256


def test_a_loop_may_not_change_a_shape():
    with pytest.raises(qext.UnsupportedError, match=r"from int32\[1\] to int32\[2\]"):
        Graph.trace(lambda x: while_loop(lambda y: y[0] < 5, lambda y: np.concatenate([y, y]), [x[None]]), SCALAR)
