"""The reader gives ordinary files their meaning."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

from relay_qext.frontend.reader import read_content, read_model
from relay_qext.quant.parameters import Quantization
from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.model_builder import Graph, Op, Tensor, build_model, constant, pack, serialize
from tests.support.oracle import run_reference
from tests.support.sparse_models import sparse_model

REAL_MODELS = sorted(Path(os.environ["QEXT_MODELS"]).rglob("*.tflite")) if os.environ.get("QEXT_MODELS") else []


def layer():
    return dense(np.random.default_rng(0), "int8", shape=(2, 5), units=3, per_channel=True)


def vector(name=None):
    return Tensor("float32", (4,), name=name)


def first_operator(source):
    return read_model(source).subgraphs[0].operators[0]


def options_of(code, options, custom=False):
    return first_operator(serialize(Op(code, [vector()], vector(), options, custom=custom))).options


def read_constant(tensor):
    return read_model(serialize(Graph([], outputs=[tensor]))).subgraphs[0].outputs[0]


def test_layers_share_their_tensors():
    rng = np.random.default_rng(0)
    first = conv(rng, "int8", 3, 4, stride=(2, 1), batch=1, size=(6, 5), activation="RELU6")
    (graph,) = read_model(serialize([first, dense(rng, first.output, units=2, bias=None)])).subgraphs
    convolution, product = graph.operators
    assert (convolution.name, product.name, product.index) == ("CONV_2D", "FULLY_CONNECTED", 1)
    assert graph.inputs == convolution.inputs[:1]
    assert product.inputs[0] is convolution.outputs[0]
    assert product.inputs[2] is None
    assert graph.outputs == product.outputs

    weights, written = convolution.inputs[1], first.inputs[1]
    assert (weights.dtype, weights.shape, weights.shape_signature) == ("int8", (4, 3, 3, 3), (4, 3, 3, 3))
    assert weights.quantization == Quantization.of(written.scale, [0] * 4)
    np.testing.assert_array_equal(weights.data, written.data)
    assert convolution.options == {
        **{"padding": "SAME", "stride_h": 2, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1},
        **{"fused_activation_function": "RELU6", "quantized_bias_type": "float32"},
    }


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, tflite.Model.GetRootAs])
def test_model_in_memory(wrap):
    content = serialize(layer())
    assert read_model(wrap(content)).content == content


@pytest.mark.parametrize("name", ["MODEL.TFLITE", "model.lite", "model", "my modèle 模型.tflite"])
def test_any_file_name(tmp_path, name):
    content = serialize(layer())
    (tmp_path / name).write_bytes(content)
    assert read_model(tmp_path / name).content == read_content(str(tmp_path / name)) == content


def test_appended_zip():
    file = io.BytesIO(serialize(layer()))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    np.testing.assert_array_equal(first_operator(file.getvalue()).inputs[1].data, layer().inputs[1].data)


def test_misaligned_buffer_outside_the_flatbuffer():
    model, offset = build_model(layer()), 4097
    bias = model.buffers[2].data.tobytes()
    model.buffers[2] = schema.BufferT(offset=offset, size=len(bias))
    data = first_operator(pack(model).ljust(offset, b"\0") + bias).inputs[2].data
    np.testing.assert_array_equal(data, layer().inputs[2].data)
    assert data.flags.aligned


@pytest.mark.parametrize(
    ("deprecated", "current", "name"),
    [(9, 0, "FULLY_CONNECTED"), (0, 9, "FULLY_CONNECTED"), (127, 150, "GELU"), (127, 999, "BUILTIN_999")],
)
def test_operator_codes(deprecated, current, name):
    model = build_model(layer())
    model.operatorCodes = [schema.OperatorCodeT(deprecatedBuiltinCode=deprecated, builtinCode=current)]
    operator = first_operator(pack(model))
    assert (operator.name, operator.is_custom) == (name, False)


def test_names_are_distinct():
    names = ["x", "x", "", "x_1", "", "tensor_4", 'a"*/\nb', b"\xff"]
    graph = read_model(serialize(Graph([], inputs=[vector(name) for name in names]))).subgraphs[0]
    expected = ["x", "x_1_", "tensor_2", "x_1", "tensor_4_", "tensor_4", 'a"*/\nb', "\\xff"]
    assert [tensor.name for tensor in graph.tensors] == expected


def test_unused_input_and_outputs_that_no_operator_writes():
    used, unused, scalar = vector(), vector(), constant(7)
    graph = read_model(serialize(Graph([], [used, unused], [used, scalar, Tensor("int8", (0, 3))]))).subgraphs[0]
    assert len(graph.inputs) == 2
    assert graph.outputs[0] is graph.inputs[0]
    assert graph.outputs[1].data.tolist() == 7
    assert graph.outputs[2].data.shape == (0, 3)


def test_empty_input_is_not_a_constant():
    x = Tensor("float32", (0, 2), shape_signature=(-1, 2))
    operator = first_operator(serialize(Op("ABS", [x], x.like())))
    assert operator.inputs[0].shape_signature == (-1, 2)
    assert operator.inputs[0].data is None
    assert operator.outputs[0].data is None


def test_reshape_with_a_placeholder_shape():
    x = vector()
    reshape = Op("RESHAPE", [x, Tensor("int32", ())], x.like((2, 2)), {"new_shape": [2, 2]})
    operator = first_operator(serialize(Graph([reshape], inputs=[x])))
    assert (operator.inputs[1], operator.options["new_shape"]) == (None, (2, 2))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "complex64"])
def test_constant_types(dtype):
    values = np.array([[0, 1, 100]]).astype(dtype)
    tensor = read_constant(constant(values, dtype))
    assert (tensor.dtype, tensor.quantization) == (dtype, None)
    np.testing.assert_array_equal(tensor.data, values, strict=True)


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [
        ("int4", b"\x78\x0f", [-8, 7, -1]),
        ("uint4", b"\x78\x0f", [8, 7, 15]),
        ("int2", b"\x1e", [-2, -1, 1]),
        ("bfloat16", b"\x80\x3f\x20\xc0", [1.0, -2.5]),
        ("string", np.array([2, 16, 18, 19], "<i4").tobytes() + b"abc", [b"ab", b"c"]),
    ],
)
def test_types_that_numpy_lacks(dtype, stored, values):
    model = build_model(Graph([], outputs=[constant(list(stored), "uint8")]))
    (table,) = model.subgraphs[0].tensors
    table.type, table.shape = getattr(schema.TensorType, dtype.upper()), [len(values)]
    (tensor,) = read_model(pack(model)).subgraphs[0].outputs
    assert (tensor.dtype, tensor.data.tolist()) == (dtype, values)


@pytest.mark.parametrize(
    ("order", "blocks", "compressed"),
    [
        ((0, 1), {}, {1}),
        ((1, 0), {}, {0, 1}),
        ((0, 1), {}, {0}),
        ((0, 1, 2), {1: 4}, {1}),
        ((0, 1, 2, 3), {0: 2, 1: 4}, {1}),
    ],
)
def test_sparse_constant_equals_the_interpreters(order, blocks, compressed):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 100, (6, 8)) * (rng.random((6, 8)) < 0.15)
    content = pack(sparse_model(values, order, blocks, compressed))
    np.testing.assert_array_equal(run_reference(content, [[]])[0][0], values)
    np.testing.assert_array_equal(first_operator(content).inputs[0].data, values)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"scale": [1, 0, 2], "zeroPoint": [0, 0, 0]}, Quantization((1, 0, 2), (0, 0, 0))),
        ({"scale": [1, 2, 3], "zeroPoint": [5]}, Quantization((1, 2, 3), (5, 5, 5))),
        ({"scale": [1, 2, 3], "quantizedDimension": 3}, Quantization((1, 2, 3), (0, 0, 0))),
        ({"min": [0], "max": [6]}, None),
    ],
)
def test_odd_quantization_of_a_bias(fields, expected):
    model = build_model(layer())
    model.subgraphs[0].tensors[2].quantization = schema.QuantizationParametersT(**fields)
    assert first_operator(pack(model)).inputs[2].quantization == expected


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("SQUEEZE", {"squeeze_dims": (0, 2)}),
        ("SQUEEZE", {"squeeze_dims": ()}),
        ("ARG_MAX", {"output_type": "int64"}),
        ("MIRROR_PAD", {"mode": "SYMMETRIC"}),
        ("REDUCE_MAX", {"keep_dims": True}),
        ("SUB", {"fused_activation_function": "RELU", "pot_scale_int16": False}),
        ("VAR_HANDLE", {"container": "", "shared_name": "state"}),
        ("STABLEHLO_TRANSPOSE", {"permutation": (1, 0)}),
    ],
)
def test_builtin_options(code, options):
    assert options_of(code, options) == options


def test_absent_table_gives_zeros_and_empty_table_gives_defaults():
    assert options_of("ADD", None) == {"fused_activation_function": "NONE", "pot_scale_int16": False}
    assert options_of("ADD", {}) == {"fused_activation_function": "NONE", "pot_scale_int16": True}
    assert options_of("RESHAPE", None) == {"new_shape": ()}


def test_empty_table_of_another_operator_counts_as_absent():
    model = build_model(Op("ADD", [vector(), vector()], vector(), {}))
    model.operatorCodes = [schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.SUB)]
    assert first_operator(pack(model)).options == {"fused_activation_function": "NONE", "pot_scale_int16": False}


def test_any_schema_field_can_be_looked_up():
    options = options_of("ABS", None)
    assert (options["fused_activation_function"], options["axis"], options["squeeze_dims"]) == ("NONE", 0, ())
    with pytest.raises(KeyError):
        options["not_in_the_schema"]


def test_custom_options():
    options = {"classes": 3, "scale": 0.5, "regular": True, "label": "a", "nested": {"sizes": (1, 2)}}
    assert options_of("Mine", options, custom=True) == options


@pytest.mark.parametrize("stored", [None, b"", b"\x01", b"no flexbuffer", b"\xff\x24\x01"])
def test_custom_options_that_are_no_map(stored):
    operator = first_operator(serialize(Op("Mine", [vector()], vector(), stored, custom=True)))
    assert (operator.name, operator.is_custom, operator.options) == ("Mine", True, {})


def test_subgraphs_signatures_and_several_outputs():
    halves = [Tensor("float32", (2,)), Tensor("float32", (2,))]
    split = Op("SPLIT", [constant(0), vector()], halves, {"num_splits": 2})
    model = read_model(serialize(Graph([layer()], signature="classify"), Graph([split], name="two", signature="split")))
    assert model.signatures == {"classify": 0, "split": 1}
    assert (model.subgraphs[1].name, len(model.subgraphs[1].outputs)) == ("two", 2)


@pytest.mark.skipif(not REAL_MODELS, reason="QEXT_MODELS names no folder of models")
@pytest.mark.parametrize("path", REAL_MODELS, ids=lambda path: path.stem)
def test_real_model_agrees_with_literts_schema(path):
    expected = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for graph, table in zip(read_model(path).subgraphs, expected.subgraphs, strict=True):
        assert len(graph.operators) == len(table.operators or [])
        assert [tensor.index for tensor in graph.outputs] == list([] if table.outputs is None else table.outputs)
        assert len({tensor.name for tensor in graph.tensors}) == len(table.tensors or [])
        for tensor in graph.tensors:
            stored = expected.buffers[table.tensors[tensor.index].buffer].data
            if tensor.data is not None and stored is not None and not table.tensors[tensor.index].sparsity:
                assert (
                    tensor.dtype in ("int2", "int4", "uint4", "string")
                    or tensor.data.tobytes() == stored[: tensor.data.nbytes].tobytes()
                )
