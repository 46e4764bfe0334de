"""Crossed tiles, whether or not the cost model would choose them."""

from dataclasses import replace

import numpy as np
import pytest

from relay_qext.kernel.convolution import tiling, winograd_plans
from tests.support.cases.conv import conv
from tests.support.exactness import assert_runs_like_interpreter, compile_for_set
from tests.support.guard_pages import guarded
from tests.support.model_builder import Op, Tensor, serialize


@pytest.fixture
def assert_crosses(monkeypatch):
    fitting_tiles, chosen = tiling.fitting_tiles, []

    def favouring(*layer):
        tiles = list(fitting_tiles(*layer))
        crossed = [replace(tile, cycles=tile.cycles / 100) for tile in tiles if tile.is_crossed]
        chosen.extend(crossed)
        return crossed or tiles

    def check(layer, instruction_set):
        content = serialize(layer)
        model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
        assert chosen
        assert_runs_like_interpreter(model.run, content)

    monkeypatch.setattr(tiling, "fitting_tiles", favouring)
    monkeypatch.setattr(winograd_plans, "plans", lambda *_: [])
    return check


@pytest.mark.parametrize("instruction_set", ["avx-vnni", "avx512-vnni"])
@pytest.mark.parametrize(
    ("dtype", "depth", "filters", "kernel", "dilation"),
    [
        ("int8", 40, 8, (1, 1), (1, 1)),
        ("int8", 7, 7, (3, 3), (1, 1)),
        ("uint8", 48, 5, (2, 3), (1, 2)),
        ("int16", 12, 8, (1, 3), (1, 1)),
    ],
)
def test_ragged_shapes(assert_crosses, instruction_set, dtype, depth, filters, kernel, dilation):
    layer = conv(np.random.default_rng(depth), dtype, depth, filters, kernel, dilation=dilation)
    assert_crosses(layer, instruction_set)


def test_weights_that_are_a_tensor(assert_crosses):
    left, right = Tensor("int8", (3, 23, 16), 0.05, 3), Tensor("int8", (3, 16, 5), 0.04, -7)
    assert_crosses(Op("BATCH_MATMUL", [left, right], Tensor("int8", (3, 23, 5), 0.9, 1), {}), "avx512-vnni")
