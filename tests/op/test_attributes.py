"""Our calls as TVM's own tools see them: named attributes, patterns, stock passes, and printed text."""

import inspect

import numpy as np
import pytest
import tvm

import relay_qext as qext
from relay_qext import op
from relay_qext.graph.registered import REGISTERED
from tests.support import tiny_models
from tests.support.cases import draw
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import (
    IS_RELAY,
    constant,
    ir,
    module_of,
    only_relay,
    operator_names,
    region_count,
    stock_build,
    variable,
)
from tests.support.model_builder import Op, Tensor, serialize

if IS_RELAY:
    from tvm.ir import structural_equal
    from tvm.relay.dataflow_pattern import is_op, wildcard
else:
    from tvm.relax.dpl import is_op, wildcard
    from tvm_ffi import structural_equal

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(-128, 128, (1, 6, 6, 4), "int8")
WEIGHT = RNG.integers(-127, 128, (12, 3, 3, 4), "int8")
SCALES = np.linspace(0.001, 0.002, 12, dtype="float32")
UNIT = op.Quantization((1.0,), (0,))


class Carrier(op.Operator, name="test_carrier"):
    value: object

    def result_type(self, data):
        return data

    def canonicalize(self, data):
        return data + 1


class Crowded(op.Operator, name="test_crowded"):
    input: op.Quantization
    input_scale: float
    desired: str = "yes"

    def result_type(self, data):
        return data


def convolve(x, input_scale=0.5, **changes):
    keywords = {"data_layout": "NHWC", "kernel_layout": "OHWI", "output_scale": 0.5, "out_dtype": "int8"}
    return op.conv2d(x, WEIGHT, 3, 0, input_scale, SCALES, (3, 3), 12, **keywords | changes)


def calls_of(module, name):
    found = []
    ir.analysis.post_order_visit(module["main"], found.append)
    return [call for call in found if isinstance(call, ir.Call) and getattr(call.op, "name", "") == name]


def changed(call, **changes):
    attributes = tvm.ir.make_node("DictAttrs" if IS_RELAY else "ir.DictAttrs", **dict(call.attrs.items()) | changes)
    return ir.Call(call.op, call.args, attributes)


def reparsed(module):
    return ir.fromtext(module.astext()) if IS_RELAY else tvm.script.from_source(module.script(show_meta=True))


def saved_and_loaded(module):
    return tvm.ir.load_json(tvm.ir.save_json(module))


def test_a_convolution_has_the_attributes_of_qnn():
    attributes = convolve(variable(IMAGE.shape, "int8"), strides=2, padding=(1, 0)).attrs
    assert [list(attributes[name]) for name in ("strides", "padding", "dilation", "kernel_size")] == [
        [2, 2],
        [1, 0, 1, 0],
        [1, 1],
        [3, 3],
    ]
    assert (attributes.groups, attributes.channels, attributes.input_zero_point) == (1, 12, 3)
    assert (attributes.data_layout, attributes.kernel_layout, attributes.out_layout) == ("NHWC", "OHWI", "")
    assert (attributes.out_dtype, attributes.activation, float(attributes.input_scale)) == ("int8", "None", 0.5)


X = variable(IMAGE.shape, "int8")
NAMED = {
    "conv2d": (lambda: convolve(X), "Conv2DAttrs"),
    "conv2d_transpose": (
        lambda: op.conv2d_transpose(X, WEIGHT, 0, 0, 1, 1, data_layout="NHWC", kernel_layout="OHWI"),
        "Conv2DTransposeAttrs",
    ),
    "dense": (lambda: op.dense(X, WEIGHT[:, 0, 0], 0, 0, 1, 1), "DenseAttrs"),
    "batch_matmul": (lambda: op.batch_matmul(X, X, 0, 0, 1, 1), None),
    "quantize": (lambda: op.quantize(variable((4,), "float32"), 1, 0), "QuantizeAttrs"),
    "dequantize": (lambda: op.dequantize(X, 1, 0), "DequantizeAttrs"),
    "requantize": (lambda: op.requantize(X, 1, 0, 2, 0), "RequantizeAttrs"),
    "add": (lambda: op.add(X, X, 1, 0, 1, 0, 1, 0), "BroadcastAttrs"),
    "concatenate": (lambda: op.concatenate([X, X], [1, 2], [0, 0], 1, 0, 3), "ConcatenateAttrs"),
    "avg_pool2d": (lambda: op.avg_pool2d(X, 1, 0, 1, 0, 2), "AvgPool2DAttrs"),
    "max_pool2d": (lambda: op.max_pool2d(X, 1, 0, 1, 0, 2), "MaxPool2DAttrs"),
    "leaky_relu": (lambda: op.leaky_relu(X, 0.1, 1, 0, 1, 0), "LeakyReluAttrs"),
    "roi_align": (
        lambda: op.roi_align(X, variable((1, 5), "float32"), 1, 0, 1, 0, 2, 1.0, layout="NHWC"),
        "ROIAlignAttrs",
    ),
}


