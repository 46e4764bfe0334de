"""Names for the numbers in a TFLite file, including those newer than the `tflite` package."""

from functools import cache

import tflite

from relay_qext.errors import UnsupportedError

_NEWER_OPERATORS = {209: "STABLEHLO_CASE"}
_NEWER_OPTIONS = {tflite.BuiltinOptions2: {23: "StablehloCaseOptions"}}
_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}


@cache
def enum_names(enum: type) -> dict[int, str]:
    """The members of one of the schema's enumerations, by value."""
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def builtin_name(code: int) -> str:
    return enum_names(tflite.BuiltinOperator).get(code) or _NEWER_OPERATORS.get(code, f"BUILTIN_{code}")


def builtin_names() -> list[str]:
    return [*enum_names(tflite.BuiltinOperator).values(), *_NEWER_OPERATORS.values()]


@cache
def options_names(union: type) -> dict[int, str]:
    """The tables in one of the two unions of options."""
    return enum_names(union) | _NEWER_OPTIONS.get(union, {})


def dtype_name(code: int) -> str:
    name = enum_names(tflite.TensorType).get(code) or _NEWER_TYPES.get(code)
    if name is None:
        raise UnsupportedError(f"the tensor type {code} is unknown")
    return name.lower()
