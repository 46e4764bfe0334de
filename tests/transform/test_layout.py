"""The host's own ConvertLayout carries `qext.*` operators along, and the bytes stay the same."""

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext import op
from relay_qext.driver.compiler import CompileOptions, compile_with
from tests.support.hosts import IS_RELAY, constant, ir, module_of, operator_names, stock_build

TRANSPOSE = "layout_transform" if IS_RELAY else "permute_dims"
STOCK = "" if IS_RELAY else "relax."
DIRECTIONS = pytest.mark.parametrize(("old", "new"), [("NCHW", "NHWC"), ("NHWC", "NCHW")])
SIZES = {
    "N": 2,
    "C": 4,
    "H": 4,
    "W": 4,
}  # equal, so that a wrong axis changes bytes and cannot hide behind a type error
SCALES, ZERO_POINTS = [0.3, 0.5, 0.7, 1.1], [-3, 0, 2, 5]


def noise(*shape, dtype="int8"):
    return np.random.default_rng(shape).integers(-100, 100, shape).astype(dtype)


def image(layout, dtype="int8"):
    return noise(*(SIZES[axis] for axis in layout), dtype=dtype)


def convolve(x, layout, **keywords):
    keywords = keywords or {"bias": noise(4, dtype="int32"), "output_scale": 100.0}
    return op.conv2d(x, noise(4, 4, 3, 3), 1, 0, 0.5, SCALES, padding=1, data_layout=layout, **keywords)


def converted(module, desired):
    result = ir.transform.ConvertLayout(desired)(module)
    return ir.transform.InferType()(result) if IS_RELAY else result


def run(module, *inputs):
    return qext.compile(module).run(*inputs)[0]


def pool(function):
    return lambda x, layout: function(x, 0.5, 1, 0.5, 1, (2, 3), layout=layout)


def along_channels(values, layout):
    """Shaped for broadcasting, with no leading axes."""
    return values.reshape([-1] + [1] * (3 - layout.index("C")))


def per_channel(function):
    def apply(x, layout):
        other = along_channels(noise(4), layout)
        return function(x, other, SCALES, 1, SCALES[::-1], ZERO_POINTS, 20.0, 0, layout.index("C") - 4, 0)

    return apply


def mean(axes, keepdims=False):
    return lambda x, layout: op.mean(x, 0.5, 1, 0.4, 0, [layout.index(axis) for axis in axes], keepdims)


# Each takes the result of a convolution, in its layout. Arrays give the expected bytes, without any host.
FOLLOWERS = {
    "requantize": lambda x, layout: op.requantize(x, SCALES, ZERO_POINTS, 0.9, 1, layout.index("C")),
    "dequantize": lambda x, layout: op.dequantize(x, SCALES, ZERO_POINTS, layout.index("C")),
    "quantize": lambda x, layout: op.quantize(op.dequantize(x, 0.5, 0), SCALES, ZERO_POINTS, layout.index("H")),
    "add": per_channel(op.add),
    "subtract": per_channel(op.subtract),
    "mul": per_channel(op.mul),
    "scalar operand": lambda x, layout: op.add(np.int8(7), x, 0.5, 0, 0.4, 1, 0.6, 0),
    "matrix operand": lambda x, layout: op.add(noise(4, 4), x, 0.5, 0, 0.4, 1, 0.6, 0),
    "concatenate": lambda x, layout: op.concatenate([x, x], [0.5, 0.7], [0, 1], 0.5, 0, -1),
    "softmax": lambda x, layout: op.softmax(x, 0.05, 0, 1 / 256, -128, layout.index("C")),
    "avg_pool2d": pool(op.avg_pool2d),
    "max_pool2d": pool(op.max_pool2d),
    "mean, kept": mean("HW", keepdims=True),
    "mean, dropped": mean("W"),
    "mean of all": mean("NCHW"),
    "conv2d": convolve,
}


