"""Functions of one tensor or two, beyond those in the tables of activations and of ADD, SUB and MUL.

Most rows hold several operators that read the same inputs.
"""

from functools import partial

import numpy as np

from tests.support.cases.activation import rectifier
from tests.support.cases.binary import binary, power_of_two_int16
from tests.support.model_builder import Op, Tensor, constant
from tests.support.random_tensors import LIMITS, random_shape, random_tensor, random_values, spanning

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_RELU6 = {"fused_activation_function": "RELU6"}


def _entry(code):
    """An operator is given as its name, or with its options."""
    return (code, None) if isinstance(code, str) else code


def _apply(codes, inputs, output):
    return [Op(code, list(inputs), output.like(), options) for code, options in map(_entry, codes)]


def _pair(rng, dtype, quantized=False):
    """Two tensors that broadcast against each other, and the shape of the result."""
    batch, height, width, depth = shape = random_shape(rng, 4, 4, 7)
    make = partial(random_tensor, rng) if quantized else Tensor
    return make(dtype, (batch, 1, width, depth)), make(dtype, (height, 1, depth)), shape


def plain_unary(rng, dtype, *codes):
    x = Tensor(dtype, random_shape(rng, 3))
    return _apply(codes, [x], x)


def plain_binary(rng, dtype, *codes, output_dtype=None):
    left, right, shape = _pair(rng, dtype)
    return _apply(codes, [left, right], Tensor(output_dtype or dtype, shape))


def of_magnitude(rng, dtype, **reaches):
    """Functions of a tensor that is not negative, each with the range of its results."""
    x = random_tensor(rng, dtype, random_shape(rng, 4))
    magnitude = Op("ABS", [x], spanning(dtype, x.shape, 0, rng.uniform(4, 6)))
    outputs = {
        code: spanning(dtype, x.shape, *np.multiply(reach, rng.uniform(1, 1.2))) for code, reach in reaches.items()
    }
    return [magnitude, *(Op(code, [magnitude.output], output) for code, output in outputs.items())]


def quantized_unary(rng, dtype, low, high, *codes):
    x = random_tensor(rng, dtype, random_shape(rng, 4), 1.5, 0.1)
    return _apply(codes, [x], spanning(dtype, x.shape, low * rng.uniform(1, 1.2), high * rng.uniform(1, 1.2)))


def by_constant(rng, dtype, *codes, quantized=False, reach=4.0):
    """The second operand is a constant that is never 0."""
    left, right, shape = _pair(rng, dtype, quantized)
    right.data = random_values(rng, dtype, right.shape) // (2**10 if dtype in ("int32", "int64") else 1)
    right.data[right.data == right.zero_point] += 1
    return _apply(codes, [left, right], random_tensor(rng, dtype, shape, reach) if quantized else Tensor(dtype, shape))


def fine_quotients(rng, dtype):
    """In steps fine enough that the interpreter's last shift stays within 31 bits."""
    (layer,) = by_constant(rng, dtype, "DIV", quantized=True)
    layer.output.scale = layer.inputs[0].scale / layer.inputs[1].scale / rng.uniform(65, 70)
    return layer


def quantized_binary(rng, dtype, *codes, output_dtype=None, reach=4.0):
    left, right, shape = _pair(rng, dtype, quantized=True)
    output = Tensor("bool", shape) if output_dtype else spanning(dtype, shape, 0, reach * rng.uniform(1, 1.2))
    return _apply(codes, [left, right], output)


def coarse_comparison(rng, scale):
    left, right, shape = _pair(rng, "int8", quantized=True)
    left.scale, right.scale = scale, 0.01
    return _apply(_COMPARISONS, [left, right], Tensor("bool", shape))


def int16_comparisons(rng):
    """Alike, and coarse enough for 256ths: otherwise the interpreter is wrong."""
    left, right, shape = _pair(rng, "int16")
    left.scale = right.scale = 0.01
    return _apply(_COMPARISONS, [left, right], Tensor("bool", shape))


