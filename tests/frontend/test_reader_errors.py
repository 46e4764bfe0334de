"""The reader refuses a broken file with one line that names the cause."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import limits, read_model
from tests.support.cases.dense import dense
from tests.support.model_builder import Graph, Op, Tensor, build_model, pack, serialize
from tests.support.sparse_models import sparse_model


def assert_refused(source, cause, kind=ModelError):
    with pytest.raises(kind, match=cause) as caught:
        read_model(source)
    assert "\n" not in str(caught.value)


def dense_model():
    """Its tensors are the input, weights, bias and output."""
    op = dense(np.random.default_rng(0), "int8", shape=(2, 5), units=3, per_channel=True)
    op.inputs[1].name = "two\nlines"
    return build_model(op)


def block_sparse_model():
    return sparse_model(np.eye(4, 8), (0, 1, 2), {1: 2}, {1})


def unary(code, options=None, custom=False):
    return Op(code, [Tensor("float32", (2,))], Tensor("float32", (2,)), options, custom=custom)


def loop(subgraph):
    return unary("WHILE", {"cond_subgraph_index": subgraph, "body_subgraph_index": subgraph})


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, "content")
    return file.getvalue()


def test_sources_that_are_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "missing.tflite", "missing.tflite.*No such file")
    assert_refused(tmp_path, "is a directory")
    assert_refused(tmp_path / "pipe", "not a regular file")
    assert_refused("null\0byte", "cannot read")
    assert_refused(7, "must be a path.*got int")


FOREIGN_FILES = {
    "is empty": b"",
    "truncated": b"\x1c\0\0",
    "HTML": b"\n\n<!DOCTYPE html><html></html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a\x032.1",
    "Keras": b"\x89HDF\r\n\x1a\n\0\0",
    "PyTorch": zipped("archive/data.pkl"),
    "zip": zipped("model.tflite"),
    "pickle": pickle.dumps({"weights": [1.0]}),
    "TensorFlow graph": b"\x0a\x30\x0a\x05input\x12\x0bPlaceholder",
    "lacks the identifier": b"some other bytes",
}


@pytest.mark.parametrize("cause", FOREIGN_FILES)
def test_foreign_file(tmp_path, cause):
    path = tmp_path / "model.tflite"
    path.write_bytes(FOREIGN_FILES[cause])
    assert_refused(path, f"model.tflite'.*{cause}")
    assert_refused(FOREIGN_FILES[cause], cause)


def test_truncation_at_every_length():
    content = pack(dense_model())
    for length in range(1, len(content)):
        assert_refused(content[:length], "truncated")


PARTS = {
    "model": lambda model: model,
    "graph": lambda model: model.subgraphs[0],
    "operator": lambda model: model.subgraphs[0].operators[0],
    "options": lambda model: model.subgraphs[0].operators[0].builtinOptions,
    "input": lambda model: model.subgraphs[0].tensors[0],
    "weights": lambda model: model.subgraphs[0].tensors[1],
    "quantization": lambda model: model.subgraphs[0].tensors[1].quantization,
    "buffer": lambda model: model.buffers[1],
    "sparsity": lambda model: model.subgraphs[0].tensors[0].sparsity,
    "compressed level": lambda model: model.subgraphs[0].tensors[0].sparsity.dimMetadata[1],
    "block level": lambda model: model.subgraphs[0].tensors[0].sparsity.dimMetadata[2],
}


def altered(model, part, fields):
    for name, value in fields.items():
        setattr(PARTS[part](model), name, value)
    return pack(model)


@pytest.mark.parametrize(
    ("part", "fields", "cause"),
    [
        ("model", {"subgraphs": []}, "no subgraphs"),
        ("model", {"signatureDefs": [schema.SignatureDefT(subgraphIndex=2)]}, "subgraph index 2 is out of range"),
        ("graph", {"inputs": [4]}, "inputs: tensor index 4 is out of range"),
        ("graph", {"outputs": [-1]}, "outputs: tensor index -1 is out of range"),
        ("graph", {"inputs": []}, "reads tensor 0 .* nothing writes"),
        ("graph", {"operators": []}, "an output is tensor 3 .* nothing writes"),
        ("operator", {"inputs": [0, 99, 2]}, "FULLY_CONNECTED.*tensor index 99 is out of range"),
        ("operator", {"inputs": [0, -2, 2]}, "tensor index -2 is out of range"),
        ("operator", {"inputs": [3, 1, 2]}, "cycle"),
        ("operator", {"outputs": [1]}, "writes tensor 1 .* already has a value"),
        ("operator", {"opcodeIndex": 5}, "operator code index 5 is out of range"),
        ("input", {"shape": [2, -5]}, "negative dimension"),
        ("weights", {"buffer": 9}, "buffer index 9 is out of range"),
        ("weights", {"shape": [3, 6]}, r"two\\nlines.*too short.*need 18 bytes, got 15"),
        ("weights", {"isVariable": True}, "both a variable and a constant"),
        ("buffer", {"data": None, "offset": 2**40, "size": 15}, "truncated"),
        ("quantization", {"zeroPoint": [0, 2**31, 0]}, "zero point must fit int32"),
        ("quantization", {"scale": [1, 1]}, "2 scales for axis 0"),
        ("quantization", {"zeroPoint": [1, 2]}, "3 scales but 2 zero points"),
        ("quantization", {"quantizedDimension": 2}, "axis 2"),
    ],
)
def test_broken_model(part, fields, cause):
    assert_refused(altered(dense_model(), part, fields), cause)


@pytest.mark.parametrize(
    ("part", "fields", "cause"),
    [
        ("model", {"version": 4}, "schema version 4"),
        ("options", {"fusedActivationFunction": 77}, "fused_activation_function has the unknown value 77"),
        ("operator", {"builtinOptionsType": 250}, "options are of the unknown type 250"),
        ("options", {"quantSpec": list(flexbuffers.Dumps({"spec": "future"}))}, "FULLY_CONNECTED.*spec 'future'"),
        ("options", {"quantSpec": [1]}, "quant_spec"),
        ("weights", {"externalBuffer": 1}, r"two\\nlines.*separate file"),
        ("weights", {"type": schema.TensorType.FLOAT8_E5M2}, "is float8_e5m2"),
        ("weights", {"type": schema.TensorType.UINT4}, "is uint4"),
        ("quantization", {"detailsType": schema.QuantizationDetails.CustomQuantization}, "custom quantization"),
        ("quantization", {"detailsType": schema.QuantizationDetails.MultiAxisQuantization}, "multi-axis"),
        ("quantization", {"detailsType": 9}, "unknown kind 9"),
        ("input", {"type": 99}, "type 99 is unknown"),
        ("input", {"shape": [2**20, 2**20]}, "bytes, and the limit is"),
        ("input", {"shape": [0, 2**30, 2**30, 2**30]}, "bytes, and the limit is"),
        ("input", {"shape": [1] * 100}, "100 dimensions"),
        ("quantization", {"detailsType": schema.QuantizationDetails.BlockwiseQuantization}, "blockwise"),
    ],
)
def test_unsupported_model(part, fields, cause):
    with pytest.raises(UnsupportedError, match=cause):
        convert_file(read_model(altered(dense_model(), part, fields)))


@pytest.mark.parametrize(
    ("part", "fields", "cause"),
    [
        ("sparsity", {"traversalOrder": [0, 0, 2]}, "traversal order"),
        ("sparsity", {"blockMap": [2]}, "block map"),
        ("block level", {"denseSize": 0}, "block size 0"),
        ("compressed level", {"arraySegments": schema.Int32VectorT([0, 3, 2, 3, 4])}, "segments"),
        ("compressed level", {"arrayIndices": schema.Uint8VectorT([0, 0, 1, 9])}, "index 9 is out of range"),
        ("buffer", {"data": np.zeros(8, np.uint8)}, "too short"),
    ],
)
def test_broken_sparse_constant(part, fields, cause):
    assert_refused(altered(block_sparse_model(), part, fields), cause)


def test_operators_out_of_order():
    first = unary("ABS")
    assert_refused(serialize([Op("NEG", [first.output], first.output.like()), first]), "before operator 1 writes it")


def test_calls_between_subgraphs():
    assert_refused(serialize(loop(3)), "subgraph index 3 is out of range")
    assert_refused(serialize(loop(1), loop(2), loop(1)), "calls itself")


def test_nesting_limit():
    def nested(depth):
        return serialize(*(loop(index + 1) for index in range(depth)), unary("ABS"))

    assert len(read_model(nested(limits.MAX_SUBGRAPH_NESTING)).subgraphs) == limits.MAX_SUBGRAPH_NESTING + 1
    assert_refused(nested(limits.MAX_SUBGRAPH_NESTING + 1), "nesting", UnsupportedError)


class SharedTable:
    """Writes a table once, however often a list names it."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


