"""The examples of each page run as they stand, in order, in a folder that holds the files that they name."""

import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import relay_qext as qext
from docs import operators
from relay_qext.driver.cli import main
from relay_qext.frontend.table import CUSTOM_TABLE
from tests.support.documentation import PAGES, ROOT, commands, examples, python_examples
from tests.support.tiny_models import CHAIN_INPUT, noise

# The example with a farm of boards is run by tests/backend/test_rpc.py, and the GPU's benchmark needs a GPU.
SHELL_EXAMPLES = [
    example
    for page in PAGES
    for example in examples(page, "sh")
    if "--rpc-tracker" not in example and "benchmarks.cuda" not in example
]


@pytest.fixture
def folder(tmp_path, monkeypatch, chain_path):
    monkeypatch.chdir(tmp_path)
    for name in "model.tflite", "net.tflite":
        shutil.copy(chain_path, name)
    np.savez("inputs.npz", **{CHAIN_INPUT: noise()})
    Path("examples").symlink_to(ROOT / "examples")
    yield
    qext.uninstall()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name)
@mock.patch.dict(CUSTOM_TABLE)  # an example's converter must not reach the page of operators
def test_python_examples_run(page, folder):
    namespace = {"__name__": __name__}
    for example in python_examples(page):
        exec(compile(example, str(page), "exec"), namespace)
    assert "qext" in namespace or "np" in namespace


@pytest.mark.parametrize("example", SHELL_EXAMPLES, ids=lambda example: example[:50])
def test_shell_examples_run(example, folder, capsys):
    for program, *words in commands(example):
        if program == "tvmc":
            status, complaint = main(words), capsys.readouterr().err
            if re.search("needs pyopencl|cannot open an OpenCL device|running on an emulated", complaint):
                pytest.skip(complaint)
            assert status == 0, complaint
        else:  # make would set up an environment and run these tests again
            command = ["make", "-C", ROOT, "--dry-run", *words] if program == "make" else [program, *words]
            subprocess.run(command, check=True, capture_output=True)


def test_the_page_of_operators_is_current():
    assert operators.PAGE.read_text() == operators.page(), "run `make docs`"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
