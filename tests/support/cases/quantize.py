"""QUANTIZE, from floats and between integer types."""

from functools import partial

from tests.support.model_builder import Op
from tests.support.random_tensors import fitted_output, operand, random_shape, typical_reals


def quantize(rng, source, output_dtype, *, shape=None):
    x = operand(rng, source, shape, random_shape(rng, 4))
    return Op("QUANTIZE", [x], fitted_output(rng, output_dtype, x.shape, typical_reals(rng, x)))


def _table(**output_dtypes_by_source):
    return {
        f"{source}_to_{output_dtype}": partial(quantize, source=source, output_dtype=output_dtype)
        for source, output_dtypes in output_dtypes_by_source.items()
        for output_dtype in output_dtypes
    }


CASES = _table(
    float32=("int8", "uint8", "int16"),
    float16=("int8", "int16"),
    int8=("int8", "uint8", "int16"),
    uint8=("int8", "uint8", "int16"),
    int16=("int8", "int16", "int32"),
    int32=("int8", "int16"),
)

REFUSED = _table(float32=("int32",), int8=("int32",), uint8=("int32",), int16=("uint8",), int32=("uint8", "int32"))
