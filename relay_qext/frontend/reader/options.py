"""Read any operator's options into a mapping keyed by the schema's field names."""

import re
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags, Uint8Flags
from flatbuffers.table import Table

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.reader.fields import check_known_fields, first_stored_field, vector_field
from relay_qext.frontend.reader.limits import Budget
from relay_qext.frontend.reader.schema import dtype_name, enum_names, options_names
from relay_qext.frontend.reader.validation import quoted

# The generated accessors return bare integers and bytes. The next three tables say which fields are enumerations,
# tensor types and strings.
_ENUM_FIELDS = {
    "algorithm": tflite.RngAlgorithm,
    "combiner": tflite.CombinerType,
    "compare_type": tflite.StablehloComparisonType,
    "comparison_direction": tflite.StablehloComparisonDirection,
    "composite_attributes_format": tflite.CustomOptionsFormat,
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "precision_config": tflite.StablehloPrecisionConfig,
    "reduce_function": tflite.ReduceWindowFunction,
    "type": tflite.LSHProjectionType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
_DTYPE_FIELDS = {
    "idx_out_type",
    "in_data_type",
    "key_dtype",
    "out_data_type",
    "out_type",
    "output_type",
    "quantized_bias_type",
    "value_dtype",
}
_STRING_FIELDS = {"backend_config", "call_target_name", "container", "name", "shared_name"}

# An operator's options are in a table that is named after it, except for these.
_TABLE_OF_OPERATOR = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), "Random"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}
_TABLES = {
    name.upper(): getattr(tflite, name)
    for union in (tflite.BuiltinOptions, tflite.BuiltinOptions2)
    for name in enum_names(union).values()
    if name != "NONE"
}
_MAX_CUSTOM_NESTING = 8
_QUANT_SPEC = 5  # a field of FullyConnectedOptions that is newer than the `tflite` package


class _BuiltinOptions(dict[str, Any]):
    """Gives zero for a field that the operator lacks, so that related operators can share a converter."""

    def __missing__(self, field: str) -> Any:
        for table in _TABLES.values():
            if field in _accessors(table):
                return _zero(field, _accessors(table)[field])
        raise KeyError(field)


def read_builtin_options(operator: tflite.Operator, name: str, budget: Budget) -> Mapping[str, Any]:
    """The fields of the operator's table, with enumerations by name and vectors as tuples.

    Where the table is absent, the interpreter uses zeros and not the schema's defaults.
    """
    if name == "STABLEHLO_CASE":  # its table is newer than the `tflite` package
        stored = _stored_table(operator, "StablehloCaseOptions", budget)
        branches = () if stored is None else budget.vector(vector_field(stored, 0, Int32Flags))
        return _BuiltinOptions(branch_subgraph_indices=branches)
    table = _TABLES.get(_TABLE_OF_OPERATOR.get(name, name).replace("_", "").upper() + "OPTIONS")
    stored = _stored_table(operator, table.__name__ if table else None, budget)
    if table is None:
        return _BuiltinOptions()
    accessors = _accessors(table)
    if stored is None:
        return _BuiltinOptions({field: _zero(field, accessor) for field, accessor in accessors.items()})
    view = table()
    view.Init(stored.Bytes, stored.Pos)
    return _BuiltinOptions({field: _read_field(view, field, accessor, budget) for field, accessor in accessors.items()})


def _stored_table(operator: tflite.Operator, expected: str | None, budget: Budget) -> Table | None:
    """The operator's own table, from either union. Another operator's is refused, unless it holds nothing."""
    own = None
    for union, kind, stored in (
        (tflite.BuiltinOptions2, operator.BuiltinOptions2Type(), operator.BuiltinOptions2()),
        (tflite.BuiltinOptions, operator.BuiltinOptionsType(), operator.BuiltinOptions()),
    ):
        if kind == union.NONE or stored is None:
            continue
        name = options_names(union).get(kind)
        if name is None:
            raise UnsupportedError(f"its options are of the unknown type {kind}")
        if name == expected:
            check_known_fields(stored, name)
            own = stored
        elif first_stored_field(stored) is not None:
            raise UnsupportedError(f"its options are {name}, but it takes {expected or 'none'}")
    if own is not None and expected == "FullyConnectedOptions":
        _refuse_quantization_spec(vector_field(own, _QUANT_SPEC, Uint8Flags).tobytes(), budget)
    return own


