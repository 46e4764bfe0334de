"""No kernel reads or writes outside its own tensors. The rows of test_kernels.py run between guard pages too."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import relay_qext as qext
from tests.support.cases import CASES, draw
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.guard_pages import guarded

NAMES = list(CASES)[:: 1 if os.environ.get("QEXT_EXHAUSTIVE") else 41]
STRAY_READ = """
import relay_qext as qext
from relay_qext.kernel.elementwise import lookup
from tests.support.cases import draw
from tests.support.exactness import compile_for_set, seeded_feeds
from tests.support.guard_pages import guarded

exact, content = lookup.load_partly, draw("activation__logistic_int8")
lookup.load_partly = lambda builder, source, *sizes: exact(builder, source + 1, *sizes)
guarded(lambda: compile_for_set(content, "avx2"), at_end=True).run(*seeded_feeds(content)[0])
"""


@pytest.mark.parametrize("at_end", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("name", NAMES)
def test_case_stays_inside_its_tensors(name, at_end):
    assert_runs_like_interpreter(guarded(lambda: qext.compile(draw(name)), at_end).run, draw(name))


def test_a_read_one_byte_past_a_tensor_crashes():
    child = subprocess.run([sys.executable, "-c", STRAY_READ], cwd=Path(__file__).parents[2], capture_output=True)
    assert child.returncode == -signal.SIGSEGV, child.stderr