def test_operator_limit():
    model = dense_model()
    model.subgraphs[0].operators = [SharedTable(model.subgraphs[0].operators[0])] * (limits.MAX_OPERATORS + 1)
    assert_refused(pack(model), "50,001 operators, and the limit is 50,000", UnsupportedError)


def test_small_file_that_repeats_a_long_vector():
    model = build_model(Graph([], inputs=[Tensor("int8", (10_000,), np.ones(10_000))]))
    model.subgraphs[0].tensors = [SharedTable(model.subgraphs[0].tensors[0])] * 10_000
    assert_refused(pack(model), "far more values than it holds")


MUTATED_MODELS = {
    "dense": lambda: pack(dense_model()),
    "sparse": lambda: pack(block_sparse_model()),
    "subgraphs": lambda: serialize(Graph([loop(1)], signature="run"), unary("Mine", {"a": [1, {"b": "c"}]}, True)),
}


@pytest.mark.parametrize("name", MUTATED_MODELS)
def test_mutated_model_is_read_or_refused_in_one_line(name):
    content, rng, messages = np.frombuffer(MUTATED_MODELS[name](), np.uint8), np.random.default_rng(0), []
    for _ in range(500):
        mutant = content.copy()
        mutant[rng.integers(8, len(content), 2)] = rng.integers(0, 256), rng.choice([0, 1, 4, 127, 255])
        try:
            read_model(mutant.tobytes())
        except (ModelError, UnsupportedError) as error:
            messages.append(str(error))
    assert 0 < len(messages) < 500
    assert not [message for message in messages if "\n" in message]
