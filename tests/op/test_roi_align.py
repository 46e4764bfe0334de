"""The stock roi_align's layout hook, and the quantized roi_align, against scalar models."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import tvm
from numpy.testing import assert_allclose, assert_array_equal

import relay_qext as qext
from tests.support.hosts import IS_RELAY, constant, ir, module_of, only_relax, operator_names, stock_build

TRANSPOSE = "layout_transform" if IS_RELAY else "permute_dims"
STOCK = "" if IS_RELAY else "relax."
POOLED, SPATIAL_SCALE = (2, 3), 0.5
BOXES = np.array(
    [
        [0, 1.3, 2.1, 11.7, 9.2],
        [1, -5.1, -3.3, 6.2, 7.9],  # crosses the top left
        [1, 9.4, 6.3, 25.1, 19.7],  # crosses the bottom right
        [0, 8.2, 6.1, 3.0, 6.2],  # reversed, and thinner than a pixel
        [0, 40.0, 40.0, 50.0, 50.0],  # outside
        [1, 0.0, 0.0, 18.0, 14.0],  # the whole image
    ],
    np.float32,
)
CASES = pytest.mark.parametrize(
    ("old", "new", "mode", "ratio"),
    [("NCHW", "NHWC", "avg", -1), ("NCHW", "NHWC", "max", 2), ("NHWC", "NCHW", "avg", 3), ("NHWC", "NCHW", "max", -1)],
)


def image(dtype):
    """NHWC."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max + 1, (2, 7, 9, 3)).astype(dtype)


def in_layout(array, layout):
    return array.transpose(["NHWC".index(axis) for axis in layout])


def nearest(value, bits=0):
    """To a multiple of 2^-bits, with ties away from zero."""
    return Fraction(math.floor(abs(value) * 2**bits + Fraction(1, 2)) * (1 if value >= 0 else -1), 2**bits)


def pooled_bins(values, boxes, ratio, mode, snap):
    """Exact means or maxima, as NHWC fractions. `snap` rounds corners and the samples' offsets from them."""
    values, result = values.astype(object), np.empty((len(boxes), *POOLED, values.shape[3]), object)

    def positions(start, end, axis, index):
        start, end = (snap(Fraction(float(corner)) * Fraction(SPATIAL_SCALE)) for corner in (start, end))
        step = Fraction(max(end - start, 1), POOLED[axis])
        count = ratio if ratio > 0 else min(math.ceil(step), math.ceil(2 * values.shape[1 + axis] / POOLED[axis]))
        return [start + snap(step * (index + Fraction(2 * sample + 1, 2 * count))) for sample in range(count)]

    def neighbours(position, size):
        if not -1 <= position <= size:
            return [(0, 0)]
        position = min(max(position, 0), size - 1)
        return [(math.floor(position), 1 - position % 1), (math.ceil(position), position % 1)]

    def sample(plane, y, x):
        pairs = product(neighbours(y, plane.shape[0]), neighbours(x, plane.shape[1]))
        return sum(plane[row, column] * Fraction(down * across) for (row, down), (column, across) in pairs)

    for box, row, column in np.ndindex(result.shape[:3]):
        batch, left, top, right, bottom = boxes[box]
        points = product(positions(top, bottom, 0, row), positions(left, right, 1, column))
        samples = np.array([sample(values[int(batch)], y, x) for y, x in points])
        result[box, row, column] = samples.max(0) if mode == "max" else samples.sum(0) / len(samples)
    return result


def real_model(values, ratio, mode):
    return pooled_bins(values, BOXES, ratio, mode, lambda position: position).astype(np.float64)


def quantized_model(data, boxes, ratio, mode, input_scale, input_zero_point, output_scale, output_zero_point):
    bins = pooled_bins(data.astype(np.int64) - input_zero_point, boxes, ratio, mode, lambda x: nearest(x, 12))
    mantissa, exponent = math.frexp(float(np.float32(input_scale)) / float(np.float32(output_scale)))
    multiplier = nearest(Fraction(mantissa), 31) * Fraction(2) ** exponent
    steps = np.vectorize(lambda value: int(nearest(nearest(value, 14) * multiplier)))(bins)
    return np.clip(steps + output_zero_point, np.iinfo(data.dtype).min, np.iinfo(data.dtype).max).astype(data.dtype)


def stock_detector(layout, mode, ratio):
    """A convolution that changes nothing, then roi_align."""

    def network(x, boxes):
        features = ir.op.nn.conv2d(x, constant(np.eye(3, dtype="float32")[..., None, None]), data_layout=layout)
        return ir.op.vision.roi_align(features, boxes, POOLED, SPATIAL_SCALE, ratio, layout=layout, mode=mode)

    x = in_layout(image("int8"), layout).astype("float32")
    return module_of(network, x, BOXES), x


def converted(module, desired):
    result = ir.transform.ConvertLayout(desired)(module)
    return ir.transform.InferType()(result) if IS_RELAY else result


@CASES
def test_the_stock_operator_takes_a_layout(old, new, mode, ratio):
    module, x = stock_detector(old, mode, ratio)
    desired = {STOCK + "nn.conv2d": [new, "OIHW"]}
    moved = converted(module, desired | {STOCK + "vision.roi_align": [new, "default"]})
    assert operator_names(moved) == [TRANSPOSE, "nn.conv2d", "vision.roi_align", TRANSPOSE]
    tvm.ir.assert_structural_equal(converted(module, desired | {STOCK + "vision.roi_align": [new]}), moved)
    expected = in_layout(real_model(image("int8"), ratio, mode), old)
    assert_allclose(qext.compile(moved).run(x, BOXES)[0], expected, atol=1e-3)


