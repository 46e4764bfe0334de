import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