@DIRECTIONS
@pytest.mark.parametrize("name", FOLLOWERS)
def test_an_operator_follows_its_producer(name, old, new):
    def network(x):
        return FOLLOWERS[name](convolve(x, old), old)

    module = converted(module_of(network, image(old)), {"qext.conv2d": [new, "default"]})
    inner = operator_names(ir.transform.FoldConstant()(module))[1:]
    assert inner[0] == "qext.conv2d"
    assert TRANSPOSE not in inner[:-1]
    assert_array_equal(run(module, image(old)), network(image(old)), strict=True)


@DIRECTIONS
def test_a_network_keeps_transposes_at_its_edges(old, new):
    def network(x):
        channel = old.index("C")
        quantized = op.quantize(x, SCALES, 1, channel)
        sums = convolve(quantized, old, out_dtype="int32")
        total = op.add(op.requantize(sums, SCALES, 0, 200.0, 0, channel), quantized, 0.5, 0, 0.4, 1, 0.6, 0)
        return op.concatenate([total, quantized], [0.6, 0.4], [0, 1], 0.6, 0, channel)

    x = image(old, "float32")
    module = converted(module_of(network, x), {"qext.quantize": [new], "qext.conv2d": [new, "default"]})
    names = [f"qext.{name}" for name in ("quantize", "conv2d", "requantize", "add", "concatenate")]
    assert operator_names(module) == [TRANSPOSE, *names, TRANSPOSE]
    assert_array_equal(run(module, x), network(x), strict=True)
    assert_array_equal(stock_build(module)(x)[0], network(x), strict=True)


@DIRECTIONS
def test_a_layout_passes_between_stock_operators_and_ours(old, new):
    def network(x):
        features = ir.op.nn.conv2d(x, constant(noise(4, 4, 1, 1, dtype="float32")), data_layout=old)
        reals = op.dequantize(op.quantize(features, 200 * np.array(SCALES), 0, old.index("C")), 0.5, 0)
        return ir.op.add(ir.op.nn.relu(reals), features)

    x = image(old, "float32")
    module = module_of(network, x)
    moved = converted(module, {STOCK + "nn.conv2d": [new, "OIHW"]})
    assert operator_names(moved)[1:-1] == operator_names(module)
    assert_array_equal(run(moved, x), run(module, x))


@DIRECTIONS
@pytest.mark.parametrize("shape", [(4,), (4, 1, 4), (2, 4, 4, 4)])
def test_a_variable_operand_is_transposed_to_match(shape, old, new):
    def network(x, y):
        return op.mul(op.requantize(y, 0.5, 0, 0.6, 1), convolve(x, old), SCALES, 0, 0.5, 1, 30.0, 0)

    inputs = image(old), noise(*shape)
    module = converted(module_of(network, *inputs), {"qext.conv2d": [new]})
    assert operator_names(module)[-2:] == ["qext.mul", TRANSPOSE]
    assert_array_equal(run(module, *inputs), network(*inputs))


def test_a_moved_operand_of_lower_rank_still_broadcasts():
    def network(x):
        features = convolve(x, "NCHW")
        return op.add(features, op.mean(features, 0.5, 0, 0.5, 0, 0), 0.5, 0, 0.5, 0, 0.7, 0)

    x = image("NCHW")
    assert_array_equal(run(converted(module_of(network, x), {"qext.conv2d": ["NHWC"]}), x), network(x))


@pytest.mark.parametrize(("new", "position"), [("NHWC", -2), ("NHCW", -1)])
def test_dense_follows_only_while_the_depth_stays_last(new, position):
    def network(x):
        return op.dense(convolve(x, "NCHW"), noise(3, 4), 0, 0, 0.5, 0.5)

    x = image("NCHW")
    module = converted(module_of(network, x), {"qext.conv2d": [new]})
    assert operator_names(module)[position] == TRANSPOSE
    assert_array_equal(run(module, x), network(x))


