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
from tests.support.model_builder import Op, Tensor, build_model, pack
from tests.support.oracle import run_reference
from tests.support.packed_weights import BITS, DEPTH, UNITS, dense, dequantize, lookup, weighted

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


def test_verify_asks_the_optimized_kernels_about_a_block_size():
    assert qext.verify(weighted(dense(), "int4", 32)).ok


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
