"""What importing the package costs, and what it needs. Each check has a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.documentation import ROOT
from tests.support.tiny_models import CHAIN_INPUT, chain, expected, noise


def python(program, *arguments, flags=(), **options):
    command = [sys.executable, *flags, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "imports", ["relay_qext, tvm", "tvm, relay_qext", "relay_qext.host.dialect, tvm", "relay_qext.target.parsing, tvm"]
)
def test_the_operators_are_registered_whichever_is_imported_first(imports):
    assert python(f"import {imports}; print(tvm.ir.Op.get('qext.conv2d').name)") == "qext.conv2d\n"


def test_running_an_archive_imports_no_tvm(chain_archive):
    program = """
import sys
from relay_qext.driver.cli import main
assert main(["run", sys.argv[1], "--print-time", "--profile"]) == 0
assert not {"tvm", "tvm_ffi", "tflite", "ai_edge_litert"} & set(sys.modules)
"""
    assert "mean (ms)" in python(program, chain_archive)


def test_an_archive_runs_with_numpy_alone(chain_archive, tmp_path):
    packages = Path(np.__file__).parents[1]
    for package in *packages.glob("numpy*"), ROOT / "relay_qext":
        (tmp_path / package.name).symlink_to(package)
    np.savez(tmp_path / "x.npz", **{CHAIN_INPUT: noise()})
    program = """
import sys, numpy, relay_qext as qext
from relay_qext.driver.cli import main
print(qext.load(sys.argv[1]).run(dict(numpy.load("x.npz")))[0].tolist())
assert main(["run", sys.argv[1], "-i", "x.npz"]) == 0 and main(["compile", "model.tflite"]) == 4
try:
    qext.compile
except ImportError as error:
    print(error)
"""
    environment = os.environ | {"PYTHONPATH": "", "PATH": ""}
    lines = python(program, chain_archive, flags=["-S"], cwd=tmp_path, env=environment).splitlines()
    assert lines[0] == str(expected(chain(), noise())[0].tolist())
    assert lines[-1].endswith("no TVM is installed")
