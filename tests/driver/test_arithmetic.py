"""The `arithmetic` argument, from the command line to the archive, and the oracles of the other runtimes."""

import json
import sys
import tarfile
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import tflite

import relay_qext as qext
from relay_qext.driver.compiler import compile_with
from relay_qext.driver.verify import comparison, runtimes
from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.frontend.reader import read_model
from relay_qext.runtime.archive import decode_manifest
from relay_qext.testing import assert_matches
from relay_qext.transform.interface import recorded_arithmetic
from tests.support.hosts import IS_RELAY, only_relay
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.tiny_models import accumulator, branching, chain, lookup, two_signatures

FIVE = np.int8([[5, 6]])


def quartering(last_layer="RELU"):
    """'copy' is the input and 'quarter' a fourth of it. Of 5 and 6, rounding once gives 1 and 2, and twice 2 and 2."""

    def dense(x, scale, name):
        weights = Tensor("int8", (2, 2), 1.0, data=np.eye(2))
        bias = Tensor("int32", (2,), 1.0, data=[0, 0])
        return Op("FULLY_CONNECTED", [x, weights, bias], Tensor("int8", (1, 2), scale, name=name), {})

    copy = dense(Tensor("int8", (1, 2), 1.0, name="x"), 1.0, "copy")
    quarter = dense(copy.output, 4.0, "quarter")
    return serialize([copy, quarter, Op(last_layer, [quarter.output], Tensor("int8", (1, 2), 4.0, name="scores"))])


@pytest.fixture
def quartering_path(tmp_path):
    (tmp_path / "quartering.tflite").write_bytes(quartering())
    np.save(tmp_path / "five.npy", FIVE)
    return tmp_path / "quartering.tflite"


def test_every_arithmetic_has_an_oracle():
    assert runtimes.ORACLES.keys() == ARITHMETICS.keys()


@pytest.mark.parametrize(("arithmetic", "quarter"), [("reference", [1, 2]), ("xnnpack", [1, 2]), ("micro", [2, 2])])
def test_each_oracle_shows_its_own_inner_tensors(arithmetic, quarter):
    file = read_model(quartering())
    wanted = [operator.outputs[0] for operator in file.subgraphs[0].operators]
    with runtimes.oracle_for(arithmetic).start(file, file.subgraphs[0], wanted) as runner:
        tensors = runner([FIVE])
    assert [tensors[tensor][0].tolist() for tensor in wanted] == [[5, 6], quarter, quarter]


def test_the_default_interpreter_keeps_xnnpack_for_inner_tensors():
    file = read_model(quartering())
    quarter = file.subgraphs[0].operators[1].outputs[0]
    with runtimes.oracle_for("xnnpack").start(file, file.subgraphs[0], [quarter]) as runner:
        assert runner([np.int8([[2, 10]])])[quarter].tolist() == [[0, 2]]  # only XNNPACK breaks ties to even


@pytest.mark.parametrize("arithmetic", ["micro", "xnnpack"])
@pytest.mark.parametrize(("model", "tensors"), [(accumulator, 3), (branching, 4)])
def test_state_and_branches_are_compared(arithmetic, model, tensors):
    report = assert_matches(model(), arithmetic=arithmetic)
    assert (report.tensors, report.notes) == (tensors, ())
    assert f"arithmetic: {arithmetic}" in str(report)


def test_micro_runs_a_later_signature_but_no_other_shape_or_type():
    assert qext.verify(two_signatures(), signature="second", arithmetic="micro").ok
    resized = qext.verify(quartering(), shape_dict={"x": [3, 2]}, arithmetic="micro")
    assert "cannot resize an input from [1, 2] to [3, 2]" in resized.no_reference
    with pytest.raises(AssertionError, match=r"no reference: .*'INT32' is not supported by gather"):
        assert_matches(lookup(), arithmetic="micro")


def test_a_copy_that_computes_otherwise_is_not_believed(monkeypatch):
    with_outputs = runtimes.with_outputs

    def spoiled(content, subgraph, added):
        return with_outputs(chain(nudged_unit=5) if added else content, subgraph, added)

    monkeypatch.setattr(runtimes, "with_outputs", spoiled)
    report = qext.verify(chain(), arithmetic="xnnpack")
    assert (report.ok, report.tensors) == (True, 1) and "only outputs are compared" in str(report), report


def test_a_failed_assertion_names_the_file_and_the_first_layer(monkeypatch, quartering_path):
    def in_the_wrong_arithmetic(content, options):
        return compile_with(content, replace(options, arithmetic="reference"))

    monkeypatch.setattr(comparison, "compile_with", in_the_wrong_arithmetic)
    with pytest.raises(AssertionError, match=r"quartering.tflite' does not match .*'micro': .* layer 'quarter'"):
        assert_matches(quartering_path, arithmetic="micro", inputs=FIVE)


def test_a_missing_runtime_gets_its_install_command(monkeypatch, tvmc):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    result = tvmc("verify chain.tflite chain.tflite --arithmetic micro")
    assert result.status == 4 and result.err.count("pip install tflite-micro==") == 1


