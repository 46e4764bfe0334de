"""Standalone libraries under valgrind, with the arena and each tensor in a heap block of exactly its size."""

import os

import pytest

from tests.support.cases import CASES, draw
from tests.support.cross import Platform
from tests.support.exactness import runs_natively

NAMES = list(CASES)[:: 1 if os.environ.get("QEXT_EXHAUSTIVE") else 59]
# Valgrind runs out of its own memory on long runs of vector instructions, unless it translates few at a time.
VALGRIND = "valgrind --quiet --error-exitcode=9 --max-stackframe=4200000 --vex-guest-max-insns=10"


@pytest.mark.parametrize("target", ["llvm -mcpu=haswell", "c"])  # valgrind has no AVX-512
def test_no_stray_access_and_no_output_from_uninitialized_bytes(target):
    if target != "c" and not runs_natively("avx2"):
        pytest.skip("this CPU has no AVX2")
    platform = Platform(target, "cc -DON_HEAP", VALGRIND, linking="")
    platform.assert_exact({name: draw(name) for name in NAMES})
