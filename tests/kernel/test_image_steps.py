"""The steps between an 8-bit network's convolutions, against the interpreter, beside guard pages."""

import numpy as np
import pytest

from relay_qext.kernel.elementwise.addition import LinearSum
from relay_qext.kernel.elementwise.corrections import Corrected
from relay_qext.op.binary import Add
from relay_qext.quant.parameters import Quantization
from tests.support.cases.activation import rectifier, squash
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv, transpose_conv
from tests.support.cases.pool import pool
from tests.support.cases.reduce import reduction
from tests.support.cases.resize import resize
from tests.support.exactness import (
    EVERY_SET_NAME,
    assert_runs_like_interpreter,
    compile_for_set,
    instruction_set,
    kernel_names,
)
from tests.support.guard_pages import guarded
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.real_models import EXHAUSTIVE

pytestmark = pytest.mark.parametrize("name", EVERY_SET_NAME if EXHAUSTIVE else ["avx512-vnni", "avx2"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(operators, name, feeds=None):
    """Returns the kinds of the kernels, sorted."""
    content = serialize(operators)
    for at_end in (True, False) if EXHAUSTIVE else (True,):
        model = guarded(lambda: compile_for_set(content, name), at_end=at_end)
        assert_runs_like_interpreter(model.run, content, feeds)
    return sorted(kernel.partition(f" {name}")[0] for kernel in kernel_names(model))


def joined(axis, *tensors):
    """Gives all the tensors the quantization of the first."""
    for tensor in tensors:
        tensor.scale, tensor.zero_point = tensors[0].scale, tensors[0].zero_point
    shape = list(tensors[0].shape)
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    return Op("CONCATENATION", list(tensors), tensors[0].like(shape), {"axis": axis})


def test_short_rows_are_merged(rng, name):
    layers = [
        binary(rng, "SUB", "int8", (1, 7, 9, 3), (3,), constant=True),
        binary(rng, "SUB", "uint8", (2, 1, 1, 8), (2, 37, 2, 8)),
        binary(rng, "MUL", "int8", (2, 1, 70), (2, 19, 70)),
    ]
    assert [kind for kind in check(layers, name) if kind != "canonical"] == ["add", "add", "multiply"]


def test_a_uniform_constant_counts_as_a_number(rng, name):
    layer = binary(rng, "ADD", "int8", (2, 5, 9), (1, 1, 5, 9), constant=True)
    layer.inputs[1].data[:] = 17
    assert check([layer], name) == ["table"]


def test_the_pairs_that_no_float_sum_gives_are_corrected(name):
    numbers = [(0.0887, -5), (0.0655, 7), (0.0682, 8)]
    add = Add(*(Quantization.of(np.float32(scale), point) for scale, point in numbers), None)
    assert isinstance(LinearSum.prove(instruction_set(name), add, "int8"), Corrected)
    left, right, total = (Tensor("int8", (256, 256), *pair) for pair in numbers)
    layer = Op("ADD", [left, right], total, {"pot_scale_int16": False})
    every_pair = np.indices((256, 256)).astype("int8")
    assert check([layer], name, [list(every_pair)]) == ["add"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_bilinear_weights_of_every_length(rng, name, dtype):
    forms = [
        ((2, 5, 3, 21), (10, 6), {"half_pixel": True}),
        ((1, 3, 3, 5), (33, 33), {"align_corners": True}),
        ((1, 2, 2, 3), (64, 32), {}),
        ((1, 1, 1, 2), (4, 2), {}),
    ]
    layers = [resize(rng, "RESIZE_BILINEAR", dtype, shape=x, output_size=size, **mode) for x, size, mode in forms]
    assert check(layers, name) == ["bilinear resize"] * len(forms)


def test_a_resize_adds_a_residual_and_writes_into_a_concatenation(rng, name):
    larger = resize(rng, "RESIZE_BILINEAR", "int8", shape=(1, 3, 4, 24), output_size=(6, 8), half_pixel=True)
    total = binary(rng, "ADD", (larger.output, larger.output.like()))
    whole = joined(3, total.output, total.output.like((1, 6, 8, 5)))
    assert check([larger, total, whole], name) == ["bilinear resize + add", "copy into concatenation"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_the_first_of_the_largest_bytes_is_found(name, dtype):
    shapes = [(37, 2), (5, 7), (19, 21), (2, 1000), (3, 1)]
    layers = [
        Op("ARG_MAX", [Tensor(dtype, shape), constant(1)], Tensor("int32", shape[:1]), {"output_type": "int32"})
        for shape in shapes
    ]
    assert check(layers, name) == ["arg max"] * len(shapes)


@pytest.mark.parametrize("axis", [0, 1, 3] if EXHAUSTIVE else [0, 3])
def test_kernels_write_into_a_concatenation_on_any_axis(rng, name, axis):
    first = conv(rng, "int8", 20, 20, (1, 1), size=(3, 5), batch=2)
    x = first.inputs[0]
    total, gate = binary(rng, "ADD", (first.output, x)), squash(rng, "LOGISTIC", x)
    kinds = check([first, total, gate, joined(axis, gate.output, total.output)], name)
    # A convolution writes pixels or one run. With a batch, any other axis cuts its result in between.
    assert kinds == ["1x1 convolution + add", *["copy into concatenation"] * (axis == 1), "table"]


def test_the_branches_of_a_concatenation_take_turns_in_the_arena(rng, name):
    first = conv(rng, "int8", 4, 128, size=(8, 8), batch=1)
    wide = [first, *(conv(rng, first.inputs[0], 4, 128) for _ in range(3))]
    narrow = [conv(rng, layer.output, 128, 16, (1, 1)) for layer in wide]
    model = compile_for_set(serialize([*wide, *narrow, joined(3, *(layer.output for layer in narrow))]), name)
    assert model.manifest.arena_bytes < 2 * 8 * 8 * 128


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_sums_of_many_bytes_do_not_overflow(rng, name, dtype):
    layers = [
        reduction(rng, "MEAN", dtype, (1, 2), shape=(1, 23, 25, 70)),
        pool(rng, "AVERAGE_POOL_2D", dtype, (20, 17), (9, 9), shape=(1, 23, 25, 40)),
    ]
    shapes, limits = [layer.inputs[0].shape for layer in layers], np.iinfo(dtype)
    ranges = (limits.min, limits.max), (limits.max - 3, limits.max), (limits.min, limits.min + 3)
    feeds = [[rng.integers(*bounds, shape, dtype, endpoint=True) for shape in shapes] for bounds in ranges]
    assert check(layers, name, feeds) == ["average pool", "mean"]


def test_signedness_passes_tables_pools_and_constants(rng, name):
    first = conv(rng, "int8", 4, 16, (1, 1), size=(6, 6), batch=1)
    gate = squash(rng, "TANH", first.output)
    largest = pool(rng, "MAX_POOL_2D", gate.output, (2, 2), (2, 2), activation="RELU")
    shifted = binary(rng, "ADD", (largest.output, largest.output.like((1, 3, 3, 16))), constant=True)
    mean = reduction(rng, "MEAN", shifted.output, (1, 2), keep_dims=True)
    last = conv(rng, mean.output, 16, 8, (1, 1))
    kinds = check([first, gate, largest, shifted, mean, last, squash(rng, "LOGISTIC", last.output)], name)
    assert kinds == ["1x1 convolution + table"] * 2 + ["add", "max pool", "mean"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_prelu(rng, name, dtype):
    layers = [rectifier(rng, "PRELU", dtype, shape=shape) for shape in [(1, 16, 8, 70), (1, 9, 10, 6)]]
    assert check(layers, name) == ["prelu"] * 2


def test_fourier_transforms_of_rows(name):
    layers = []
    for rows, samples, length in (11, 100, 128), (2, 70, 64), (1, 16, 16):
        spectrum = Tensor("complex64", (rows, 1, length // 2 + 1))
        layers.append(Op("RFFT2D", [Tensor("float32", (rows, 1, samples)), constant([1, length])], spectrum))
        layers += [Op(code, [spectrum], Tensor("float32", spectrum.shape)) for code in ("REAL", "IMAG")]
    assert check(layers, name).count("Fourier transform") == 3


@pytest.mark.parametrize("dtype", ["int8", "uint8"] if EXHAUSTIVE else ["int8"])
def test_a_transposed_convolution_multiplies_no_zeros(rng, name, dtype):
    kinds = check([transpose_conv(rng, dtype, 24, 20, output_size=(6, 10))], name)
    assert kinds == ["1x1 convolution", "canonical", *["convolution"] * 3]
