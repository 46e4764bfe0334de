"""The kernels and fused steps that only float convolutions have."""

from dataclasses import replace

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.kernel.convolution import winograd_plans
from tests.support.cases.conv import conv, transpose_conv
from tests.support.cases.pad import pad
from tests.support.cases.pool import pool
from tests.support.cases.resize import resize
from tests.support.exactness import (
    CANONICAL,
    EVERY_SET_NAME,
    assert_runs_like_interpreter,
    compile_for_set,
    kernel_names,
    seeded_feeds,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference
from tests.support.real_models import EXHAUSTIVE

every_set = pytest.mark.parametrize("instruction_set", EVERY_SET_NAME if EXHAUSTIVE else ["avx512", "avx2"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def checked_kernels(operators, instruction_set):
    """The kernels' names. They agree with the interpreter on plain data, and where a few values are not finite."""
    content = serialize(operators)
    model = guarded(lambda: compile_for_set(content, instruction_set), at_end=True)
    plain, special = seeded_feeds(content, 2)
    for array in special:
        places = np.random.default_rng(2).choice(array.size, 3, replace=False)
        array.flat[places] = np.inf, np.nan, -np.inf
    assert_runs_like_interpreter(model.run, content, [plain])
    for ours, theirs in zip(model.run(*special), *run_reference(content, [special]), strict=True):
        # The largest floats stand for infinities, and would hide every other error in a norm.
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    return [name.replace(f" {instruction_set}", "").replace(" (definition)", "") for name in kernel_names(model)]


def by_channel(rng, code, x):
    return Op(code, [x, constant(rng.normal(0, 1, x.shape[-1]), "float32")], x.like(), None if code == "PRELU" else {})


def added(left, right):
    return Op("ADD", [left, right], left.like(), {"fused_activation_function": "RELU"})


@every_set
@pytest.mark.parametrize("outputs", [2, 4])
@pytest.mark.parametrize(
    ("size", "depth", "filters", "padding"), [((13, 10), 19, 70, "SAME"), ((6, 23), 8, 5, "VALID")]
)
def test_winograd(rng, monkeypatch, outputs, size, depth, filters, padding, instruction_set):
    plans = winograd_plans.plans
    forced = lambda *layer: [replace(plan, cycles=0) for plan in plans(*layer) if plan.form.outputs == outputs]  # noqa: E731
    monkeypatch.setattr(winograd_plans, "plans", forced)
    layer = conv(rng, "float32", depth, filters, padding=padding, size=size, batch=2)
    kernels = checked_kernels([layer, by_channel(rng, "PRELU", layer.output)], instruction_set)
    assert kernels == [f"Winograd {outputs}x{outputs} convolution + activation"]


@pytest.mark.parametrize("scale", [1e-25, 1, 1e17, 1e36])
def test_winograd_keeps_the_tolerance_at_any_magnitude_and_beside_an_offset(rng, scale):
    """The filters sum to zero, so that the offset cancels, and only its rounding errors are left."""
    layer = conv(rng, "float32", 32, 32, padding="VALID", size=(18, 18), batch=1)
    layer.inputs[2].data *= 0
    layer.inputs[1].data -= layer.inputs[1].data.mean((1, 2), keepdims=True)
    content = serialize(layer)
    model = compile_for_set(content, "avx2")
    assert "Winograd 4x4" in kernel_names(model)[0]
    data = (rng.normal(30, 1, layer.inputs[0].shape) * scale).astype("float32")
    assert_runs_like_interpreter(model.run, content, [[data]])


def test_sums_that_are_quantized_keep_the_references_order(rng):
    layer = conv(rng, "float32", 32, 24, size=(16, 16), batch=1)
    scaled = conv(rng, layer.output, 24, 24, (1, 1), depthwise=True)
    rectified = by_channel(rng, "PRELU", scaled.output)
    quantize = Op("QUANTIZE", [rectified.output], Tensor("int16", layer.output.shape, 2e-4))
    content = serialize([layer, scaled, rectified, quantize])
    model = compile_for_set(content, "avx512")
    assert kernel_names(model)[0] == "float convolution + activation avx512 (definition)"
    assert_runs_like_interpreter(model.run, content)


@every_set
@pytest.mark.parametrize(
    ("depth", "filters", "kernel", "stride"),
    [
        (3, 4, (3, 3), (2, 2)),
        (3, 12, (5, 5), (2, 2)),
        (32, 8, (1, 1), (1, 1)),
        (67, 1, (1, 1), (1, 1)),
        (45, 2, (2, 1), (1, 1)),
    ],
)
def test_few_channels_share_a_vector(rng, depth, filters, kernel, stride, instruction_set):
    layer = conv(rng, "float32", depth, filters, kernel, stride, size=(13, 18), batch=1)
    kernels = checked_kernels([layer, by_channel(rng, "PRELU", layer.output)], instruction_set)
    assert kernels[0].endswith("(folded)") or (filters, instruction_set) == (12, "avx512")


@every_set
@pytest.mark.parametrize("channels", [8, 21])
def test_activations_and_normalizations_join_the_convolution_before(rng, channels, instruction_set):
    operators = [conv(rng, "float32", channels, channels, (1, 1), size=(5, 7), batch=1)]
    operators.append(by_channel(rng, "PRELU", operators[-1].output))
    operators.append(conv(rng, operators[-1].output, channels, channels, (1, 1), depthwise=True))
    operators.append(added(operators[-1].output, operators[0].inputs[0]))
    operators.append(by_channel(rng, "SUB", operators[-1].output))
    operators.append(Op("LEAKY_RELU", [operators[-1].output], operators[-1].output.like(), {"alpha": 0.1}))
    operators.append(conv(rng, operators[-1].output, channels, channels, depthwise=True))
    operators.append(Op("HARD_SWISH", [operators[-1].output], operators[-1].output.like()))
    content = serialize(operators)
    model = compile_for_set(content, instruction_set)
    assert_runs_like_interpreter(model.run, content)
    kinds = [name.partition(f" {instruction_set}")[0] for name in kernel_names(model)]
    assert kinds == ["float convolution + activation + add", "depthwise + activation"]


@every_set
def test_a_swish_over_the_whole_range(rng, instruction_set):
    """Against float64, since below -9 the interpreter takes exp(x) for the logistic function, which is 1e-4 off."""
    layer = conv(rng, "float32", 1, 3, (1, 1), size=(20, 41), batch=1)
    layer.inputs[1].data[:], layer.inputs[2].data[:] = 1, 0
    gate = Op("LOGISTIC", [layer.output], layer.output.like())
    content = serialize([layer, gate, Op("MUL", [layer.output, gate.output], layer.output.like(), {})])
    model = compile_for_set(content, instruction_set)
    assert len(kernel_names(model)) == 1
    sizes = np.geomspace(1e-3, 1e3, 407), [1e30, 3e38, np.nan]
    data = np.outer([1, -1], np.concatenate(sizes)).astype("float32").reshape(1, 20, 41, 1)
    with np.errstate(over="ignore"):
        expected = data / (1 + np.exp(-data.astype("float64")))
    np.testing.assert_allclose(*model.run(data), expected.repeat(3, 3), rtol=1e-5, atol=1e-30)


@every_set
def test_an_activation_writes_into_a_concatenation(rng, instruction_set):
    first = conv(rng, "float32", 5, 19, (1, 1), size=(5, 7), batch=1)
    second = conv(rng, first.inputs[0], 5, 35, (1, 1))
    rectified = [by_channel(rng, "PRELU", layer.output) for layer in (first, second)]
    joined = Op("CONCATENATION", [part.output for part in rectified], first.output.like((1, 5, 7, 54)), {"axis": 3})
    assert len(checked_kernels([first, second, *rectified, joined], instruction_set)) == 2


@every_set
@pytest.mark.parametrize(("size", "channels"), [((5, 7), 6), ((1, 1), 3), ((3, 3), 40)])
def test_an_activation_of_a_shared_tensor_is_a_pass_of_its_own(rng, size, channels, instruction_set):
    layer = conv(rng, "float32", 4, channels, (1, 1), size=size, batch=1)
    rectified = by_channel(rng, "PRELU", layer.output)
    kernels = checked_kernels(Graph([layer, rectified], outputs=[layer.output, rectified.output]), instruction_set)
    assert kernels[1:] == ["activation"]


@every_set
@pytest.mark.parametrize(("depth", "channels"), [(3, 7), (8, 16), (24, 28), (33, 40), (70, 150)])
def test_a_residual_is_padded_as_it_is_read(rng, depth, channels, instruction_set):
    layer = conv(rng, "float32", depth, channels, (1, 1), size=(5, 7), batch=2)
    residual = pad(rng, layer.inputs[0].like(), amounts=[(0, 0)] * 3 + [(0, channels - depth)])
    (kernel,) = checked_kernels([layer, residual, added(residual.output, layer.output)], instruction_set)
    assert "padded add" in kernel


@every_set
@pytest.mark.parametrize(("channels", "size", "stride"), [(3, (2, 2), (2, 2)), (21, (3, 3), (2, 1))])
def test_max_pooling(rng, channels, size, stride, instruction_set):
    layer = pool(rng, "MAX_POOL_2D", "float32", size, stride, shape=(2, 7, 9, channels))
    assert checked_kernels(layer, instruction_set) == ["max pool + clamp"]


@every_set
@pytest.mark.parametrize(("channels", "half_pixel"), [(5, False), (21, True)])
def test_resizing_gives_the_canonical_forms_bits(rng, channels, half_pixel, instruction_set):
    layer = resize(rng, "RESIZE_BILINEAR", "float32", shape=(2, 5, 9, channels), half_pixel=half_pixel)
    operators = [layer, added(layer.output, layer.output.like())]
    assert checked_kernels(operators, instruction_set) == ["bilinear resize + add + clamp"]
    content = serialize(operators)
    (feed,) = seeded_feeds(content, 1)
    tuned, canonical = compile_for_set(content, instruction_set), qext.compile(content, CANONICAL)
    np.testing.assert_array_equal(*tuned.run(*feed), *canonical.run(*feed))


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "size"), [((3, 3), (2, 2), "SAME", (8, 11)), ((5, 4), (3, 2), "VALID", (11, 10))]
)
def test_a_transposed_convolution_multiplies_no_filler_zeros(rng, kernel, stride, padding, size):
    layer = transpose_conv(rng, "float32", 5, 17, kernel, stride, padding, output_size=size, activation="RELU")
    kernels = checked_kernels(layer, "avx2")
    assert sum(name.startswith("float convolution + clamp") for name in kernels) == np.prod(stride)
