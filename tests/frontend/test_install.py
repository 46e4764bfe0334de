import inspect
from importlib import import_module

import numpy as np
import pytest
import tflite
from numpy.testing import assert_array_equal

import relay_qext as qext
from tests.support.hosts import IS_RELAY, ir, only_relay, operator_names, stock_build
from tests.support.tiny_models import CHAIN_INPUT, chain, convolution, expected, noise

PACKAGE = import_module("tvm.relay.frontend" if IS_RELAY else "tvm.relax.frontend.tflite")
SOURCE = import_module("tvm.relay.frontend.tflite" if IS_RELAY else "tvm.relax.frontend.tflite.tflite_frontend")
STOCK = PACKAGE.from_tflite


@pytest.fixture
def installed():
    with qext.frontend.installed():
        yield


def test_importing_replaces_nothing():
    assert STOCK.__code__.co_filename == SOURCE.__file__


def test_install_is_idempotent_and_can_be_undone():
    qext.frontend.install()
    ours = PACKAGE.from_tflite
    qext.frontend.install()
    with qext.frontend.installed():
        pass
    seen = PACKAGE.from_tflite, SOURCE.from_tflite
    qext.frontend.uninstall()
    assert seen == (ours, ours) and ours is not STOCK
    assert inspect.signature(ours) == inspect.signature(STOCK)
    qext.frontend.uninstall()
    assert PACKAGE.from_tflite is SOURCE.from_tflite is STOCK


def test_the_stock_entry_point_keeps_its_conventions(installed):
    model = tflite.Model.GetRootAsModel(chain(), 0)
    module = PACKAGE.from_tflite(model=model, shape_dict={CHAIN_INPUT: (2, 16)}, dtype_dict={CHAIN_INPUT: "int8"})
    if IS_RELAY:
        module, params = module
        assert params == {} and list(module["main"].attrs["output_tensor_names"]) == ["third"]
    else:
        assert module["main"].attrs["num_input"] == 1
        module, params = ir.frontend.detach_params(module)
        assert params == {"main": []}
    assert operator_names(module).count("qext.dense") == 3
    batch = noise((2, 16))
    want = np.concatenate([expected(chain(), row[None])[0] for row in batch])
    assert_array_equal(stock_build(module)(batch)[0], want, strict=True)
    assert_array_equal(qext.compile(module).run(batch)[0], want, strict=True)


def test_a_custom_operator_converter_still_gets_the_model(installed):
    class Custom(SOURCE.OperatorConverter):
        def __init__(self, *arguments):
            raise LookupError("reached")

    with pytest.raises(LookupError, match="reached"):
        PACKAGE.from_tflite(tflite.Model.GetRootAsModel(chain(), 0), op_converter=Custom)


@only_relay
def test_the_python_api_of_tvmc(installed, tmp_path):
    from tvm.driver import tvmc

    (tmp_path / "model.tflite").write_bytes(convolution())
    model = tvmc.load(str(tmp_path / "model.tflite"), "tflite", {"image": [1, 5, 4, 3]})
    assert "qext.conv2d" in operator_names(model.mod)
    with open(tmp_path / "summary.txt", "w") as file:
        model.summary(file)
    assert "qext.conv2d" in (tmp_path / "summary.txt").read_text()
    model.save(str(tmp_path / "saved.tar"))
    model, path = tvmc.TVMCModel(model_path=str(tmp_path / "saved.tar")), str(tmp_path / "package.tar")
    tvmc.compile(model, "llvm", package_path=path, dump_code="relay", desired_layout="NCHW")
    assert "layout_transform" in (tmp_path / "package.tar.relay").read_text()
    image = noise((1, 5, 4, 3))
    result = tvmc.run(tvmc.TVMCPackage(package_path=path), "cpu", inputs={"image": image}, benchmark=True, repeat=2)
    assert_array_equal(result.get_output("output_0"), expected(convolution(), image)[0], strict=True)
    assert len(result.times.results) == 2
