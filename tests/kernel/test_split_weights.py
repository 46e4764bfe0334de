"""Uint8 convolutions of which only a few weights exceed a byte, as in trained models."""

import numpy as np
import pytest

from relay_qext.kernel.convolution import winograd_plans
from relay_qext.kernel.convolution.split_weights import SplitConvolution
from tests.support.cases.conv import conv
from tests.support.exactness import assert_runs_like_interpreter, compile_for_set
from tests.support.guard_pages import guarded
from tests.support.model_builder import serialize
from tests.support.real_models import EXHAUSTIVE

NAMES = ["avx512-vnni", "neon-dotprod", *(["avx-vnni", "neon-i8mm"] if EXHAUSTIVE else [])]


@pytest.mark.parametrize("instruction_set", NAMES)
@pytest.mark.parametrize(
    ("depth", "filters", "kernel", "stride", "dilation", "zero_point"),
    [
        (3, 8, (3, 3), (2, 2), (1, 1), 150),
        (48, 24, (1, 1), (1, 1), (1, 1), 0),
        (32, 16, (3, 3), (1, 1), (1, 1), 0),  # a crossed tile
        (10, 130, (2, 3), (1, 1), (2, 2), 255),
    ],
)
def test_outliers(monkeypatch, instruction_set, depth, filters, kernel, stride, dilation, zero_point):
    rng, applied, apply = np.random.default_rng(depth), [], SplitConvolution.apply
    layer = conv(rng, "uint8", depth, filters, kernel, stride, dilation=dilation, size=(8, 16))
    weights = layer.inputs[1]
    rows = (zero_point + rng.integers(-60, 61, weights.shape)).clip(0, 255).reshape(filters, -1)
    rows[[0, 3, -1], [1, rows.shape[1] // 2, -1]] = 0 if zero_point > 128 else 255
    weights.data, weights.zero_point = rows.reshape(weights.shape), zero_point
    monkeypatch.setattr(winograd_plans, "plans", lambda *_: [])
    monkeypatch.setattr(SplitConvolution, "apply", lambda self, data: applied.append(self) or apply(self, data))
    content = serialize(layer)
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert applied[0].repeated
    assert_runs_like_interpreter(model.run, content)
