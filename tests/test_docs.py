"""The Python examples of each page run as they stand, in order, in a folder that holds `model.tflite`."""

import re
from pathlib import Path

import pytest

from docs import operators

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, chain_path):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(chain_path.read_bytes())
    namespace = {"__name__": __name__}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, str(page), "exec"), namespace)
    assert "qext" in namespace or "np" in namespace


def test_the_page_of_operators_is_current():
    assert operators.PAGE.read_text() == operators.page(), "run `make docs`"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
