"""All that a file can say is honoured or refused, and what nothing uses stops nothing."""

import inspect
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import relay_qext as qext
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.fields import FIELD_COUNTS
from relay_qext.frontend.reader.schema import builtin_names, enum_names
from relay_qext.frontend.reader.versions import newest_version
from tests.frontend import schema_fields
from tests.support.cases.dense import dense
from tests.support.model_builder import Graph, Op, Tensor, build_model, constant, pack, serialize
from tests.support.oracle import run_reference
from tests.support.sparse_models import sparse_model

SOURCE = inspect.getsource(schema)
SLOT_COUNTS = {name: int(count) for name, count in re.findall(r"def (\w+)Start\(builder\):\s+.*\((\d+)\)", SOURCE)}


def convert(content, **keywords):
    return convert_file(read_model(content), **keywords)


def unary(code="NEG", options=None, custom=False):
    return Op(code, [Tensor("float32", (2,))], Tensor("float32", (2,)), options, custom=custom)


def test_every_field_is_classified_once():
    in_wheel = [
        (table, re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower())
        for table, field in re.findall(rf"def ({'|'.join(SLOT_COUNTS)})Add(\w+)\(", SOURCE)
    ]
    lists = schema_fields.HONOURED + schema_fields.REFUSED + schema_fields.WITHOUT_EFFECT
    classified = [(table, field) for table, text in re.findall(r"(\w+):([a-z\d_\s]+)", lists) for field in text.split()]
    assert sorted(classified) == sorted(in_wheel)


def test_field_counts_are_the_wheels():
    checked = {name for name in SLOT_COUNTS if name.endswith("Options")} | set(FIELD_COUNTS)
    assert {name: FIELD_COUNTS.get(name, 0) for name in checked} == {name: SLOT_COUNTS[name] for name in checked}


def test_operator_names_are_the_wheels():
    assert sorted(builtin_names()) == sorted(enum_names(schema.BuiltinOperator).values())


def is_registered(code, version):
    model = build_model(Graph([]))
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), None, version, code)]
    for resolver in OpResolverType.BUILTIN_REF, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES:
        try:
            Interpreter(model_content=pack(model), experimental_op_resolver_type=resolver)
        except ValueError:
            continue
        return True
    return False


def test_newest_versions_are_the_wheels():
    for code, name in enum_names(schema.BuiltinOperator).items():
        newest = newest_version(name)
        if name != "CUSTOM":
            assert not any(is_registered(code, newest + step) for step in (1, 2)), name
            assert newest == 1 or is_registered(code, newest), name


def test_newer_version():
    model = build_model(unary("RELU"))
    model.operatorCodes[0].version = 3
    convert(pack(model))
    model.operatorCodes[0].version = 4
    with pytest.raises(qext.UnsupportedError, match=r"RELU x1 .*version 4, and the newest that we know is 3"):
        convert(pack(model))


def test_newer_version_of_a_custom_operator():
    model = build_model(unary("TFLite_Detection_PostProcess", custom=True))
    model.operatorCodes[0].version = 2
    with pytest.raises(qext.UnsupportedError, match=r"PostProcess x1 .*version 2"):
        convert(pack(model))


def write_one_more_field(monkeypatch, table):
    count = SLOT_COUNTS[table]

    def start(builder):
        builder.StartObject(count + 1)
        builder.PrependInt32Slot(count, 1, 0)

    monkeypatch.setattr(schema, f"{table}Start", start)


DENSE_TABLES = "Model SubGraph Tensor QuantizationParameters Buffer Operator OperatorCode FullyConnectedOptions"
MODEL_WITH_TABLE = {
    **dict.fromkeys(DENSE_TABLES.split(), lambda: build_model(dense(np.random.default_rng(0), "int8"))),
    **dict.fromkeys(("SparsityParameters", "DimensionMetadata"), lambda: sparse_model(np.eye(4), (0, 1), {}, {1})),
    "NegOptions": lambda: build_model(unary("NEG", {})),
}


@pytest.mark.parametrize("table", MODEL_WITH_TABLE)
def test_field_of_a_newer_schema(monkeypatch, table):
    write_one_more_field(monkeypatch, table)
    with pytest.raises(qext.UnsupportedError, match=f"{table} table holds field {SLOT_COUNTS[table]}"):
        convert(pack(MODEL_WITH_TABLE[table]()))