def narrowing_product(rng):
    left, right = (Tensor("int16", (5, 40), 2.0**-15) for _ in range(2))
    outputs = Tensor("int8", left.shape, 2.0**-7), Tensor("uint8", left.shape, 2.0**-7, 128)
    return [Op("MUL", [left, right], output) for output in outputs]


def powers(rng):
    x, y, count = Tensor("float32", (6, 7)), Tensor("float32", (7,)), Tensor("int32", (6, 7))
    base, digit = Op("ABS", [x], x.like()), Op("FLOOR_MOD", [count, constant(9)], count.like())
    return [
        *(base, digit),
        Op("POW", [base.output, y], x.like()),
        Op("POW", [x, constant(3, "float32")], x.like()),
        Op("POW", [digit.output, constant(np.arange(7))], count.like()),
        Op("POW", [constant(rng.integers(-9, 9, 7)), digit.output], count.like()),
    ]


def half_precision(rng):
    """The last product passes the largest float16."""
    left, right, shape = _pair(rng, "float16")
    total = Op("ADD", [left, right], left.like(shape))
    return [
        total,
        *_apply(["MUL", ("ADD", _RELU6), "MAXIMUM", "MINIMUM"], [total.output, right], total.output),
        *_apply(_COMPARISONS, [left, right], Tensor("bool", shape)),
        *_apply(["NEG", "FLOOR", "ROUND"], [left], left),
        Op("MUL", [left, constant(60000, "float16")], left.like()),
    ]


def half_precision_functions(rng):
    """So many elements that the few which lie one step from the interpreter's stay within the float tolerance."""
    x, y = Tensor("float16", (32, 75)), Tensor("float16", (32, 75))
    functions = [Op(code, [x], x.like()) for code in ("SIN", "COS", "LOGISTIC", "TANH")]
    gelus = [Op("GELU", [x], x.like(), {"approximate": approximate}) for approximate in (False, True)]
    return [*functions, *gelus, Op("SOFTMAX", [x], x.like(), {"beta": 0.7}), Op("ATAN2", [y, x], x.like())]


def same_shape(rng, dtype, code, count):
    x = Tensor(dtype, random_shape(rng, 3))
    return Op(code, [x.like() for _ in range(count)], x)


def infinite_operand(rng):
    x = Tensor("float32", (5, 4))
    return _apply(("ADD", "SUB", "MUL", "DIV"), [x, constant([np.inf, -np.inf, 0, 1], "float32")], x)


def ties(rng):
    x = Tensor("float32", random_shape(rng, 3))
    whole = Op("FLOOR", [x], x.like())
    halves = Op("MUL", [whole.output, constant(0.5, "float32")], x.like())
    return [whole, halves, *_apply(("ROUND", "SIGN"), [halves.output], x)]


def shifts(rng, dtype):
    left, right, shape = _pair(rng, dtype)
    counts = constant(rng.integers(-2 * (LIMITS[dtype][0] < 0), 4, right.shape), dtype)
    long_counts = constant(rng.integers(0, 40, right.shape), dtype)
    result = Tensor(dtype, shape)
    shifted = [Op("RIGHT_SHIFT", [left, amounts], result.like()) for amounts in (counts, long_counts)]
    return [*shifted, Op("BITWISE_XOR", [shifted[1].output, right], result)]


def selection(rng, dtype):
    left, right, shape = _pair(rng, dtype)
    x, y = Tensor(dtype, shape), Tensor(dtype, shape)
    return [
        Op("SELECT_V2", [Tensor("bool", (shape[2], 1)), left, right], x.like()),
        *(Op("SELECT", [Tensor("bool", sizes), x, y], x.like()) for sizes in (shape, shape[:1], ())),
    ]


