"""Crossed tiles, whether or not the cost model would choose them."""

from dataclasses import replace

import numpy as np
import pytest

from relay_qext.kernel.convolution import tiling, winograd_plans
from tests.support.cases.conv import conv
from tests.support.exactness import assert_runs_like_interpreter, compile_for_set
from tests.support.guard_pages import guarded
from tests.support.model_builder import serialize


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
def test_ragged_shapes(monkeypatch, instruction_set, dtype, depth, filters, kernel, dilation):
    fitting_tiles, chosen = tiling.fitting_tiles, []

    def favouring(*layer):
        tiles = list(fitting_tiles(*layer))
        crossed = [replace(tile, cycles=tile.cycles / 100) for tile in tiles if tile.is_crossed]
        chosen.extend(crossed)
        return crossed or tiles

    monkeypatch.setattr(tiling, "fitting_tiles", favouring)
    monkeypatch.setattr(winograd_plans, "plans", lambda *_: [])
    content = serialize(conv(np.random.default_rng(depth), dtype, depth, filters, kernel, dilation=dilation))
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert chosen
    assert_runs_like_interpreter(model.run, content)