def test_the_archive_and_the_header_name_their_arithmetic(tvmc, quartering_path):
    assert tvmc("compile quartering.tflite --arithmetic micro -o micro.tar").status == 0
    model = qext.load("micro.tar")
    assert (model.arithmetic, model.run(FIVE)[0].tolist()) == ("micro", [[2, 2]])
    assert "arithmetic 'micro'" in repr(model) and tvmc("inspect micro.tar").out.startswith("arithmetic 'micro'")
    assert "compiled with the arithmetic 'micro'" in tvmc("inspect micro.tar --arithmetic xnnpack").err
    with tarfile.open("micro.tar") as tar:
        fields = json.load(tar.extractfile("mod.json"))
    del fields["arithmetic"]
    assert decode_manifest(fields).arithmetic == "reference"

    assert tvmc("compile quartering.tflite --arithmetic micro -f standalone -o library.tar").status == 0
    with tarfile.open("library.tar") as tar:
        assert b'#define MODEL_ARITHMETIC "micro"' in tar.extractfile("model.h").read()


@pytest.mark.parametrize("command", ["compile", "verify", "inspect", "compare --arithmetic micro"])
def test_an_unknown_arithmetic_is_bad_usage(tvmc, command):
    result = tvmc(f"{command} {'' if ' ' in command else '--arithmetic'} cmsis chain.tflite")
    assert result.status == 2 and "unknown arithmetic 'cmsis'; choose from reference, xnnpack, micro" in result.err


def test_a_module_keeps_the_arithmetic_that_it_was_converted_with():
    module, _ = qext.frontend.from_tflite(quartering(), arithmetic="micro")
    assert qext.compile(module).arithmetic == "micro"
    with pytest.raises(
        qext.InputError, match="converted with the arithmetic 'micro', and cannot be compiled with 'ref"
    ):
        qext.compile(module, arithmetic="reference")
    module["main"] = module["main"].without_attr(next(iter(module["main"].attrs.keys())))
    with pytest.raises(qext.InputError, match="give each operator its rounding"):
        qext.compile(module, arithmetic="micro")


def test_install_takes_an_arithmetic_and_a_block_restores_it():
    def converted():
        frontend = import_module("tvm.relay.frontend" if IS_RELAY else "tvm.relax.frontend.tflite")
        result = frontend.from_tflite(tflite.Model.GetRootAs(quartering()))
        return recorded_arithmetic(result[0] if IS_RELAY else result)

    with qext.installed(arithmetic="micro"):
        with qext.installed(arithmetic="xnnpack"):
            assert converted() == "xnnpack"
        qext.install()
        assert converted() == "micro"
    with qext.installed():
        assert converted() == "reference"


@only_relay
def test_the_stock_driver_converts_with_the_arithmetic(tvmc, quartering_path):
    assert tvmc("compile quartering.tflite --arithmetic micro --executor graph --target llvm -o stock.tar").status == 0
    np.savez("x.npz", x=FIVE)
    assert tvmc("run stock.tar -i x.npz -o y.npz").status == 0
    assert np.load("y.npz")["output_0"].tolist() == [[2, 2]]
    assert "only to TFLite models" in tvmc("compile model.onnx --arithmetic micro").err


def test_inspect_shows_roundings_and_what_the_runtime_lacks(tvmc, quartering_path):
    summary = qext.inspect(quartering("RELU_0_TO_1"), arithmetic="micro")
    layers = summary.subgraphs[0].layers
    assert [(layer.rounding, layer.in_runtime) for layer in layers] == [("DOUBLE", True)] * 2 + [(None, False)]
    assert "rounding: DOUBLE" in str(summary) and "reference arithmetic: the runtime has no kernel" in str(summary)
    assert "rounding" not in str(qext.inspect(quartering()))
    assert tvmc("inspect quartering.tflite --tensor quarter -i five.npy --arithmetic micro").out.endswith("[0] 2 2\n")


def test_compare_names_the_layer_and_the_top_class_without_a_runtime(monkeypatch, tvmc, quartering_path):
    for module in "ai_edge_litert", "tflite_micro":
        monkeypatch.setitem(sys.modules, module, None)
    result = tvmc("compare --arithmetic micro reference quartering.tflite -i five.npy")
    assert result.status == 1
    assert result.out.splitlines() == [
        "micro and reference differ in 2 of 3 tensors, over 1 run",
        "first in layer 'quarter' (FULLY_CONNECTED, operator 1):",
        "  1 of 2 values differ, by at most 1",
        "  rounding: DOUBLE in micro, as the reference in reference",
        "output 'scores':",
        "  1 of 2 values differ, by at most 1",
        "  the top class changes in 1 of 1 rows, first in run 0: 0 to 1",
    ]


def test_compare_agrees_on_made_up_inputs_where_nothing_is_rounded():
    found = qext.compare(accumulator(), runs=3)
    assert found.same and not found.top_class_changes
    assert str(found) == "micro and xnnpack agree in 3 tensors, byte for byte, over 3 runs"
