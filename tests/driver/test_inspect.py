import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from tests.support.model_builder import Graph, Op, Tensor, serialize
from tests.support.tiny_models import CHAIN_INPUT, accumulator, branching, chain, expected, noise, two_signatures

HOSTILE = 'a"]; evil -> x /* // #\n\x1b[2J\u202e&lt;\\'
DOT_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


@pytest.fixture
def tvmc(tmp_path, monkeypatch, capfd):
    """Runs `tvmc inspect` on a model's bytes."""
    monkeypatch.chdir(tmp_path)

    def run_command(content, flags=""):
        Path("model").write_bytes(content)
        capfd.readouterr()
        status = main(["inspect", *shlex.split(flags), "model"])
        return SimpleNamespace(status=status, **capfd.readouterr()._asdict())

    return run_command


def numbers(text, dtype=float):
    return np.array([line.rpartition("]")[2].split() for line in text.splitlines()[1:]], dtype)


def holding(tensor):
    """A model that cannot be compiled, with this constant."""
    tensor.name = "w"
    return serialize(Op("Mystery", [tensor], Tensor("float32", (1,)), custom=True))


def test_the_listing(tvmc):
    result = tvmc(chain())
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines()[:8] == [
        "subgraph 0",
        "  input   %0  int8[1,16]  scale 0.5, zero point 3   serving_default_x:0",
        "  output  %9  int8[1,8]   scale 0.5, zero point -2  third",
        "    0 FULLY_CONNECTED  quantized_bias_type=float32",
        "        in     %0  int8[1,16]   scale 0.5, zero point 3           serving_default_x:0",
        "        const  %1  int8[12,16]  scale 0.001953125, zero point 0   t1",
        "        const  %2  int32[12]    scale 0.0009765625, zero point 0  t2",
        "        out    %3  int8[1,12]   scale 0.5, zero point -2          first",
    ]
    assert result.out.endswith("unsupported: nothing\n")


def test_json_has_the_shapes_that_follow_from_the_inputs(tvmc):
    (subgraph,) = json.loads(tvmc(chain(), f"--json --input-shapes {CHAIN_INPUT}:[8,16]").out)["subgraphs"]
    assert [layer["outputs"][0]["shape"] for layer in subgraph["layers"]] == [[8, 12], [8, 12], [8, 8]]
    assert [subgraph["inputs"][0][key] for key in ("name", "scale", "zero_point")] == [CHAIN_INPUT, 0.5, 3]


def test_a_contradiction_is_reported_beside_the_layers():
    summary = qext.inspect(chain(), shape_dict={CHAIN_INPUT: (1, 17)})
    assert len(summary.subgraphs[0].layers) == 3
    assert "operator 0 (FULLY_CONNECTED, 'first')" in summary.unsupported[0].reason


def test_what_is_unsupported_has_a_count_and_a_reason(tvmc):
    x = Tensor("int8", (4,), 0.5)
    flex = [Op("FlexErf", [x], Tensor("int8", (4,), name=name), {"a": float("nan")}, custom=True) for name in "yz"]
    joined = Op("CONCATENATION", [x], x.like(), {"fused_activation_function": "TANH"})
    content = serialize([*flex, joined, Op("HASHTABLE_SIZE", [x], x.like())])
    result = tvmc(content)
    assert result.status == 0
    assert "FlexErf x2, first at 'y': a Flex operator" in result.out
    found = json.loads(tvmc(content, "--json").out)["unsupported"]
    counts = [("FlexErf", 2), ("CONCATENATION", 1), ("HASHTABLE_SIZE", 1)]
    assert [(entry["operator"], entry["count"]) for entry in found] == counts
    assert "TANH" in found[1]["reason"]
    assert tvmc(content, "--dot").out.count("color=red") == 4


def test_signatures_and_state():
    assert "signature 'second': subgraph 1" in str(qext.inspect(two_signatures()))
    assert [graph.index for graph in qext.inspect(two_signatures()).subgraphs] == [0, 1]
    assert [graph.index for graph in qext.inspect(two_signatures(), signature="second").subgraphs] == [1]
    assert [(state.name, state.shape) for state in qext.inspect(accumulator()).subgraphs[0].states] == [("total", (8,))]


def test_the_graph_and_the_call_graph(tvmc):
    edges = re.findall(r"g0_(\w+) -> g0_(\w+)", tvmc(chain(), "--dot").out)
    assert edges == [("input0", "layer0"), ("layer0", "layer1"), ("layer1", "layer2"), ("layer2", "output0")]
    calls = re.findall(r'(\w+) -> (\w+) \[label="IF"', tvmc(branching(), "--dot --call-graph").out)
    assert sorted(calls) == [("g0", "g1"), ("g0", "g2")]


def test_an_archive(tvmc, chain_archive):
    content = chain_archive.read_bytes()
    assert re.search(r"(?s)^archive for 'llvm.*int8\[1,16\].*1 FULLY_CONNECTED  second  by \w", tvmc(content).out)
    assert json.loads(tvmc(content, "--json").out)["subgraphs"][0]["outputs"][0]["name"] == "third"
    for flags in ("--dot", "--tensor third"):
        result = tvmc(content, flags)
        assert result.status == 4 and "TFLite file" in result.err
    assert "the archive has no signature 'a'" in tvmc(content, "--signature a").err


