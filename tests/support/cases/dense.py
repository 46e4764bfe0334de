"""FULLY_CONNECTED."""

import math
from functools import partial

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import ACTIVATION_RANGES, linear_layer, operand, random_shape

_LEADING_SIZES = {2: (16, 40), 3: (4, 7), 4: (2, 4)}


def dense(rng, source, *, shape=None, units=None, rank=2, depth=None, keep_num_dims=False, **layer):
    """`rank` and `depth` constrain the input's shape where that is drawn. `layer` goes to `linear_layer`."""
    leading = random_shape(rng, rank - 1, *_LEADING_SIZES[rank])
    depth, units = depth or int(rng.integers(9, 70)), units or int(rng.integers(17, 50))
    x = operand(rng, source, shape, (*leading, depth))
    *leading, depth = x.shape
    output_shape = (*leading, units) if keep_num_dims else (math.prod(leading), units)
    weights, bias, y, options = linear_layer(rng, x, (units, depth), 0, depth, output_shape, **layer)
    return Op("FULLY_CONNECTED", [x, weights, bias], y, {**options, "keep_num_dims": keep_num_dims})


def with_variable_weights(layer):
    layer.inputs[1].data = None
    return layer


def _dynamic_range(rng, asymmetric, **keywords):
    layer = dense(rng, "float32", **{"weight_dtype": "int8"} | keywords)
    layer.options["asymmetric_quantize_inputs"] = asymmetric
    return layer


def _dynamic_range_layers(rng, asymmetric):
    return [
        _dynamic_range(rng, asymmetric, rank=3, keep_num_dims=True, activation="RELU6"),
        _dynamic_range(rng, asymmetric, per_channel=True, activation="TANH"),
        _dynamic_range(rng, asymmetric, weight_dtype="int4", per_channel=True, bias=None, activation="SIGN_BIT"),
    ]


def with_lowest_weights(layer):
    """Every third int8 weight becomes -128."""
    for tensor in layer.inputs[1:]:
        if tensor and tensor.dtype == "int8" and tensor.data is not None:
            tensor.data.flat[::3] = -128
    return layer


def _rows_of_one_sign(rng):
    """Each row has one element, and a RELU makes half of the rows all zeros."""
    relu = Op("RELU", [Tensor("float32", (32, 1))], Tensor("float32", (32, 1)))
    layers = [dense(rng, x, weight_dtype="int8") for x in (relu.output, relu.output, relu.inputs[0])]
    for layer in layers[1:]:
        layer.options["asymmetric_quantize_inputs"] = True
    return [relu, *layers]


def _stored_weights(rng, dtype):
    layer = dense(rng, "float32", weight_dtype="float32" if dtype == "float16" else dtype)
    stored = layer.inputs[1]
    stored.dtype, layer.inputs[1] = dtype, Tensor("float32", stored.shape)
    return [Op("DEQUANTIZE", [stored], layer.inputs[1]), layer]


def _int16_output(rng, **keywords):
    layer = dense(rng, "uint8", **keywords)
    layer.outputs = [Tensor("int16", layer.output.shape, layer.output.scale / 200)]
    return layer


def _shuffled(rng, rows):
    layer = _int16_output(rng, shape=(rows, 48), units=20)
    layer.options["weights_format"] = "SHUFFLED4x16INT8"
    layer.outputs.append(layer.inputs[0].like())
    return layer


def _case(dtype, **keywords):
    return partial(dense, source=dtype, **keywords)


CASES = {
    **{f"{dtype}_per_tensor": _case(dtype) for dtype in ("int8", "uint8", "int16")},
    **{f"{dtype}_per_channel": _case(dtype, per_channel=True) for dtype in ("int8", "int16")},
    **{
        f"int8_{name.lower()}": _case("int8", activation=name, per_channel=name == "RELU6")
        for name in ACTIVATION_RANGES
    },
    "int8_ties": _case("int8", depth=3, ties=True, weight_dtype="int4"),
    "uint8_ties": _case("uint8", depth=3, ties=True),
    "int8_int4_weights_odd_depth": _case("int8", weight_dtype="int4", depth=17),
    "int16_int4_weights_odd_depth": _case("int16", weight_dtype="int4", depth=17, per_channel=True),
    "int16_int32_bias_relu": _case("int16", bias="int32", activation="RELU"),
    "int16_int16_weights": lambda rng: [
        dense(rng, "int16", weight_dtype="int16", per_channel=per_channel, bias=bias)
        for per_channel, bias in [(False, "int64"), (True, "int64"), (True, None)]
    ],
    "uint8_to_int16": _int16_output,
    "shuffled": lambda rng: [_shuffled(rng, 1), _shuffled(rng, 4)],
    "weights_are_inputs": lambda rng: [with_variable_weights(dense(rng, x)) for x in ("int8", "int16", "float32")],
    "float32": lambda rng: [
        dense(rng, "float32", rank=3, activation="RELU6"),
        dense(rng, "float32", rank=4, keep_num_dims=True, bias=None),
        *_stored_weights(rng, "float16"),
        *_stored_weights(rng, "int8"),
    ],
    "dynamic_range_symmetric": partial(_dynamic_range_layers, asymmetric=False),
    "dynamic_range_asymmetric": partial(_dynamic_range_layers, asymmetric=True),
    "dynamic_range_rows_of_one_sign": _rows_of_one_sign,
    "dynamic_range_lowest_weights": lambda rng: [
        with_lowest_weights(_dynamic_range(rng, asymmetric, depth=15)) for asymmetric in (False, True)
    ],
    "int8_no_bias": _case("int8", bias=None),
    "uint8_rank3_flattened_relu6": _case("uint8", rank=3, activation="RELU6"),
    "int8_rank4_flattened": _case("int8", rank=4),
    "int8_rank3_keep_num_dims": _case("int8", rank=3, keep_num_dims=True, per_channel=True),
    "int16_rank4_keep_num_dims_no_bias": _case("int16", rank=4, keep_num_dims=True, bias=None),
}

REFUSED = {
    "uint8_per_channel": _case("uint8", per_channel=True),
    "uint8_int4_weights": _case("uint8", weight_dtype="int4"),
    "int8_tanh": _case("int8", activation="TANH"),
    "int8_sign_bit": _case("int8", activation="SIGN_BIT"),
}
