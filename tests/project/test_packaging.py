import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from tests.support.tiny_models import chain, expected, noise

CHECKOUT = Path(__file__).parents[2]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, because setuptools leaves files beside the sources."""
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(CHECKOUT / "relay_qext", source / "relay_qext", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    build = python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    assert build.returncode == 0, build.stderr
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_the_whole_package(wheel):
    sources = {
        path.relative_to(CHECKOUT).as_posix()
        for path in CHECKOUT.glob("relay_qext/**/*")
        if path.suffix in (".py", ".cuh", ".c", ".h", ".ll")
    }
    with zipfile.ZipFile(wheel) as contents:
        assert {name for name in contents.namelist() if ".dist-info/" not in name} == {*sources, "relay_qext/py.typed"}


def test_the_installed_script_compiles_outside_the_checkout(wheel, chain_path, tmp_path):
    site = tmp_path / "site"
    install = python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    assert install.returncode == 0, install.stderr
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    compiled = python("-v", site / "bin" / "tvmc", "compile", chain_path, **outside)
    assert compiled.returncode == 0, compiled.stderr
    assert str(site / "relay_qext" / "driver" / "compiler.py") in compiled.stderr
    assert "import 'ai_edge_litert'" not in compiled.stderr
    assert_array_equal(qext.load(tmp_path / "module.tar").run(noise()), expected(chain(), noise()))

    np.save(tmp_path / "floats.npy", np.zeros((1, 16)))
    assert python("-m", "relay_qext", "run", "module.tar", "-i", "floats.npy", **outside).returncode == 4


def test_another_tvm_gets_one_clear_message(tmp_path):
    (tmp_path / "tvm.py").write_text("__version__ = '0.22.0'")
    result = python(
        "-c", "import relay_qext, tvm; relay_qext.compile", cwd=CHECKOUT, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert result.stderr.splitlines()[-1].startswith("ImportError: relay_qext needs Apache TVM 0.27")
    assert result.stderr.endswith("but found TVM 0.22.0\n")