@pytest.mark.parametrize("weight", [noise(8, 1, 3, 3), noise(4, 2, 3, 3)], ids=["filters", "multiplier"])
def test_a_depthwise_kernel_takes_the_layout_asked_for(weight):
    def network(x):
        return op.conv2d(x, weight, 1, 0, 0.5, SCALES * 2, groups=4, output_scale=50.0)

    x = image("NCHW")
    module = converted(module_of(network, x), {"qext.conv2d": ["NHWC", "HWOI"]})
    assert "HWOI" in str(module)
    assert_array_equal(run(module, x), network(x))


def test_a_request_outranks_the_producer():
    def network(x):
        return FOLLOWERS["max_pool2d"](convolve(x, "NCHW"), "NCHW")

    module = converted(module_of(network, image("NCHW")), {"qext.conv2d": ["NHWC"], "qext.max_pool2d": ["NCHW"]})
    assert operator_names(module) == [TRANSPOSE, "qext.conv2d", TRANSPOSE, "qext.max_pool2d"]


def test_the_present_layout_changes_nothing():
    module = module_of(lambda x: FOLLOWERS["add"](convolve(x, "NHWC"), "NHWC"), image("NHWC"))
    tvm.ir.assert_structural_equal(converted(module, {"qext.conv2d": ["NHWC", "default"]}), module)


def test_a_blocked_layout_is_undone_before_our_operators():
    def network(x):
        features = ir.op.nn.conv2d(x, constant(noise(4, 4, 1, 1, dtype="float32")), **sizes)
        return op.quantize(features, 200 * np.array(SCALES), 0, 1)

    sizes = {"channels": 4, "kernel_size": (1, 1)} if IS_RELAY else {}
    module = module_of(network, image("NCHW", "float32"))
    blocked = converted(module, {STOCK + "nn.conv2d": ["NCHW4c", "OIHW4i4o" if IS_RELAY else "OIHW4o"]})
    assert operator_names(blocked)[-2:] == ["layout_transform", "qext.quantize"]


@pytest.mark.parametrize("layouts", [["NCHW4c"], ["NHWC", "OIHW4o"], ["NHW"]])
def test_a_layout_that_is_no_permutation_is_refused(layouts):
    module = module_of(lambda x: convolve(x, "NCHW"), image("NCHW"))
    with pytest.raises(qext.OperatorError, match=f"qext.conv2d: .* permutation .* '{layouts[-1]}'"):
        compile_with(module, CompileOptions(desired_layouts={"qext.conv2d": layouts}))


@pytest.mark.parametrize("layouts", [["NHW"], ["NHWX"], ["NNHW"], ["NHWC", "XYZ"], ["NCHW4c"], ["nhwc"], [], "NHWC"])
def test_a_bad_layout_for_a_stock_operator_is_refused(layouts):
    weights = constant(noise(4, 4, 1, 1, dtype="float32"))
    module = module_of(lambda x: ir.op.nn.conv2d(x, weights), image("NCHW", "float32"))
    with pytest.raises(qext.OperatorError, match=r"nn\.conv2d") as caught:
        qext.transform.ConvertLayout({"nn.conv2d": layouts})(module)
    assert repr(layouts) in str(caught.value) and "\n" not in str(caught.value)


@DIRECTIONS
def test_our_pass_takes_the_same_keys_on_both_hosts(old, new):
    def network(x):
        features = ir.op.nn.conv2d(x, constant(noise(4, 4, 1, 1, dtype="float32")), data_layout=old)
        return op.quantize(features, 100.0, 0)

    x = image(old, "float32")
    module = module_of(network, x)
    moved = qext.transform.ConvertLayout({"nn.conv2d": [new]})(module)
    assert operator_names(moved)[-3:] == ["nn.conv2d", "qext.quantize", TRANSPOSE]
    assert_array_equal(run(moved, x), run(module, x))
