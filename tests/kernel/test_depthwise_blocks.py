"""Each layout of the depthwise kernel, whether or not the cost model would choose it."""

import numpy as np
import pytest

from relay_qext.kernel.convolution import choice
from relay_qext.kernel.convolution.depthwise_blocks import blocks
from tests.support.cases.conv import depthwise_conv
from tests.support.exactness import (
    EVERY_SET_NAME,
    SET_NAMES,
    assert_runs_like_interpreter,
    compile_for_set,
    kernel_names,
    machine,
    seeded_feeds,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import serialize
from tests.support.real_models import EXHAUSTIVE


def check_layouts(content, instruction_set, monkeypatch, feeds=None):
    offered = []
    monkeypatch.setattr(choice, "blocks", lambda *layer: offered.extend(blocks(*layer)) or offered)
    compile_for_set(content, instruction_set)
    offered = [block for block in offered if block.window_vectors <= machine(instruction_set).unrolled_vectors]
    assert offered
    # By default, the last block of each width and number of segments.
    chosen = (
        offered
        if EXHAUSTIVE
        else {(block.vectors, block.segments, block.takes_turns): block for block in offered}.values()
    )
    for number, block in enumerate(chosen):
        monkeypatch.setattr(choice, "blocks", lambda *_, block=block: [block])
        model = guarded(lambda: compile_for_set(content, instruction_set), at_end=number % 2)
        assert "depthwise" in kernel_names(model)[-1]
        assert_runs_like_interpreter(model.run, content, feeds)


@pytest.mark.parametrize("instruction_set", EVERY_SET_NAME if EXHAUSTIVE else SET_NAMES[::2])
@pytest.mark.parametrize(
    ("dtype", "size", "channels", "kernel", "stride", "padding", "dilation"),
    [
        ("int8", (7, 13), 70, (3, 3), (1, 1), "SAME", (1, 1)),
        ("uint8", (9, 5), 64, (3, 3), (2, 2), "SAME", (1, 1)),
        ("int8", (8, 9), 33, (5, 2), (1, 1), "VALID", (1, 2)),
        ("int8", (5, 24), 8, (3, 4), (1, 1), "SAME", (1, 1)),
        ("uint8", (3, 8), 32, (3, 5), (2, 1), "SAME", (1, 1)),
        ("int16", (3, 6), 40, (2, 3), (1, 3), "SAME", (1, 1)),
    ],
)
def test_ragged_shapes(monkeypatch, instruction_set, dtype, size, channels, kernel, stride, padding, dilation):
    rng = np.random.default_rng(channels)
    layer = depthwise_conv(rng, dtype, channels, channels, kernel, stride, padding, dilation, size=size)
    check_layouts(serialize(layer), instruction_set, monkeypatch)


@pytest.mark.parametrize("zero_point", [0, 131, 255])
def test_weights_that_take_up_to_three_bytes(monkeypatch, zero_point):
    layer = depthwise_conv(np.random.default_rng(0), "uint8", 24, 24, size=(4, 4))
    layer.inputs[1].zero_point = zero_point
    layer.inputs[1].data[0, 1, 1, :2] = 0, 255
    layer.output.scale *= 4
    content = serialize(layer)
    check_layouts(content, SET_NAMES[0], monkeypatch, seeded_feeds(content, 5))