def test_new_field_of_a_signature_is_harmless(monkeypatch):
    write_one_more_field(monkeypatch, "SignatureDef")
    assert (
        convert(serialize(Graph([unary()], signature="run")), signature="run").apply([np.float32([1, 2])])[0][1] == -2
    )


@pytest.mark.parametrize(("code", "expected"), [("SUB", "SubOptions"), ("RELU", "none")])
def test_options_of_another_operator(code, expected):
    x = Tensor("float32", (2,))
    model = build_model(Op("ADD", [x, x], x.like(), {"fused_activation_function": "RELU"}))
    model.operatorCodes = [schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, code))]
    with pytest.raises(qext.UnsupportedError, match=f"{code} x1 .*AddOptions, but it takes {expected}"):
        convert(pack(model))


def test_options_that_contradict_the_outputs():
    x = Tensor("float32", (4,))
    with pytest.raises(qext.ModelError, match="num_splits is 4, but it has 2 outputs"):
        convert(serialize(Op("SPLIT", [constant(0), x], [x.like((2,)), x.like((2,))], {"num_splits": 4})))
    with pytest.raises(qext.ModelError, match="output_type is int64, but its output is int32"):
        convert(serialize(Op("ARG_MAX", [x, constant(0)], Tensor("int32", ()), {"output_type": "int64"})))


@pytest.mark.parametrize(
    "fields",
    [
        {"type": 99},
        {"externalBuffer": 1},
        {"shape": [2**20, 2**20]},
        *({"quantization": schema.QuantizationParametersT(detailsType=kind)} for kind in (1, 2, 3, 4)),
    ],
)
def test_unused_tensor_stops_nothing(fields):
    model = build_model(unary())
    model.subgraphs[0].tensors.append(schema.TensorT(**fields))
    assert convert(pack(model)).apply([np.float32([1, 2])])[0].tolist() == [-1, -2]


def test_unused_subgraph_and_operator_code_stop_nothing():
    model = build_model(unary(), Graph([dense(np.random.default_rng(0), "int8")], signature="other"))
    model.operatorCodes[1].version = 99
    model.subgraphs[1].operators[0].builtinOptions.fusedActivationFunction = 77
    model.subgraphs[1].tensors[1].type = 99
    assert convert(pack(model)).apply([np.float32([1, 2])])[0].tolist() == [-1, -2]
    with pytest.raises(qext.UnsupportedError, match="FULLY_CONNECTED"):
        convert(pack(model), signature="other")


def test_file_compiled_by_vela():
    data, scratch = Tensor("int8", (4,), 1.0), Tensor("uint8", (64,))
    graph = Graph([Op("ethos-u", [constant([1], "uint8"), scratch, data], data.like(), custom=True)], inputs=[data])
    with pytest.raises(qext.UnsupportedError, match="compiled for Ethos-U; use the original"):
        convert(serialize(graph))


def over_samples(code, declared_length=1):
    """A filter of 8 taps and stride 2, over an input whose length is free."""
    samples = Tensor("float32", (1, 1, 1, 1), name="samples", shape_signature=(1, 1, -1, 1))
    first = Op("NEG", [samples], samples.like())
    options, operands = {"padding": "VALID", "stride_h": 1, "stride_w": 2}, [first.output]
    if code == "MAX_POOL_2D":
        options |= {"filter_height": 1, "filter_width": 8}
    else:
        operands += [constant(np.ones((1, 1, 8, 1)), "float32"), constant([0], "float32")]
    return serialize([first, Op(code, operands, samples.like((1, 1, declared_length, 1)), options)])


@pytest.mark.parametrize("code", ["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"])
def test_free_length_that_is_too_short(code):
    with pytest.raises(qext.ModelError, match=rf"{code}.*larger than the input.*input 'samples'.*--input-shapes"):
        convert(over_samples(code))
    assert convert(over_samples(code), shape_dict={"samples": (1, 1, 10, 1)}).outputs[0].shape == (1, 1, 2, 1)


def test_output_declared_empty_is_refused_where_the_interpreter_refuses():
    content = over_samples("CONV_2D", declared_length=0)
    assert convert(content, shape_dict={"samples": (1, 1, 5, 1)}).outputs[0].shape == (1, 1, 0, 1)
    with pytest.raises(RuntimeError):
        run_reference(content, [])
    with pytest.raises(qext.ModelError, match="larger than the input"):
        convert(content)
