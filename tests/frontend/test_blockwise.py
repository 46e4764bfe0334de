"""Blockwise and 2-bit weights give the interpreter's result, bit for bit."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import relay_qext as qext
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from tests.support.cases.conv import conv
from tests.support.exactness import assert_three_ways, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, build_model, pack
from tests.support.oracle import run_reference

UNITS, DEPTH = 8, 256
BITS = {"int2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8, "int16": 16}


def weighted(layer, dtype, block=None, zero_points=None, scale_type="float16"):
    """The file of `layer(weight)`. `block` is a size, a shape, or None for a scale for each row."""
    rng = np.random.default_rng(0)
    weight = Tensor("uint8", (UNITS, DEPTH), data=rng.integers(0, 256, UNITS * DEPTH * BITS[dtype] // 8), name="w")
    shape = block if isinstance(block, tuple) else (1, block or DEPTH)
    grid = (UNITS // shape[0], DEPTH // shape[1])
    scales = Tensor(scale_type, grid, data=rng.uniform(0.1, 0.3, grid) / 2 ** BITS[dtype])
    zeros = Tensor(zero_points or "int8", grid, data=rng.integers(0, 3, grid))
    op = layer(weight)
    model = build_model(Graph([op], outputs=[op.output, scales, zeros]))
    graph = model.subgraphs[0]
    scale_index, zero_index = graph.outputs[1:]
    del graph.outputs[1:]
    table = next(tensor for tensor in graph.tensors if tensor.name == "w")
    table.type = getattr(schema.TensorType, dtype.upper())
    if block is None:
        table.quantization = schema.QuantizationParametersT(scale=scales.data.ravel().tolist(), zeroPoint=[0] * UNITS)
    else:
        size_and_shape = (0, list(block)) if isinstance(block, tuple) else (block, None)
        details = schema.BlockwiseQuantizationT(scale_index, zero_index if zero_points else -1, *size_and_shape)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        table.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)
    return pack(model)


def dense(dtype="float32", asymmetric=False, activation="NONE", has_bias=True):
    def layer(weight):
        options = {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": activation}
        if dtype == "int8":
            bias = Tensor("int32", (UNITS,), 0.001, data=np.arange(UNITS) * 100 - 300)
            data, output = Tensor(dtype, (40, DEPTH), 0.02, 3), Tensor(dtype, (40, UNITS), 0.03, -5)
        else:
            bias = Tensor(dtype, (UNITS,), data=np.linspace(-1, 1, UNITS))
            data, output = Tensor(dtype, (40, DEPTH)), Tensor(dtype, (40, UNITS))
        return Op("FULLY_CONNECTED", [data, weight, bias if has_bias else None], output, options)

    return layer


def lookup(dtype="float32"):
    return lambda weight: Op("EMBEDDING_LOOKUP", [Tensor("int32", (5,)), weight], Tensor(dtype, (5, DEPTH)))


def dequantize(weight):
    return Op("DEQUANTIZE", [weight], Tensor("float32", weight.shape))


CASES = {
    **{f"dense_{dtype}": (dense(), dtype, (2, 16), "int32") for dtype in BITS},
    **{f"lookup_{dtype}": (lookup(), dtype, (2, 16), "int8", "float32") for dtype in BITS},
    **{f"dequantize_{dtype}": (dequantize, dtype, (4, 32), "float32") for dtype in BITS},
    "dense_asymmetric": (dense(asymmetric=True, activation="RELU"), "int4", (1, 32)),
    "dense_float16": (dense("float16"), "int4", (1, 32)),
    "dense_static": (dense("int8", activation="RELU6"), "int4", (1, 32), "int8", "float32"),
    "lookup_int4_by_size": (lookup(), "int4", 32),
    "lookup_int2_by_size": (lookup(), "int2", 8),
    "lookup_to_float16": (lookup("float16"), "int4", 32),
    "int2_rows_dense": (dense(), "int2"),
    "int2_rows_dense_static": (dense("int8", has_bias=False), "int2"),
    "int2_rows_lookup": (lookup(), "int2"),
    "int2_rows_dequantize": (dequantize, "int2"),
    "uint4_rows_dequantize": (dequantize, "uint4"),
}


def feeds_for(name, content):
    return [[np.int32([7, 0, 3, 3, 4])]] if "lookup" in name else seeded_feeds(content, 1)


@pytest.mark.parametrize("name", CASES)
def test_canonical_form_equals_the_reference(name):
    content = weighted(*CASES[name])
    feeds = feeds_for(name, content)
    (actual,) = convert_file(read_model(content)).apply(feeds[0])
    np.testing.assert_array_equal(actual, run_reference(content, feeds)[0][0], strict=True)


@pytest.mark.parametrize("name", ["dense_asymmetric", "dense_static", "lookup_int4_by_size"])
def test_compiled(name):
    content = weighted(*CASES[name])
    assert_three_ways(content, feeds_for(name, content))


def test_dense_with_a_block_size_equals_the_optimized_kernel():
    """The reference kernels refuse it."""
    content = weighted(dense(), "int4", 32)
    ((data,),) = seeded_feeds(content, 1)
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, data)
    interpreter.invoke()
    expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_array_equal(qext.compile(content).run(data)[0], expected, strict=True)


def product(weight):
    return Op("BATCH_MATMUL", [Tensor("float32", (2, UNITS)), weight], Tensor("float32", (2, DEPTH)), {})


def blockwise_data(weight):
    return Op("FULLY_CONNECTED", [weight, Tensor("int8", (2, DEPTH), 1.0)], Tensor("int8", (UNITS, 2), 1.0), {})


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ((product, "int8", 32), "BATCH_MATMUL.*'w' is blockwise"),
        ((blockwise_data, "int8", 32), "FULLY_CONNECTED.*'w' is blockwise"),
        ((dense(), "uint4"), "'w' is uint4"),
        ((lookup(), "uint4"), "'w' is uint4"),
        ((dense(), "int4", 48), r"'w'.*does not divide into blocks of \[1, 48\]"),
        ((dense(), "int4", 32, None, "int32"), "'w'.*scales must be a constant of type"),
    ],
)
def test_refused(case, cause):
    with pytest.raises(qext.UnsupportedError, match=cause):
        convert_file(read_model(weighted(*case)))


def test_convolution_with_int2_weights_is_refused():
    model = build_model(conv(np.random.default_rng(0), "float32", 8, 4, weight_dtype="int8"))
    model.subgraphs[0].tensors[1].type = schema.TensorType.INT2
    with pytest.raises(qext.UnsupportedError, match=r"CONV_2D.*is int2"):
        convert_file(read_model(pack(model)))
