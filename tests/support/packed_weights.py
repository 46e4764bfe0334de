"""Files whose weight is blockwise or narrower than a byte."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.model_builder import Graph, Op, Tensor, build_model, pack

UNITS, DEPTH = 8, 256
BITS = {"int2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8, "int16": 16}


def weighted(layer, dtype, block=None, zero_points=None, scale_type="float16", units=UNITS, depth=DEPTH):
    """The file of `layer(weight)`. `block` is a size, a shape, or None for a scale for each row.

    The layer is an operator, or a list of them whose last gives the output.
    """
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 256, -(-units * depth * BITS[dtype] // 8))
    if dtype == "int8":
        stored[stored == 128] = 127  # the dynamic-range kernel misreads -128
    weight = Tensor("uint8", (units, depth), data=stored, name="w")
    shape = block if isinstance(block, tuple) else (1, block or depth)
    grid = (units // shape[0], depth // shape[1])
    scales = Tensor(scale_type, grid, data=rng.uniform(0.1, 0.3, grid) / 2 ** BITS[dtype])
    zeros = Tensor(zero_points or "int8", grid, data=rng.integers(0, 3, grid))
    made = layer(weight)
    operators = made if isinstance(made, list) else [made]
    model = build_model(Graph(operators, outputs=[operators[-1].output, scales, zeros]))
    graph = model.subgraphs[0]
    scale_index, zero_index = graph.outputs[1:]
    del graph.outputs[1:]
    table = next(tensor for tensor in graph.tensors if tensor.name == "w")
    table.type = getattr(schema.TensorType, dtype.upper())
    if block is None:
        table.quantization = schema.QuantizationParametersT(scale=scales.data.ravel().tolist(), zeroPoint=[0] * units)
    else:
        size_and_shape = (0, list(block)) if isinstance(block, tuple) else (block, None)
        details = schema.BlockwiseQuantizationT(scale_index, zero_index if zero_points else -1, *size_and_shape)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        table.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)
    return pack(model)


def dense(dtype="float32", asymmetric=False, activation="NONE", has_bias=True, rows=40):
    def layer(weight):
        units, depth = weight.shape
        options = {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": activation}
        if dtype == "int8":
            bias = Tensor("int32", (units,), 0.001, data=np.arange(units) * 100 - 300)
            data, output = Tensor(dtype, (rows, depth), 0.02, 3), Tensor(dtype, (rows, units), 0.03, -5)
        else:
            bias = Tensor(dtype, (units,), data=np.linspace(-1, 1, units))
            data, output = Tensor(dtype, (rows, depth)), Tensor(dtype, (rows, units))
        return Op("FULLY_CONNECTED", [data, weight, bias if has_bias else None], output, options)

    return layer


def lookup(dtype="float32"):
    return lambda weight: Op("EMBEDDING_LOOKUP", [Tensor("int32", (5,)), weight], Tensor(dtype, (5, weight.shape[1])))


def dequantize(weight):
    return Op("DEQUANTIZE", [weight], Tensor("float32", weight.shape))
