import numpy as np
import pytest
import tflite

import relay_qext as qext
from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.hosts import operator_names
from tests.support.model_builder import Op, serialize


@pytest.fixture
def layer():
    layer = conv(np.random.default_rng(0), "int8", 3, 4, batch=1, size=(6, 6))
    layer.inputs[0].name, layer.output.name = "image:0", "features"
    return layer


def test_a_path_bytes_and_a_parsed_model_convert_alike(layer, tmp_path):
    content, path = serialize(layer), tmp_path / "model.tflite"
    path.write_bytes(content)
    modules = [qext.frontend.from_tflite(source)[0] for source in (content, path, tflite.Model.GetRootAs(content))]
    assert operator_names(modules[0]) == ["qext.conv2d"]
    assert len({str(module) for module in modules}) == 1


def test_a_converted_module_keeps_names_and_quantization(layer):
    model = qext.compile(qext.frontend.from_tflite(serialize(layer))[0])
    assert [(tensor.name, tensor.zero_point) for tensor in model.inputs] == [("image:0", layer.inputs[0].zero_point)]
    assert (model.outputs[0].name, model.outputs[0].scale) == ("features", np.float32(layer.output.scale))


def test_one_error_lists_every_unsupported_operator(layer):
    chain = [layer]
    for index, code in enumerate(["FlexErf", "Mystery", "FlexErf"]):
        chain.append(Op(code, [chain[-1].output], layer.output.like(), custom=True))
        chain[-1].output.name = f"after{index}"
    with pytest.raises(qext.UnsupportedError, match=r"FlexErf x2 \(first at 'after0'.*Mystery x1 \(first at 'after1'"):
        qext.compile(serialize(chain))


def test_a_contradictory_layer_is_named(layer):
    layer.options["stride_w"] = 0
    with pytest.raises(qext.ModelError, match=r"operator 0 \(CONV_2D, 'features'\).*stride.*\[1, 0\]"):
        qext.compile(serialize(layer))


def test_a_bias_of_the_wrong_length_is_refused():
    layer = dense(np.random.default_rng(0), "int8", units=5)
    layer.inputs[2].shape, layer.inputs[2].data = (4,), np.zeros(4)
    with pytest.raises(qext.ModelError, match=r"bias must have shape \[5\], got int32\[4\]"):
        qext.compile(serialize(layer))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shape_dict": {"imag": [1]}}, "no input 'imag'; its inputs are 'image:0'"),
        ({"shape_dict": {"image:0": [-1, 6, 6, 3]}}, "cannot have the shape"),
        ({"dtype_dict": {"image:0": "float32"}}, "is int8 in the file"),
        ({"signature": "decode"}, "no signature 'decode'"),
    ],
)
def test_wrong_arguments_are_refused(layer, keywords, message):
    with pytest.raises(qext.InputError, match=message):
        qext.frontend.from_tflite(serialize(layer), **keywords)
