"""A last vector that gives each channel several lanes, whether or not the cost model would choose it."""

import numpy as np
import pytest

from relay_qext.kernel.convolution import choice, winograd_plans
from tests.support.cases.conv import conv
from tests.support.exactness import EVERY_SET_NAME, SET_NAMES, assert_runs_like_interpreter, compile_for_set
from tests.support.guard_pages import guarded
from tests.support.model_builder import serialize
from tests.support.real_models import EXHAUSTIVE

X86_NAMES = [name for name in EVERY_SET_NAME if name.startswith("avx")]


@pytest.mark.parametrize("instruction_set", X86_NAMES if EXHAUSTIVE else SET_NAMES[::2])
@pytest.mark.parametrize(
    ("shares", "dtype", "depth", "filters", "kernel", "dilation"),
    [
        (2, "int8", 40, 19, (1, 1), (1, 1)),
        (4, "int8", 7, 2, (3, 3), (1, 1)),
        (2, "uint8", 48, 36, (2, 3), (1, 2)),
        (4, "int16", 9, 17, (1, 3), (1, 1)),
    ],
)
def test_ragged_shapes(monkeypatch, instruction_set, shares, dtype, depth, filters, kernel, dilation):
    tiled, built = choice.tiled, []

    def favouring(*arguments, **keywords):
        candidate = tiled(*arguments, **keywords)
        if candidate.shares == shares:
            candidate.cycles = 0
            built.append(candidate)
        return candidate

    monkeypatch.setattr(choice, "tiled", favouring)
    monkeypatch.setattr(winograd_plans, "plans", lambda *_: [])
    content = serialize(conv(np.random.default_rng(depth), dtype, depth, filters, kernel, dilation=dilation))
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert built
    assert_runs_like_interpreter(model.run, content)