@pytest.mark.parametrize("name", NAMED)
def test_scales_and_zero_points_have_the_names_of_the_arguments(name):
    arguments = inspect.signature(getattr(op, name)).parameters
    wanted = {argument for argument in arguments if "_scale" in argument or "_zero_point" in argument}
    assert wanted and wanted <= set(map(str, NAMED[name][0]().attrs.keys()))


@only_relay
@pytest.mark.parametrize("name", [name for name, (_, stock) in NAMED.items() if stock])
def test_every_attribute_of_relays_operator_is_there(name):
    make, stock = NAMED[name]
    needed = {"QuantizeAttrs": {"out_dtype": "int8"}, "DequantizeAttrs": {"out_dtype": "float32"}}
    needed |= {"AvgPool2DAttrs": {"pool_size": [2, 2]}, "MaxPool2DAttrs": {"pool_size": [2, 2]}}
    needed |= {"DenseAttrs": {"units": 1}, "ROIAlignAttrs": {"pooled_size": [2, 2], "spatial_scale": 1.0}}
    theirs = set(tvm.ir.make_node(f"relay.attrs.{stock}", **needed.get(stock, {})).keys())
    assert theirs - set(map(str, make().attrs.keys())) <= {"compute_dtype"}


def test_the_axis_is_that_of_the_channels():
    assert op.requantize(X, 1, 0, [1, 2, 3, 4], 0, axis=3).attrs.axis == 3
    assert op.requantize(X, 1, 0, 2, 0).attrs.axis == -1


def test_the_converter_fills_in_sizes_and_types():
    (call,) = calls_of(qext.frontend.from_tflite(tiny_models.convolution())[0], "qext.conv2d")
    filters, *window, _ = call.args[1].data.shape if IS_RELAY else map(int, call.args[1].ty.shape.values)
    assert (call.attrs.channels, list(call.attrs.kernel_size), call.attrs.out_dtype) == (filters, window, "int8")
    call = calls_of(qext.frontend.from_tflite(tiny_models.chain())[0], "qext.dense")[0]
    units = call.args[1].data.shape[0] if IS_RELAY else int(call.args[1].ty.shape.values[0])
    assert (call.attrs.units, call.attrs.out_dtype) == (units, "int8")


VALUES = [
    *(None, True, False, 0, 1, -(2**63), 2**63 - 1, 2**63, 2**31, (2**40, -(2**31) - 1, True)),
    *(0.0, -0.0, 1.0, 1e-4, float(np.nextafter(1e-4, 1)), 5e-324, 1e300, np.nan, np.inf, -np.inf),
    *("", "None", "1", "1.0", "NaN", "[1]", " 1", "true", "%31", 'é "a" \\ /* \n \ud800', "Quantization[[1],[0],0]"),
    *((), ((),), (None, "None"), ((1, 2.0), ("a",)), tuple(range(20)), (*range(19), 19.0), (np.nan,) * 9),
    *(UNIT, UNIT.along(2), op.Quantization((np.nan, np.inf), (0,), -1), op.Quantization((0.1,) * 9, (1,) * 9, 1)),
    *((UNIT,), (UNIT, UNIT), (UNIT, None), (UNIT.along(1),)),
]


def test_every_value_survives_saving_printing_and_merging():
    values = [*VALUES, VALUES[0]]
    module = module_of(lambda x: ir.Tuple([Carrier(value)(x) for value in values]), IMAGE)
    for copy in saved_and_loaded(module), reparsed(module):
        assert structural_equal(copy, module)
        assert [repr(Carrier.decode(call.attrs).value) for call in calls_of(copy, Carrier.name)] == [*map(repr, values)]
    with tvm.transform.PassContext(opt_level=3):
        merged = ir.transform.EliminateCommonSubexpr()(module)
    assert operator_names(merged).count(Carrier.name) == len(VALUES)


def test_scales_that_differ_in_the_last_bit_are_not_equal():
    scales = 1e-4, 1e-4, np.nextafter(np.float32(1e-4), np.float32(1))
    first, same, other = (module_of(lambda x, scale=scale: convolve(x, scale), IMAGE) for scale in scales)
    assert structural_equal(first, same) and not structural_equal(first, other)


def test_a_field_keeps_its_name_where_a_quantization_wants_it():
    operator = Crowded(op.Quantization((0.5,), (3,)), 0.25)
    assert Crowded.decode(operator(X).attrs) == operator


