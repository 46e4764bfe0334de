"""Each of Winograd's forms, whether or not the cost model would choose it."""

from dataclasses import replace

import numpy as np
import pytest

from relay_qext.kernel.convolution import winograd_plans
from relay_qext.kernel.convolution.winograd_forms import FORMS
from tests.support.cases.conv import conv
from tests.support.cases.pool import pool
from tests.support.exactness import (
    EVERY_SET_NAME,
    SET_NAMES,
    assert_runs_like_interpreter,
    assert_three_ways,
    compile_for_set,
    kernel_names,
    seeded_feeds,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import serialize
from tests.support.real_models import EXHAUSTIVE


@pytest.fixture(params=[form.outputs for form in FORMS])
def outputs(request, monkeypatch):
    plans = winograd_plans.plans

    def forced(*layer):
        return [replace(plan, cycles=0) for plan in plans(*layer) if plan.form.outputs == request.param]

    monkeypatch.setattr(winograd_plans, "plans", forced)
    return request.param


@pytest.mark.parametrize("instruction_set", EVERY_SET_NAME if EXHAUSTIVE else SET_NAMES[::2])
@pytest.mark.parametrize(
    ("dtype", "size", "depth", "filters", "padding"),
    [
        ("int8", (13, 10), 34, 70, "SAME"),
        ("uint8", (6, 23), 8, 5, "VALID"),
        ("int8", (4, 5), 18, 24, "SAME"),
        ("int8", (9, 11), 16, 13, "SAME"),  # two patches in a vector, and a crossed tile
    ],
)
def test_ragged_shapes(outputs, dtype, size, depth, filters, padding, instruction_set):
    content = serialize(conv(np.random.default_rng(depth), dtype, depth, filters, padding=padding, size=size))
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert f"Winograd {outputs}x{outputs}" in kernel_names(model)[0]
    assert_runs_like_interpreter(model.run, content)


@pytest.mark.parametrize("instruction_set", ["avx512-vnni", "avx2"])
@pytest.mark.parametrize(
    ("size", "window", "is_fused"),
    [((18, 10), (2, 2), True), ((7, 14), (1, 2), True), ((9, 8), (2, 2), False), ((6, 9), (3, 3), False)],
)
def test_a_max_pool_is_fused_if_its_windows_tile_the_patches(outputs, size, window, is_fused, instruction_set):
    rng = np.random.default_rng(0)
    layer = conv(rng, "int8", 16, 20, size=size, batch=2)
    content = serialize([layer, pool(rng, "MAX_POOL_2D", layer.output, window, window, "VALID")])
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    assert kernel_names(model)[0].startswith(f"Winograd {outputs}x{outputs} convolution + max pool") == is_fused
    assert_runs_like_interpreter(model.run, content)


@pytest.mark.parametrize("depth", [112, 128])
def test_the_largest_sums(outputs, depth):
    """Every product has one sign. Past a depth of 114, 64 times a sum would not fit, and the larger form declines."""
    layer = conv(np.random.default_rng(0), "int8", depth, 16, size=(8, 8), batch=1)
    weights = layer.inputs[1]
    weights.data = np.broadcast_to(np.resize([127, -127], 16)[:, None, None, None], weights.shape)
    layer.output.scale *= 100
    content = serialize(layer)
    model = compile_for_set(content, SET_NAMES[0])
    assert ("Winograd" in kernel_names(model)[0]) == (outputs == 2 or depth < 114)
    extremes = [[np.full((1, 8, 8, depth), value, "int8")] for value in (-128, 127)]
    assert_runs_like_interpreter(model.run, content, [*extremes, *seeded_feeds(content, 1)])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("depth", [224, 232])
def test_the_largest_sums_of_both_signs(outputs, dtype, depth):
    """Half of the weights are negative, and the data follows their signs. That doubles the depth that fits."""
    layer = conv(np.random.default_rng(0), dtype, depth, 16, size=(8, 8), batch=1)
    weights, limits = layer.inputs[1], np.iinfo(dtype)
    weights.zero_point = limits.min + 128
    weights.data = np.broadcast_to(weights.zero_point + np.resize([127, -127], depth), weights.shape)
    layer.output.scale *= 200
    content = serialize(layer)
    model = compile_for_set(content, SET_NAMES[0])
    assert ("Winograd" in kernel_names(model)[0]) == (outputs == 2 or depth < 228)
    ends = (limits.min, limits.max), (limits.max, limits.min)
    assert_runs_like_interpreter(model.run, content, [[np.resize(x, (1, 8, 8, depth)).astype(dtype)] for x in ends])


@pytest.mark.parametrize("instruction_set", ["avx2"])
@pytest.mark.parametrize(("dtype", "depth", "filters", "size"), [("int8", 10, 21, (7, 9)), ("uint8", 48, 40, (6, 5))])
def test_extreme_weights_and_data(outputs, dtype, depth, filters, size, instruction_set):
    rng = np.random.default_rng(0)
    layer = conv(rng, dtype, depth, filters, size=size, batch=2)
    limits = np.iinfo(dtype)
    layer.inputs[1].data[0], layer.inputs[1].data[1] = limits.max, limits.min + 1
    shape = layer.inputs[0].shape
    feeds = [[rng.integers(limits.min, limits.max + 1, shape).astype(dtype)], [np.full(shape, limits.max, dtype)]]
    model = assert_three_ways(serialize(layer), feeds, instruction_set)
    # Weights of 9 bits may not fit 16 in the larger form.
    assert "Winograd" in kernel_names(model)[0] or (dtype, outputs) == ("uint8", 4)
