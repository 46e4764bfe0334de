"""The loop nests of microcontrollers, run on this machine: NumPy's results, from an arena that holds little else."""

from dataclasses import dataclass

import numpy as np
import pytest

from relay_qext.graph import Convolution, Graph, TensorType, scan, take, while_loop
from relay_qext.host.writer import write_module
from relay_qext.op.operator import Operator
from tests.support.exactness import compile_as_for_small_core
from tests.support.hosts import module_of

BORDER = (1, 1), (1, 1)
FILTERS = np.random.default_rng(0).integers(-3, 4, (8, 3, 3, 8), dtype="int32")


def padded_convolution(x):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=7).astype("int32")
    return (Convolution((1, 1), (1, 1))(padded, FILTERS) >> 6).astype("int8")


def saturated_and_read_twice(x):
    """The int32 tensor is stored, and fits 16 bits."""
    wide = x.astype("int32")
    total = np.clip(np.sum(wide * wide, axis=1), 0, 30_000)
    return ((total + total[::-1]) >> 9).astype("int8")


def long_chain(x):
    wide = x.astype("int64")
    for step in range(150):
        wide = (wide * 3 + step) % 1009
    return wide.astype("int8")


def input_is_read_again(x):
    """The first kernel may not overwrite its operand."""
    doubled = x + x
    return doubled[::-1] + doubled + x


def gather_rows(x):
    return take(x, x[:2, 0].astype("int32") & 7, 0)


# The function, its int8 input's shape, and the most bytes that its arena may have.
CASES = {
    "pointwise": (lambda x: x * 3 + 1, (4096,), 4096),
    "widening": (lambda x: x.astype("int32") * 1000, (1024,), 4096 + 64),
    "narrowing_slice": (lambda x: x[:, ::2] + x[:, 1::2], (64, 64), 4096),
    "neighbours": (lambda x: x[2:] - x[:-2], (4096,), 4096),
    "reversal": (lambda x: x[::-1] + 1, (4096,), 8192),
    "transposition": (lambda x: x.transpose(1, 0), (64, 64), 8192),
    "padding": (lambda x: np.pad(x, BORDER, constant_values=-3), (62, 62), 4096 + 64),
    "padded_bools": (lambda x: np.pad(x > 0, BORDER, constant_values=True)[::2].astype("int8"), (62, 62), 4096),
    "padded_convolution": (padded_convolution, (1, 32, 32, 8), 8192 + 320),
    "narrow_storage": (saturated_and_read_twice, (2048, 2), 4096 + 2048),
    "long_chain": (long_chain, (1024,), 1024),
    "input_is_read_again": (input_is_read_again, (1024,), 3072),
    "gather": (gather_rows, (8, 24), 192 + 48 + 2),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_right_and_the_arena_is_small(name):
    function, shape, most_bytes = CASES[name]
    model = compile_as_for_small_core(write_module(Graph.trace(function, TensorType(shape, "int8"))))
    for x in np.random.default_rng(1).integers(-128, 128, (3, *shape), dtype="int8"):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(model.run(x)[0], function(x), strict=True)
    assert model.manifest.arena_bytes <= most_bytes


@dataclass(frozen=True)
class RunningSums(Operator, name="test_running_sums", arity=1):
    """The sums of the rows so far, each repeated to this width."""

    width: int

    def result_type(self, rows):
        return TensorType((rows.shape[0], self.width), rows.dtype)

    def canonicalize(self, rows):
        def step(total, row):
            return total + row, take(total + row, np.arange(self.width, dtype="int32") % 64, 0)

        return scan(step, [np.zeros(64, "int8")], [rows])[1]


@pytest.mark.parametrize("width", [48, 64, 80])
def test_a_scan_writes_its_output_over_its_sequence(width):
    x = np.random.default_rng(1).integers(-128, 128, (64, 64), dtype="int8")
    model = compile_as_for_small_core(module_of(RunningSums(width), x))
    expected = np.tile(np.cumsum(x, 0, dtype="int8"), 2)[:, :width]
    np.testing.assert_array_equal(model.run(x)[0], expected, strict=True)
    assert model.manifest.arena_bytes <= 64 * max(width, 64) + 384


def test_a_loop_keeps_its_single_numbers_out_of_the_arena():
    def fibonacci(pair):
        return while_loop(lambda n, a, b: n < 5, lambda n, a, b: (n + 1, b, a + b), [np.int32(0), pair[0], pair[1]])[2]

    model = compile_as_for_small_core(write_module(Graph.trace(fibonacci, TensorType((2,), "int32"))))
    assert model.run(np.int32([1, 2]))[0] == 21
    assert model.manifest.arena_bytes == 20  # the input, the output, the status and the work limit
