"""The choice between the pool and one thread, on made-up durations."""

import ctypes
import subprocess
from importlib import resources

import pytest

from relay_qext.runtime.executor.shared_object import find_compiler

_DRIVER = """
static Trials trials;
/* How many of the runs were alone. Every 50th is interrupted for as long as 20 take. */
int simulate(int runs, int shared, int alone, int threads) {
    int count = 0;
    for (int run = 0; run < runs; run++) {
        count += trials.is_alone;
        if (times_next_run(&trials))
            record_run(&trials, (int64_t)(trials.is_alone ? alone : shared) * (run % 50 ? 1 : 20), threads);
    }
    return count;
}
"""


@pytest.fixture
def simulate(tmp_path):
    source = resources.files("relay_qext.runtime.support").joinpath("trials.c").read_text()
    (tmp_path / "trials.c").write_text(f"#include <stdint.h>\n{source}{_DRIVER}")
    subprocess.run([*find_compiler(None), "-shared", "-fPIC", "trials.c", "-o", "trials.so"], cwd=tmp_path, check=True)
    return ctypes.CDLL(str(tmp_path / "trials.so")).simulate


def test_the_faster_way_is_kept_and_follows_a_change(simulate):
    assert 0 < simulate(100_000, 40_000, 60_000, 2) < 2_000
    assert 96_000 < simulate(100_000, 70_000, 60_000, 2) < 100_000
    assert simulate(100_000, 40_000, 60_000, 2) < 4_000


def test_a_large_model_is_never_tried_alone(simulate):
    assert simulate(10_000, 300_000, 4_000_000, 16) == 0
