import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.driver.cli import handover, main
from tests.support.hosts import IS_RELAY, ir, module_of, only_relay
from tests.support.tiny_models import CHAIN_INPUT, chain, expected, noise


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, chain_path, chain_archive):
    monkeypatch.chdir(tmp_path)
    shutil.copy(chain_path, "chain.tflite")
    shutil.copy(chain_path, "misnamed.pb")
    shutil.copy(chain_archive, "chain.tar")
    Path("records.json").touch()
    with tarfile.open("library.tar", "w") as tar:
        tar.add("records.json", "lib.so")


def tvmc(line):
    return main(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "is_stock"),
    [
        ("tune chain.tflite --target llvm -o records.json", True),
        ("compile chain.tflite --tuning-records=records.json", True),
        ("-v compile --target llvm model.onnx", True),
        ("compile model.bin --model-format onnx", True),
        ("run --device cpu library.tar", True),
        ("compile chain.tflite --executor graph", True),
        ("compile chain.tflite --executor aot", False),
        ("compile chain.tflite -o tune", False),
        ("compile absent.tflite -o model.zip", False),
        ("compile misnamed.pb", False),
        ("compile model.onnx --model-format tflite", False),
        ("compile", False),
        ("run chain.tar -o library.tar", False),
        ("run records.json", False),
        ("verify model.onnx", False),
        ("--help", False),
    ],
)
def test_which_driver_takes_a_command(line, is_stock):
    assert handover.is_for_stock_driver(shlex.split(line)) == (is_stock and IS_RELAY)


@only_relay
def test_tuning_records_go_to_the_stock_compiler_with_our_converter():
    converter = ir.frontend.from_tflite
    assert tvmc("compile chain.tflite --target llvm --tuning-records records.json --dump-code relay -o stock.tar") == 0
    assert "qext.dense" in Path("stock.tar.relay").read_text()
    assert ir.frontend.from_tflite is converter
    np.savez("x.npz", **{CHAIN_INPUT: noise()})
    assert tvmc("run stock.tar -i x.npz -o y.npz") == 0
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), noise())[0], strict=True)


@only_relay
def test_another_frontend():
    x = np.arange(4, dtype=np.float32)
    Path("negate.relay").write_text(module_of(ir.negative, x).astext())
    np.savez("x.npz", x0=x)
    assert tvmc("compile negate.relay --target llvm --input-shapes x0:[4]") == 0
    assert tvmc("run module.tar -i x.npz -o y.npz") == 0
    assert_array_equal(np.load("y.npz")["output_0"], -x)


@only_relay
def test_the_stock_drivers_help_errors_and_exit_codes_come_through(capfd):
    assert tvmc("tune --help") == 0
    assert "--trials" in capfd.readouterr().out
    assert tvmc("tune chain.tflite") == 2
    assert tvmc("compile absent.onnx --target llvm") == 4
    assert "doesn't exist" in capfd.readouterr().err


def is_tuned(archive):
    if not handover.is_for_stock_driver(["run", archive]):
        return any(step.tuned for step in qext.load(archive).manifest.steps)
    with tarfile.open(archive) as tar:
        return any(b"qext_region" in tar.extractfile(member).read() for member in tar)


needs_tuned_kernels = pytest.mark.skipif(not backend_for(None).links_regions, reason="this CPU has no tuned kernels")


@needs_tuned_kernels
@pytest.mark.parametrize(
    "flags",
    [
        "--executor aot --runtime cpp --executor-aot-interface-api packed",
        "--target 'qext, llvm -mcpu=native'",
        pytest.param("--executor graph --runtime cpp --executor-graph-link-params 1", marks=only_relay),
        pytest.param("--executor vm --target 'qext, llvm -mcpu=native'", marks=only_relay),
    ],
)
def test_each_executor_is_tuned_and_exact(flags, capfd):
    np.savez("x.npz", **{CHAIN_INPUT: noise()})
    assert tvmc(f"compile chain.tflite {flags}") == 0
    assert is_tuned("module.tar") and "no tuned kernels" not in capfd.readouterr().err
    assert tvmc("run module.tar -i x.npz -o y.npz") == 0
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), noise())[0], strict=True)


def test_qext_before_an_untuned_target_gets_a_note(capfd):
    assert tvmc("compile chain.tflite --target 'qext, llvm -mtriple=x86_64-linux-gnu' -f standalone") == 0
    assert "no tuned kernels" in capfd.readouterr().err


@only_relay
def test_the_stock_driver_can_switch_partitioning_off():
    assert tvmc("compile chain.tflite --executor graph --disabled-pass qext.Partition") == 0
    assert not is_tuned("module.tar")


@only_relay
@needs_tuned_kernels
@pytest.mark.parametrize("prefix", ["", "qext, "])
def test_tvmcs_python_interface_partitions(prefix):
    from tvm.driver import tvmc as stock

    with qext.installed():
        package = stock.compile(
            stock.load("chain.tflite"), prefix + backend_for(None).target.text, package_path="p.tar"
        )
    assert is_tuned("p.tar")
    result = stock.run(package, "cpu", inputs={CHAIN_INPUT: noise()})
    assert_array_equal(result.get_output("output_0"), expected(chain(), noise())[0], strict=True)
    assert "qext" not in stock.composite_target.get_codegen_names()


@only_relay
def test_tvmcs_python_interface_warns_of_an_untuned_target():
    from tvm.driver import tvmc as stock

    with qext.installed(), pytest.warns(UserWarning, match="no tuned kernels"):
        stock.compile(stock.load("chain.tflite"), "qext, llvm -mtriple=x86_64-linux-gnu", output_format="tar")


@only_relay
@needs_tuned_kernels
@pytest.mark.parametrize("executor", ["graph", "vm"])
def test_the_stock_drivers_dumps_hold_the_regions(executor):
    assert tvmc(f"compile chain.tflite --executor {executor} --dump-code relay,ll,asm") == 0
    assert "qext.dense" in Path("module.tar.relay").read_text()
    assert "@qext_region" in Path("module.tar.ll").read_text() and "qext_region" in Path("module.tar.asm").read_text()


@only_relay
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--executor graph --target 'qext, llvm -mcpu=hasvell'", "did you mean 'haswell'"),
        ("--executor graph --disabled-pass qext.Partiton", "did you mean 'qext.Partition'"),
        ("--executor graph --runtime crt", "-f standalone"),
        ("--executor vm --executor-graph-link-params 1", "takes no"),
        ("--executor vm --cross-compiler gcc", "use --executor aot or graph"),
        ("--executor aot --tuning-records records.json", "use --executor graph or vm"),
    ],
)
def test_what_the_stock_driver_would_ignore_or_crash_on_is_refused(flags, message, capfd):
    assert tvmc(f"compile chain.tflite {flags}") == 4
    assert message in capfd.readouterr().err
