"""A printed graph reads back as the same computation."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.graph import Graph, Tensor, TensorType, scan
from relay_qext.graph.parser import parse_graph
from relay_qext.graph.printer import print_graph
from relay_qext.quant.parameters import Quantization


def awkward(x):
    padded = np.pad(x.astype("float32")[::-1, 1:], [(0, 1), (0, 0)], constant_values=-np.inf)
    total, steps = scan(lambda total, row: (total + row, total), [np.float32([0.1, -0.0, 3])], [padded])
    return total, steps, qext.op.requantize(x, 0.1, -3, 1 / 3, 7), np.int64(2**63 - 1) - x.astype("int64")


def test_the_text_reads_back():
    graph = Graph.trace(awkward, TensorType((2, 4), "int8"))
    text = print_graph(graph)
    again = parse_graph(text, [Quantization])
    assert print_graph(again) == text
    x = np.int8([[1, 2, 3, 4], [50, 60, 70, 80]])
    assert [value.tobytes() for value in again.apply([x])] == [np.asarray(value).tobytes() for value in awkward(x)]


@pytest.mark.parametrize("name", ["a:0", "def", "t0", "x\nimport os", ""])
def test_a_name_that_is_no_identifier_is_replaced(name):
    x = Tensor(TensorType((), "int8"), name=name)
    assert print_graph(Graph((x,), (x,))) == "def graph(x0: int8):\n    return x0\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y = Nothing()(x)", "line 2 .* Nothing.* is not known"),
        ("y = __import__('os')", "line 2 .* is not known"),
        ("y = constant(int8[2], ...)", "left out"),
        ("y = constant(int8[2], [300])", "300"),
        ("y = kernel('table avx2')(x)", "a kernel is code"),
        ("y = (", "cannot read the graph"),
    ],
)
def test_bad_text_names_its_cause(line, cause):
    with pytest.raises(qext.ModelError, match=cause):
        parse_graph(f"def graph(x: int8[2]):\n    {line}\n    return y")