def test_the_stock_operator_keeps_its_layout_unless_named():
    moved = converted(stock_detector("NCHW", "avg", 2)[0], {STOCK + "nn.conv2d": ["NHWC", "OIHW"]})
    assert operator_names(moved) == [TRANSPOSE, "nn.conv2d", TRANSPOSE, "vision.roi_align"]


@only_relax
def test_the_hook_keeps_aligned():
    def network(x, boxes):
        return ir.op.vision.roi_align(x, boxes, POOLED, SPATIAL_SCALE, aligned=True)

    module = module_of(network, image("int8").astype("float32"), BOXES)
    assert "aligned=True" in str(converted(module, {"relax.vision.roi_align": ["NHWC"]}))


@pytest.mark.parametrize("layouts", [["NCHW4c"], ["default"], ["NHWC", "NC"]])
def test_the_hook_refuses_other_layouts(layouts):
    with pytest.raises(qext.OperatorError, match="roi_align: the layouts must be NCHW or NHWC"):
        qext.transform.ConvertLayout({"vision.roi_align": layouts})(stock_detector("NCHW", "avg", 2)[0])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_stock_resize_compiles_in_either_layout(layout):
    def network(x):
        return ir.op.image.resize2d(x, (4, 5), layout=layout, method="linear", **corners)

    corners = {"coordinate_transformation_mode": "align_corners"}
    values = image("int8").astype("float32")
    x = in_layout(values, layout)
    assert_allclose(qext.compile(module_of(network, x)).run(x)[0], in_layout(values[:, ::2, ::2], layout), atol=1e-3)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -7), ("uint8", 131), ("int16", 0)])
@pytest.mark.parametrize(("mode", "ratio"), list(product(["avg", "max"], [-1, 1, 3])))
def test_the_definition_equals_the_model(dtype, zero_point, mode, ratio):
    boxes = np.concatenate([BOXES, np.float32([[0, -30, -20, 50, 45]])])  # the last has its sample count capped
    scales = 0.3, zero_point, 0.21, zero_point + 2
    result = qext.op.roi_align(image(dtype), boxes, *scales, POOLED, SPATIAL_SCALE, ratio, "NHWC", mode)
    assert_array_equal(result, quantized_model(image(dtype), boxes, ratio, mode, *scales), strict=True)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", -1), ("max", 2)])
def test_the_result_is_the_real_one_rounded(mode, ratio):
    result = qext.op.roi_align(image("int8"), BOXES, 1.0, 0, 1.0, 0, POOLED, SPATIAL_SCALE, ratio, "NHWC", mode)
    assert np.abs(result - real_model(image("int8"), ratio, mode)).max() < 0.6


@CASES
def test_the_quantized_operator_takes_a_layout(old, new, mode, ratio):
    def network(x, boxes):
        identity = np.eye(3, dtype="int8")[..., None, None]
        features = qext.op.conv2d(x, identity, 0, 0, 0.3, 1.0, data_layout=old, output_scale=0.3)
        return qext.op.roi_align(features, boxes, *scales, POOLED, SPATIAL_SCALE, ratio, old, mode)

    scales, x = (0.3, -7, 0.21, 4), in_layout(image("int8"), old)
    moved = converted(module_of(network, x, BOXES), {"qext.conv2d": [new], "qext.roi_align": [new, "default"]})
    assert operator_names(moved) == [TRANSPOSE, "qext.conv2d", "qext.roi_align", TRANSPOSE]
    expected = in_layout(quantized_model(image("int8"), BOXES, ratio, mode, *scales), old)
    assert_array_equal(qext.compile(moved).run(x, BOXES)[0], expected, strict=True)


@pytest.mark.parametrize("build", [lambda module: qext.compile(module).run, stock_build], ids=["ours", "stock"])
def test_wild_boxes_are_clamped(build):
    wild = np.float32([[7, 1, 2, 9, 8], [-3, 1, 2, 9, 8], [np.nan, np.nan, 2, np.inf, 8], [1, 2, -np.inf, 9, 3e38]])
    far = 2.0**21
    tame = np.float32([[1, 1, 2, 9, 8], [0, 1, 2, 9, 8], [0, -far, 2, far, 8], [1, 2, -far, 9, far]])
    scales, x = (0.3, 0, 0.21, 0), image("int16")
    module = module_of(lambda x, y: qext.op.roi_align(x, y, *scales, POOLED, SPATIAL_SCALE, -1, "NHWC"), x, wild)
    run = build(module)
    assert_array_equal(run(x, wild)[0], quantized_model(x, tame, -1, "avg", *scales))
    assert_array_equal(run(x, BOXES[:4])[0], quantized_model(x, BOXES[:4], -1, "avg", *scales))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rois": BOXES[:, :4]}, r"shape \[boxes, 5\]"),
        ({"rois": BOXES.astype("int32")}, "rois must be float32"),
        ({"data": image("int32")}, "data must be int8"),
        ({"mode": "sum"}, "mode must be one of"),
        ({"spatial_scale": float("nan")}, "spatial_scale"),
        ({"pooled_size": (0, 2)}, "pooled_size"),
        ({"sample_ratio": 4096}, "at most"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"data": image("int8"), "rois": BOXES, "pooled_size": 2, "spatial_scale": 1.0} | change
    with pytest.raises(qext.OperatorError, match=f"qext.roi_align: .*{message}"):
        qext.op.roi_align(input_scale=1.0, input_zero_point=0, output_scale=1.0, output_zero_point=0, **arguments)
