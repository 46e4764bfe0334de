"""What the case tables cannot say of layers with weights: sparse files, and arguments that TFLite lacks."""

import numpy as np
import pytest

import relay_qext as qext
from tests.support.cases.conv import conv, depthwise_conv, transpose_conv
from tests.support.cases.dense import dense
from tests.support.exactness import assert_runs_like_interpreter, assert_three_ways
from tests.support.hosts import constant, module_of, stock_build
from tests.support.model_builder import Op, build_model, pack, serialize
from tests.support.sparse_models import sparse_model


@pytest.mark.parametrize(("dtype", "densified"), [("float32", True), ("float32", False), ("int8", False)])
def test_sparse_weights(dtype, densified):
    rng = np.random.default_rng(0)
    layer = dense(rng, dtype, shape=(200, 64), units=24)
    weights = layer.inputs[1]
    blocks = weights.data.reshape(24, 4, 16) * (rng.random((24, 4, 1)) < 0.6)
    sparsity = sparse_model(blocks.reshape(24, 64), (0, 1, 2), {1: 16}, {1}).subgraphs[0].tensors[0].sparsity
    weights.data, weights.name = blocks[blocks.any(-1)], "sparse"
    if densified:
        layer.inputs[1] = weights.like()
    model = build_model([Op("DENSIFY", [weights], layer.inputs[1]), layer] if densified else layer)
    next(tensor for tensor in model.subgraphs[0].tensors if tensor.name == "sparse").sparsity = sparsity
    assert_three_ways(pack(model))


@pytest.mark.parametrize(("groups", "dilation", "padding"), [(1, 1, (0, 1, 2, 0)), (2, 2, (5, 0, 1, 3))])
def test_conv2d_transpose_scatters_each_input(groups, dilation, padding):
    rng = np.random.default_rng(0)
    data, weight = (rng.integers(-128, 128, shape, np.int8) for shape in ((2, 4, 5, 6), (4, 3, 2, 3)))
    zero_points = rng.integers(-9, 9, 3 * groups)
    full = np.zeros((2, 3 * groups, 4 * 2 + dilation + 2, 5 * 3 + 2 * dilation + 1), np.int32)
    for channel, row, column in np.ndindex(4, 2, 3):
        filters = slice(channel * groups // 4 * 3, channel * groups // 4 * 3 + 3)
        taps = weight[channel, :, row, column] - zero_points[filters]
        reached = full[:, filters, row * dilation :: 2, column * dilation :: 3][..., :5, :6]
        reached += (data[:, channel, None].astype(np.int32) - 7) * taps[:, None, None]
    top, left, bottom, right = padding

    def body(x):
        geometry = (2, 3), padding, dilation, groups
        return qext.op.conv2d_transpose(x, constant(weight), 7, zero_points, 1.0, 1.0, *geometry, output_padding=(1, 0))

    module = module_of(body, data)
    for run in qext.compile(module).run, stock_build(module):
        expected = full[:, :, top : full.shape[2] - bottom, left : full.shape[3] - right]
        np.testing.assert_array_equal(run(data)[0], expected, strict=True)


def test_a_transposed_convolution_follows_the_batch_of_its_input():
    layer = transpose_conv(np.random.default_rng(0), "int8", 3, 4, batch=1)
    layer.inputs[2].name = "image"
    images = np.random.default_rng(1).integers(-128, 128, (3, *layer.inputs[2].shape[1:]), np.int8)
    single, batched = (qext.compile(serialize(layer), shape_dict={"image": x.shape}) for x in (images[:1], images))
    np.testing.assert_array_equal(batched.run(images)[0], [single.run(x[None])[0][0] for x in images])


def test_a_stock_build_quantizes_as_the_model_runs():
    content = serialize(transpose_conv(np.random.default_rng(0), "float32", 3, 4, weight_dtype="int8"))
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0]), content)


def _dense_into_uint8(rng):
    layer = dense(rng, "int8")
    layer.output.dtype, layer.output.zero_point = "uint8", 128
    return layer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rng: conv(rng, "uint8", 4, 4, weight_dtype="int8"), "int8 weights for uint8 input"),
        (lambda rng: conv(rng, "int16", 4, 4, weight_dtype="int16"), "int16 weights for int16 input"),
        (lambda rng: depthwise_conv(rng, "uint8", 4, 4, weight_dtype="int4"), "int4 weights for uint8 input"),
        (lambda rng: dense(rng, "int8", weight_dtype="uint8"), "uint8 weights for int8 input"),
        (lambda rng: dense(rng, "int8", bias="int64"), "int64 bias for int8 input"),
        (_dense_into_uint8, "uint8 output from int8 input"),
    ],
)
def test_types_that_the_interpreter_misreads_are_refused(make, message):
    with pytest.raises(qext.UnsupportedError, match=message):
        qext.compile(serialize(make(np.random.default_rng(0))))