def _refuse_quantization_spec(content: bytes, budget: Budget) -> None:
    """A spec names an arithmetic that replaces the standard one."""
    if content:
        spec = str(read_custom_options(content, budget).get("spec", ""))
        raise UnsupportedError(f"its quantization spec {quoted(spec)} (quant_spec) is not implemented")


def read_custom_options(content: bytes, budget: Budget) -> Mapping[str, Any]:
    """Decode a flexbuffer map. A custom operator may store any bytes as its options; others give an empty mapping."""
    budget.spend_values(len(content))
    try:
        root = flexbuffers.GetRoot(content)
        options: dict[str, Any] = _read_flexbuffer(root, budget, depth=0) if root.IsMap else {}
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error):
        return {}
    return options


@cache
def _accessors(table: type) -> dict[str, str]:
    """For each field of a generated class, in snake case, the name of the method that reads the whole field."""
    methods = vars(table)
    vector_methods = {name + suffix for name in methods for suffix in ("AsNumpy", "IsNone", "Length")}
    accessors = {}
    for name in methods:
        if name in vector_methods or re.match(r"_|Init$|GetRootAs|\w+BufferHasIdentifier", name):
            continue
        field = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
        accessors[field] = f"{name}AsNumpy" if f"{name}AsNumpy" in methods else name
    return accessors


def _zero(field: str, accessor: str) -> Any:
    if accessor.endswith("AsNumpy"):
        return ()
    return "" if field in _STRING_FIELDS else _named(field, 0)


def _read_field(view: Any, field: str, accessor: str, budget: Budget) -> Any:
    value = getattr(view, accessor)()
    if accessor.endswith("AsNumpy"):
        values = budget.vector(value)
        # StableHLO's `padding` is a vector of amounts, which only shares its name with the enumeration.
        return values if field == "padding" else tuple(_named(field, item) for item in values)
    return budget.text(value) if field in _STRING_FIELDS else _named(field, value)


def _named(field: str, value: Any) -> Any:
    """The value's name if the field is an enumeration or a tensor type, and otherwise the value itself."""
    if field in _DTYPE_FIELDS:
        return dtype_name(value)
    if field not in _ENUM_FIELDS:
        return value
    names = enum_names(_ENUM_FIELDS[field])
    if value not in names:
        raise UnsupportedError(f"the option {field} has the unknown value {value}")
    return names[value]


def _read_flexbuffer(node: flexbuffers.Ref, budget: Budget, depth: int) -> Any:
    """Like `node.Value`, but with bounded depth and work: the offsets of a corrupt buffer can form a cycle."""
    if depth > _MAX_CUSTOM_NESTING:
        raise ValueError("the flexbuffer is nested too deeply")
    budget.spend_values(1)
    if node.IsMap:
        keys = _read_items(node.AsMap.Keys, budget, depth)
        values = _read_items(node.AsMap.Values, budget, depth)
        return dict(zip(keys, values, strict=True))
    if node.IsVector:
        return _read_items(node.AsVector, budget, depth)
    if node.IsTypedVector:
        return _read_items(node.AsTypedVector, budget, depth)
    value = node.Value
    if isinstance(value, str | bytes):
        budget.spend_values(len(value))
    return tuple(value) if isinstance(value, list) else value


def _read_items(items: Any, budget: Budget, depth: int) -> tuple[Any, ...]:
    return tuple(_read_flexbuffer(items[index], budget, depth + 1) for index in range(len(items)))
