"""The examples in the README and the docs."""

import re
import shlex
from pathlib import Path

from relay_qext.runtime.tvm_runtime import NAME

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def python_examples(page):
    """Without those whose first line says that they are for the other host."""
    other_host = "# On Relax\n" if NAME == "relay" else "# On Relay\n"
    return [example for example in examples(page, "python") if not example.startswith(other_host)]


def commands(example):
    """The words of each line of a shell example."""
    lines = (shlex.split(line, comments=True) for line in example.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]