@pytest.mark.parametrize(
    "change",
    [{"strides": [2, 1]}, {"padding": [1, 1]}, {"activation": "relu"}, {"input_scale": 0.25}, {"output_zero_point": 7}],
    ids=str,
)
def test_a_changed_attribute_changes_the_result(change):
    module = module_of(lambda x: changed(convolve(x), **change), IMAGE)
    expected = convolve(IMAGE, **change)
    assert not np.array_equal(expected, convolve(IMAGE))
    with tvm.transform.PassContext(opt_level=0):
        np.testing.assert_array_equal(qext.compile(module).run(IMAGE)[0], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stride": [2, 2]}, "there is no attribute 'stride'"),
        ({"strides": [0, 1]}, "strides must be one or two positive numbers"),
        ({"out_layout": "NCHW"}, "out_layout 'NCHW' differs"),
        ({"input_scale": "big"}, "input_scale must be one or more numbers"),
        ({"input_zero_point": 0.5}, "input_zero_point must be one or more integers"),
    ],
    ids=str,
)
def test_a_wrong_attribute_is_named(change, message):
    with pytest.raises(qext.OperatorError, match=f"qext.conv2d: {message}"):
        REGISTERED["qext.conv2d"].decode(changed(convolve(X), **change).attrs)


def convolution_with(**attributes):
    return is_op("qext.conv2d")(wildcard(), wildcard(), wildcard()).has_attr(attributes)


def test_patterns_match_attributes():
    (call,) = calls_of(module_of(lambda x: convolve(x, strides=2), IMAGE), "qext.conv2d")
    assert convolution_with(strides=[2, 2], groups=1, data_layout="NHWC", activation="None").match(call)
    for other in {"strides": [1, 1]}, {"groups": 2}, {"activation": "RELU"}:
        assert not convolution_with(**other).match(call)


def test_composite_functions_reach_the_tuned_kernels():
    def network(x):
        return op.max_pool2d(op.tanh(convolve(x), 0.02, 0, 1 / 128, 0), 1, 0, 1, 0, 2)

    table = [("user.layer", is_op("qext.tanh")(convolution_with(groups=1)))]
    merge = ir.transform.MergeComposite(table) if IS_RELAY else ir.transform.FuseOpsByPattern(table)
    module = merge(module_of(network, IMAGE))
    assert "user.layer" in str(module)
    model = qext.compile(module)
    assert all(step.tuned for step in model.manifest.steps)
    np.testing.assert_array_equal(model.run(IMAGE)[0], network(IMAGE))
    partitioned = qext.transform.Partition()(module)
    assert region_count(partitioned) == 1 and "qext.conv2d" not in str(partitioned)
    np.testing.assert_array_equal(stock_build(partitioned)(IMAGE)[0], network(IMAGE))


def test_convert_layout_changes_the_attributes():
    module = qext.transform.ConvertLayout({"qext.conv2d": ["NCHW", "OIHW"]})(module_of(convolve, IMAGE))
    (call,) = calls_of(module, "qext.conv2d")
    assert (call.attrs.data_layout, call.attrs.kernel_layout) == ("NCHW", "OIHW")
    assert structural_equal(reparsed(module), module)


def test_fold_constant_folds_a_call_of_constants():
    def network(x, other):
        return op.add(x, op.requantize(other, 1, 0, 2, 1), 1, 0, 1, 0, 2, 0)

    module = module_of(lambda x: network(x, constant(IMAGE)), IMAGE)
    with tvm.transform.PassContext(opt_level=3):
        folded = (ir.transform.FoldConstant(fold_qnn=True) if IS_RELAY else ir.transform.FoldConstant())(module)
    assert operator_names(folded) == ["qext.add"]
    np.testing.assert_array_equal(qext.compile(folded).run(IMAGE)[0], network(IMAGE, IMAGE))


@pytest.mark.parametrize(
    "make", [tiny_models.convolution, tiny_models.accumulator, tiny_models.branching, tiny_models.lookup, "loop"]
)
def test_a_converted_model_parses_back(make):
    content = draw("control_flow__state_in_a_branch_in_a_loop") if make == "loop" else make()
    module, _ = qext.frontend.from_tflite(content)
    assert structural_equal(saved_and_loaded(module), module)
    assert structural_equal(reparsed(qext.transform.PlainNames()(module)), module)


def test_a_call_on_a_tuple_parses_back():
    module = module_of(lambda x: op.concatenate([x, constant(IMAGE)], [1, 2], [0, 0], 1, 0, 3), IMAGE)
    assert structural_equal(reparsed(module), module)


@pytest.mark.parametrize("name", ["serving_default_x:0", "1", "def", "R", "é \"a\" 'b' \\ %41 */"])
def test_any_tensor_name_survives_the_text(name):
    source, result = (Tensor("int8", (4,), 1 / 128, 0, name=text) for text in (name, name + "'"))
    content = serialize(Op("TANH", [source], [result]))
    module, _ = qext.frontend.from_tflite(content)
    copy = reparsed(qext.transform.PlainNames()(module))
    assert structural_equal(copy, module)
    with tvm.transform.PassContext(opt_level=0):
        model = qext.compile(copy)
    assert [tensor.name for tensor in (*model.inputs, *model.outputs)] == [name, name + "'"]
    assert_runs_like_interpreter(model.run, content)