def casts(rng, source):
    x, dtypes = (
        Tensor(source, (9, 11)),
        ("float32", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    )
    layers = [Op("MUL", [x, constant([*(10.0 ** np.arange(10)), 1e20], "float32")], x.like())] * (source == "float32")
    casts = [Op("CAST", [layers[0].output if layers else x], Tensor(dtype, x.shape)) for dtype in dtypes]
    return [*layers, *casts, *(Op("CAST", [cast.output], Tensor("int32", x.shape)) for cast in casts[2:5])]


def bitcasts(rng):
    x, octets = Tensor("float32", (6, 8)), Tensor("int8", (30, 4))
    scaled = Op("MUL", [x, constant([0, 1e-42, 1e-30, 1e-3, 1, 1e9, 1e30, 1e37], "float32")], x.like())
    words = Op("BITCAST", [scaled.output], Tensor("uint32", x.shape))
    return [
        *(scaled, words),
        Op("BITCAST", [words.output], Tensor("int32", x.shape)),
        Op("BITCAST", [Tensor("int32", (7,))], Tensor("float32", (7,))),
        Op("BITCAST", [x], Tensor("int16", (6, 8, 2))),
        Op("BITCAST", [octets], Tensor("int32", (30,))),
        Op("BITCAST", [octets], Tensor("uint8", (30, 4))),
    ]


def through_int4(rng):
    x = Tensor("float32", (6, 7))
    packed = Op("QUANTIZE", [x], Tensor("int4", x.shape, rng.uniform(0.3, 0.5), 1))
    return [packed, Op("DEQUANTIZE", [packed.output], x.like())]


_GELUS = [("GELU", {"approximate": approximate}) for approximate in (False, True)]
_FAKE_QUANTS = [
    ("FAKE_QUANT", {"min": low, "max": high, "num_bits": bits}) for low, high, bits in [(-2.1, 3, 8), (0.5, 3, 4)]
]
_RECTIFIERS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", ("LEAKY_RELU", {"alpha": 0.3}), "HARD_SWISH")
_ARITHMETIC = ("ADD", "SUB", "MUL", ("ADD", _RELU6), ("MUL", _RELU6), "MAXIMUM", "MINIMUM")
_ROOTS = {"SQRT": (0, 2.5), "RSQRT": (0, 4), "LOG": (-4, 2)}


def _rows(name, dtypes, builder, *arguments, **options):
    return {
        f"{name}_{dtype}": lambda rng, dtype=dtype: builder(rng, dtype, *arguments, **options)
        for dtype in dtypes.split()
    }


CASES = {
    **_rows("rectifiers", "float32", plain_unary, *_RECTIFIERS),
    **_rows("smooth_activations", "float32", plain_unary, "LOGISTIC", "TANH", "ELU", *_GELUS),
    **_rows("functions", "float32", plain_unary, "NEG", "EXP", "SQUARE", "SIN", "COS", "CEIL", "ROUND", *_FAKE_QUANTS),
    **_rows("signs", "int32", plain_unary, "ABS", "NEG", "SIGN"),
    **_rows("neg", "int8 int16 int64", plain_unary, "NEG"),
    **_rows("roots_and_log", "float32 int8 int16", of_magnitude, **_ROOTS),
    **_rows("exp", "int8 int16", quantized_unary, 0, 5, "EXP"),
    **_rows("gelu_and_relu", "int8 uint8 int16", quantized_unary, -0.3, 1.5, *_GELUS, "RELU"),
    **_rows("unit_relus", "int8 uint8", quantized_unary, -1.2, 1.2, "RELU_N1_TO_1", "RELU_0_TO_1"),
    **_rows("elu", "int8", quantized_unary, -1, 1.5, "ELU"),
    "prelu_int16": partial(rectifier, code="PRELU", source="int16"),
    "prelu_float32": lambda rng: Op("PRELU", [x := Tensor("float32", (2, 5, 6)), x.like((6,))], x.like()),
    "ties_float32": ties,
    "float16": half_precision,
    "float16_functions": half_precision_functions,
    **_rows("arithmetic", "float32 int32 int64", plain_binary, *_ARITHMETIC),
    **_rows("unscaled_arithmetic", "int16", plain_binary, "ADD", "MUL"),
    **_rows("mul", "uint32", plain_binary, "MUL"),
    **_rows("extremes", "int8 uint8 int16", plain_binary, "MAXIMUM", "MINIMUM"),
    **_rows("squared_difference", "float32 int32", plain_binary, "SQUARED_DIFFERENCE"),
    **_rows("squared_difference", "int8", quantized_binary, "SQUARED_DIFFERENCE", reach=50),
    **_rows("div", "float32 int32", by_constant, "DIV", ("DIV", _RELU6)),
    **_rows("div", "int8 uint8", fine_quotients),
    **_rows("div", "int16", by_constant, "DIV", quantized=True),
    **_rows("floor_division", "float32 int8 int16 int32", by_constant, "FLOOR_DIV", "FLOOR_MOD"),
    **_rows("floor_mod", "int64", by_constant, "FLOOR_MOD"),
    **_rows("atan2", "float32", same_shape, "ATAN2", 2),
    **_rows("add_n", "float32 int32", same_shape, "ADD_N", 4),
    "pow": powers,
    "infinite_operand": infinite_operand,
    "mul_int16_to_8_bits": narrowing_product,
    "sub_int16_power_of_two_broadcast": lambda rng: power_of_two_int16(rng, "SUB", second_rank=1),
    "add_int16_relu6": lambda rng: binary(rng, "ADD", "int16", second="c", activation="RELU6"),
    **_rows("comparisons", "float32 int32 int64", plain_binary, *_COMPARISONS, output_dtype="bool"),
    **_rows("comparisons", "int8 uint8", quantized_binary, *_COMPARISONS, output_dtype="bool"),
    "comparisons_int16": int16_comparisons,
    **_rows("logic", "bool", plain_binary, "LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"),
    **_rows("not", "bool", plain_unary, "LOGICAL_NOT"),
    **_rows("shift_and_xor", "uint8 int16 int32 uint32", shifts),
    **_rows("select", "float32 int8 int64 bool", selection),
    **_rows("cast_from", "float32 int64", casts),
    "cast_from_bool": lambda rng: Op("CAST", [Tensor("bool", (5, 6))], Tensor("float32", (5, 6))),
    "bitcast": bitcasts,
    "quantize_to_int4": through_int4,
}

REFUSED = {
    "comparisons_int8_scale_of_one": partial(coarse_comparison, scale=1.0),
    "mixed_types": lambda rng: Op("ADD", [Tensor("float32", (3,)), Tensor("int32", (3,))], Tensor("float32", (3,))),
    "shapes_do_not_broadcast": lambda rng: Op("DIV", [x := Tensor("float32", (3,)), x.like((4,))], x.like()),
    "div_by_zero": lambda rng: Op("DIV", [x := Tensor("int32", (3,)), constant([1, 0, -1])], x.like()),
    "floor_mod_by_zero": lambda rng: Op("FLOOR_MOD", [x := Tensor("int32", (3,)), constant([1, 0, -1])], x.like()),
    "select_condition_shape": lambda rng: Op(
        "SELECT", [Tensor("bool", (4,)), x := Tensor("float32", (3, 4)), x], x.like()
    ),
    "bitcast_last_axis": lambda rng: Op("BITCAST", [Tensor("int8", (5, 3))], Tensor("int32", (5,))),
    **_rows("root_of_negative", "int8", quantized_unary, 0, 2, "SQRT", "RSQRT"),
    **_rows("unscaled_comparison", "uint8", plain_binary, "LESS", output_dtype="bool"),
    **_rows(
        "narrow_fake_quant", "float32", plain_unary, ("FAKE_QUANT", {"max": 1, "num_bits": 8, "narrow_range": True})
    ),
}