def test_names_stay_text(tvmc):
    def model(name):
        x, w = Tensor("int8", (1,), 0.5, name=name), Tensor("int8", (1,), 0.5, data=[1], name=f"w{name}")
        layer = Op(name, [x, w], Tensor("int8", (1,), name=f"y{name}"), {"key\n": name}, custom=True)
        return serialize(Graph([layer], name=name, signature=name))

    for flags in ("", "--json", "--dot", "--dot --call-graph", "--tensor %1"):
        hostile, plain = (tvmc(model(name), flags).out for name in (HOSTILE, "plain"))
        assert hostile.count("\n") == plain.count("\n") > 0
        assert hostile.replace("\n", "").isprintable()
        if "--dot" in flags:
            assert DOT_STRING.sub("", hostile) == DOT_STRING.sub("", plain)
            assert "&amp;lt;" in hostile
    assert json.loads(tvmc(model(HOSTILE), "--json").out)["subgraphs"][0]["inputs"][0]["name"] == HOSTILE


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "raw", "real"),
    [
        ("uint8", 0.5, 128, [[0, 128, 255]], [[-64, 0, 63.5]]),
        ("int8", 0.25, -3, [[-128, -3, 127]], [[-31.25, 0, 32.5]]),
        ("int8", 0.25, 0, [[-127, 1, 127]], [[-31.75, 0.25, 31.75]]),
        ("int16", 2**-15, 0, [[-32768, 1, 16384]], [[-1, 2**-15, 0.5]]),
        ("int8", [1, 0.5, 4], 0, [[1, 2, 3], [-4, 5, -100]], [[1, 1, 12], [-4, 2.5, -400]]),
        ("int4", [2, 1, 0.5], 0, [[-8, 7, -1]], [[-16, 7, -0.5]]),
        ("int32", 1e-12, 0, [[1, -(2**31)]], [[1e-12, -(2**31) * 1e-12]]),
        ("int64", None, 0, [[1, -(2**20)]], [[1, -(2**20)]]),
    ],
)
def test_a_constant_raw_and_dequantized(dtype, scale, zero_point, raw, real):
    content = holding(Tensor(dtype, np.shape(raw), scale, zero_point, data=raw, axis=1))
    assert numbers(qext.format_tensor(content, "w"), int).tolist() == raw
    np.testing.assert_allclose(numbers(qext.format_tensor(content, "w", dequantize=True)), real, rtol=5e-3)


def test_columns_are_aligned(tvmc):
    content = holding(Tensor("int8", (2, 1, 2), [0.5, 2], data=[1, -100, 25, 0]))
    heading = "w  int8[2,1,2]  scale 0.5 to 2.0, zero point 0, along axis 0  (constant"
    assert tvmc(content, "--tensor w").out == f"{heading})\n[0,0]    1 -100\n[1,0]   25    0\n"
    reals = "[0,0]   0.5000 -50.0000\n[1,0]  50.0000   0.0000\n"
    assert tvmc(content, "--tensor w --dequantize").out == f"{heading}, dequantized)\n{reals}"


@pytest.mark.parametrize(("shape", "lines"), [((), ["7"]), ((0, 3), []), ((2,), ["7 7"])])
def test_scalars_vectors_and_empty_tensors(shape, lines):
    assert qext.format_tensor(holding(Tensor("int8", shape, data=np.full(shape, 7))), "w").splitlines()[1:] == lines


def test_a_computed_tensor_comes_from_the_inputs(tvmc):
    np.save("x.npy", noise())
    assert np.array_equal(numbers(tvmc(chain(), "--tensor third -i x.npy").out), expected(chain(), noise())[0])
    made_up = numbers(qext.format_tensor(chain(), CHAIN_INPUT), np.int8)
    assert np.array_equal(numbers(qext.format_tensor(chain(), "third")), expected(chain(), made_up)[0])


def test_a_tensor_before_an_unsupported_layer():
    x = Tensor("int8", (3,), 1.0)
    doubled = Op("ADD", [x, x], Tensor("int8", (3,), 1.0, name="doubled"), {})
    content = serialize([doubled, Op("Mystery", [doubled.output], x.like(), custom=True)])
    assert numbers(qext.format_tensor(content, "doubled", inputs=np.int8([1, -2, 3]))).tolist() == [[2, -4, 6]]


def test_state_carries_over_several_invocations():
    assert numbers(qext.format_tensor(accumulator(), "before", inputs=[np.ones(8, np.int8)] * 3)).tolist() == [[2] * 8]


@pytest.mark.parametrize(
    ("model", "flags", "status", "words"),
    [
        (chain, "--tensor thir", 4, "no tensor 'thir'; names that hold it include 'third'"),
        (two_signatures, "--tensor second_sum", 4, "belongs to the signature 'second'"),
        (branching, "--tensor then_result", 4, "only while subgraph 1 is called"),
        (accumulator, "--tensor handle", 4, "holds no values"),
        (chain, "--input-shapes z:[1]", 4, "no input 'z'"),
        (chain, "--signature z", 4, "no signature 'z'"),
        (bytes, "", 4, "is empty"),
        (chain, "--dequantize", 2, "--dequantize needs --tensor"),
        (chain, "--call-graph", 2, "--call-graph needs --dot"),
        (chain, "--json --dot", 2, "not allowed with"),
    ],
)
def test_mistakes(tvmc, model, flags, status, words):
    result = tvmc(model(), flags)
    assert (result.status, result.out) == (status, "")
    assert words in result.err
