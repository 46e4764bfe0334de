"""Layers without weights give the bytes of LiteRT's default interpreter, in cases where the reference's differ."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from relay_qext.frontend.arithmetic import arithmetic_named
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from tests.support.cases.binary import power_of_two_int16
from tests.support.exactness import CANONICAL, assert_same, kernel_names, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference

IMAGE = (2, 9, 7, 37)
ROW = (1003,)  # whole blocks of 8 and of 16, and a remainder of each
TIED_BOUNDS = {"fused_activation_function": "RELU_N1_TO_1"}  # with a scale of 2/129, they lie 64.5 steps from 0


def tensor(dtype, shape, scale, zero_point=0):
    """The zero point counts from the middle of the type."""
    return Tensor(dtype, shape, scale, zero_point + (128 if dtype == "uint8" else 0))


def computed(values):
    """An operator that gives integers which the file does not hold as such. XNNPACK leaves their readers alone."""
    return Op("ADD", [constant(values), constant([0] * len(values))], Tensor("int32", (len(values),)))


def binary(code, dtype, scales, other_shape=IMAGE, options=None, is_constant=False):
    other = tensor(dtype, other_shape, scales[1], -7)
    if is_constant:
        other.data = np.arange(np.prod(other_shape)).reshape(other_shape) * 3 % 120
    return Op(code, [tensor(dtype, IMAGE, scales[0], 5), other], tensor(dtype, IMAGE, scales[2], 2), options)


def unary(code, dtype, scale, output_scale, options=None, out_dtype=None, zero_points=(5, -3), shape=ROW):
    output = tensor(out_dtype or dtype, shape, output_scale, zero_points[1])
    return Op(code, [tensor(dtype, shape, scale, zero_points[0])], output, options)


def undelegated_sum(dtype, other_shape=(99, 1003)):
    """The delegate refuses a scale that is declared along another axis than the first, even if it is the only one."""
    data, options = Tensor(dtype, (99, 1003), 0.031, axis=1), {"pot_scale_int16": False}
    return Op("ADD", [data, Tensor(dtype, other_shape, 0.0173)], Tensor(dtype, data.shape, 0.041), options)


def square(dtype, after_table=False):
    x = tensor(dtype, ROW, 0.1, 3)
    product = Op("MUL", [x, x], tensor(dtype, ROW, 0.06, -101))
    return [Op("QUANTIZE", [tensor(dtype, ROW, 0.025)], x), product] if after_table else product


def reduction(code, dtype, output_scale, stores_axes=True):
    zero_points = (0, 0) if dtype == "int16" else (5, -3)
    data = tensor(dtype, (3, 2, 3, 203), 0.125, zero_points[0])
    output, axes = tensor(dtype, (3, 1, 1, 203), output_scale, zero_points[1]), computed([1, 2])
    layer = Op(code, [data, constant([1, 2]) if stores_axes else axes.output], output, {"keep_dims": True})
    return layer if stores_axes else [axes, layer]


def resize(dtype, size, stores_size=True, **options):
    image, computed_size = tensor(dtype, IMAGE, 0.1), computed(size)
    operands = [image, constant(size) if stores_size else computed_size.output]
    layer = Op("RESIZE_BILINEAR", operands, image.like((2, *size, IMAGE[3])), options)
    return layer if stores_size else [computed_size, layer]


def max_pool(dtype):
    image = tensor(dtype, IMAGE, 2 / 129, 2)
    window = {"padding": "SAME", "stride_h": 1, "stride_w": 1, "filter_height": 2, "filter_width": 2}
    return Op("MAX_POOL_2D", [image], image.like(), window | TIED_BOUNDS)


def softmax(dtype, shape=(203, 33)):
    output = Tensor("int16", shape, 2**-16, -32768)
    return Op("SOFTMAX", [tensor(dtype, shape, 0.03)], output, {"beta": 0.9})


def quantize(dtype):
    """Its inputs come from a DEQUANTIZE, which puts every second one near a tie."""
    reals = Tensor("float32", ROW)
    return [Op("DEQUANTIZE", [tensor(dtype, ROW, 0.05)], reals), Op("QUANTIZE", [reals], tensor(dtype, ROW, 0.1))]


def in_a_loop(dtype):
    """The body of a WHILE is delegated like any other subgraph."""
    count, data = Tensor("int32", ()), tensor(dtype, ROW, 0.125, 5)
    loop = Op("WHILE", [constant(0), data], [count, data.like()], {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    tested, step, value = count.like(), count.like(), data.like()
    condition = Graph([Op("LESS", [tested, constant(2)], Tensor("bool", ()))], [tested, data.like()])
    body = [Op("ADD", [step, constant(1)], count.like()), Op("LEAKY_RELU", [value], data.like(), {"alpha": 0.3})]
    return Graph([loop], outputs=loop.outputs[1:]), condition, Graph(body, [step, value])


def residual():
    """An inner sum, whose type the compiler may change, with bounds that would not follow the zero point."""
    rng, shape = np.random.default_rng(0), (1, 6, 6, 16)

    def convolve(data, scale, zero_point):
        weight = Tensor("int8", (16, 1, 1, 16), 0.004, data=rng.integers(-127, 128, (16, 1, 1, 16)))
        bias = Tensor("int32", (16,), data.scale * 0.004, data=np.zeros(16))
        window = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
        return Op("CONV_2D", [data, weight, bias], Tensor("int8", shape, scale, zero_point), window)

    first = convolve(Tensor("int8", shape, 0.01), 1 / 64, 3)
    second = convolve(first.output, 1 / 64, -2)
    total = Op("ADD", [first.output, second.output], Tensor("int8", shape, 2 / 121, 0), TIED_BOUNDS)
    return [first, second, total, convolve(total.output, 0.01, 0)]


OF_BYTES = {
    "add": lambda dtype: binary("ADD", dtype, (1 / 32, 1 / 16, 1 / 8)),
    "add_broadcast": lambda dtype: binary("ADD", dtype, (0.03, 0.05, 0.1), (37,), is_constant=True),
    "add_tied_bounds": lambda dtype: binary("ADD", dtype, (0.0131, 0.0173, 2 / 129), options=TIED_BOUNDS),
    "add_small_ratios": lambda dtype: binary("ADD", dtype, (2**-9, 2**-10, 1 / 8)),
    "add_not_delegated": undelegated_sum,
    "add_row_not_delegated": lambda dtype: undelegated_sum(dtype, (1003,)),
    "add_column_not_delegated": lambda dtype: undelegated_sum(dtype, (99, 1)),
    "subtract": lambda dtype: binary("SUB", dtype, (1 / 32, 1 / 16, 1 / 8), (2, 1, 1, 37)),
    "multiply": lambda dtype: binary("MUL", dtype, (0.031, 0.047, 0.09)),
    "multiply_broadcast": lambda dtype: binary("MUL", dtype, (1 / 32, 1 / 16, 1 / 8), (2, 1, 1, 37), TIED_BOUNDS),
    "square": square,
    "square_after_table": lambda dtype: square(dtype, after_table=True),
    "requantize": lambda dtype: unary("QUANTIZE", dtype, 0.031, 0.047),
    "requantize_far": lambda dtype: unary("QUANTIZE", dtype, 2**-9, 0.75, zero_points=(127, 0)),
    "quantize": quantize,
    "leaky_relu": lambda dtype: unary("LEAKY_RELU", dtype, 0.031, 0.027, {"alpha": 0.3}),
    "leaky_relu_negative": lambda dtype: unary("LEAKY_RELU", dtype, 0.031, 0.027, {"alpha": -0.5}),
    "softmax": softmax,
    "log_softmax": lambda dtype: unary("LOG_SOFTMAX", dtype, 5 / 32, 1 / 16, zero_points=(0, 127), shape=(999, 2)),
    "mean": lambda dtype: reduction("MEAN", dtype, 0.125),
    "mean_not_delegated": lambda dtype: reduction("MEAN", dtype, 1 / 12, stores_axes=False),
    "sum": lambda dtype: reduction("SUM", dtype, 0.5),
    "sum_not_delegated": lambda dtype: reduction("SUM", dtype, 0.5, stores_axes=False),
    "max_pool_tied_bounds": max_pool,
    "resize": lambda dtype: resize(dtype, [20, 11]),
    "resize_corners": lambda dtype: resize(dtype, [13, 30], align_corners=True),
    "resize_centres": lambda dtype: resize(dtype, [5, 23], half_pixel_centers=True),
}
CASES = {f"{name}_{dtype}": make(dtype) for name, make in OF_BYTES.items() for dtype in ("int8", "uint8")} | {
    "to_uint8": unary("QUANTIZE", "int8", 0.025, 0.1, out_dtype="uint8"),
    "to_int8": unary("QUANTIZE", "uint8", 0.025, 0.1, out_dtype="int8"),
    "elu_int8": unary("ELU", "int8", 1 / 32, 1 / 16),
    "quantize_int16": quantize("int16"),
    "add_int16": undelegated_sum("int16"),
    "sum_int16": reduction("SUM", "int16", 0.5),
    "sigmoid_int16": unary("LOGISTIC", "int16", 2**-12, 2**-15, zero_points=(0, 0)),
    "tanh_int16": unary("TANH", "int16", 2**-12, 2**-15, zero_points=(0, 0)),
    "tanh_wide_int16": unary("TANH", "int16", 2**-11, 2**-15, zero_points=(0, 0)),
    "resize_not_delegated_uint8": resize("uint8", [30, 42], stores_size=False),
    "residual": residual(),
}
# Beyond the delegate's range of scales, the optimized kernels round these as the reference does.
NOT_DELEGATED = {
    "add": binary("ADD", "int8", (1 / 32, 2**-14, 1 / 8)),
    "leaky_relu": unary("LEAKY_RELU", "int8", 0.031, 0.027, {"alpha": 0.001}),
}
# Each with a tuned kernel that it must get, if any.
COMPILED = {
    "add_int8": "add",
    "add_small_ratios_uint8": "add",
    "multiply_uint8": "multiply",
    "mean_int8": "mean",
    "resize_centres_uint8": "bilinear resize",
    "softmax_int8": "ordered row sum",
    "residual": "+ add",
    "quantize_int16": "",
    "add_int16": "",
}


def file_of(model):
    return serialize(*model) if isinstance(model, tuple) else serialize(model)


def evaluated(content, feed, arithmetic):
    graph = convert_file(read_model(content), arithmetic=arithmetic_named(arithmetic))
    return [np.asarray(result) for result in graph.apply(feed)]


def feed_and_expected(content):
    (feed,) = seeded_feeds(content, 1)
    return feed, run_reference(content, [feed], OpResolverType.AUTO)[0]


@pytest.mark.parametrize("name", CASES)
def test_equals_the_default_interpreter_and_not_the_reference(name):
    content = file_of(CASES[name])
    feed, expected = feed_and_expected(content)
    assert_same(evaluated(content, feed, "xnnpack"), expected)
    assert not np.array_equal(evaluated(content, feed, "reference")[0], expected[0])


@pytest.mark.parametrize("name", NOT_DELEGATED)
def test_scales_that_the_delegate_refuses(name):
    content = file_of(NOT_DELEGATED[name])
    feed, expected = feed_and_expected(content)
    assert_same(evaluated(content, feed, "xnnpack"), expected)


@pytest.mark.parametrize("code", ["ADD", "SUB"])
def test_int16_sum_with_power_of_two_scales_only_shifts(code):
    content = serialize(power_of_two_int16(np.random.default_rng(0), code))
    feed, expected = feed_and_expected(content)
    assert_same(evaluated(content, feed, "xnnpack"), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("scale", [0.0007, 0.0371, 0.4, 300.0])
def test_every_finite_float16_is_quantized_as_by_the_default_interpreter(dtype, scale):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = np.append(values[np.isfinite(values)], np.float16([0.5, 1.5, 2.5]) * np.float16(scale))
    content = serialize(Op("QUANTIZE", [Tensor("float16", values.shape)], tensor(dtype, values.shape, scale)))
    expected = run_reference(content, [[values]], OpResolverType.AUTO)[0]
    assert_same(qext.compile(content, arithmetic="xnnpack").run(values), expected)


def test_in_a_loop():
    content = file_of(in_a_loop("int8"))
    feed, expected = feed_and_expected(content)
    assert_same(qext.compile(content, arithmetic="xnnpack").run(*feed), expected)
    assert not np.array_equal(run_reference(content, [feed])[0][0], expected[0])


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name):
    content = file_of(CASES[name])
    feed, expected = feed_and_expected(content)
    tuned = qext.compile(content, arithmetic="xnnpack")
    assert any(COMPILED[name] in kernel for kernel in kernel_names(tuned))
    assert_same(tuned.run(*feed), expected)
    assert_same(qext.compile(content, CANONICAL, arithmetic="xnnpack").run(*feed), expected)
