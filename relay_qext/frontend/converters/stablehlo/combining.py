"""The functions of two elements: as operators of their own, and as the bodies of scatters and windows."""

from collections.abc import Callable

import numpy as np

from relay_qext import op
from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.operands import same_typed
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import DTYPES, Array
from relay_qext.op.arguments import QUANTIZED, require

EVERY_TYPE = " ".join(DTYPES)

# NumPy's name for the function that an operator computes.
_FUNCTION_OF_OPERATOR = {
    "ADD": "add",
    "MUL": "multiply",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "LOGICAL_AND": "logical_and",
    "LOGICAL_OR": "logical_or",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "multiply",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_AND": "bitwise_and",
    "STABLEHLO_OR": "bitwise_or",
}
TRUE_IF_EITHER = ("add", "maximum", "logical_or", "bitwise_or")  # on truth values; the other functions need both


@converts(
    "STABLEHLO_ADD",
    "STABLEHLO_MULTIPLY",
    "STABLEHLO_MAXIMUM",
    "STABLEHLO_MINIMUM",
    types=EVERY_TYPE,
    inputs=2,
    note="quantized tensors are computed as declared, where the interpreter ignores their scales",
)
def elementwise(layer: Layer) -> Array:
    function = _FUNCTION_OF_OPERATOR[layer.name]
    left, right = _two_alike(layer)
    if works_on_stored_values(layer, function, 0, 1):
        return combine(function, right, left)  # so a maximum or minimum with NaN is the left operand
    layer.note_runtime_fault("the interpreter combines the stored integers, and ignores their scales")
    real = combine(function, op.dequantize(left, *layer.quantized(0)), op.dequantize(right, *layer.quantized(1)))
    return op.quantize(real, *layer.quantized_output(), out_dtype=left.dtype.name)


@converts("STABLEHLO_AND", types="bool int8 uint8 int16 uint16 int32 uint32 int64", inputs=2)
def bitwise_and(layer: Layer) -> Array:
    return combine("bitwise_and", *_two_alike(layer))


@converts("STABLEHLO_SHIFT_LEFT", types="int8 int16 int32", inputs=2, note="a shift outside 0 to 31 gives 0")
def shift_left(layer: Layer) -> Array:
    value, shift = _two_alike(layer)
    bits = np.where((shift >= 0) & (shift < 32), shift, 32).astype(np.int64)
    return (value.astype(np.int64) << bits).astype(value.dtype)


def combine(function: str, left: Array, right: Array) -> Array:
    """Integers wrap. A maximum or minimum with NaN is the right operand."""
    dtype = left.dtype
    if dtype.kind == "b" or function.startswith("logical"):
        either_or_both = np.logical_or if function in TRUE_IF_EITHER else np.logical_and
        return either_or_both(left.astype(bool), right.astype(bool)).astype(dtype)
    if function in ("maximum", "minimum"):
        return np.where(left > right if function == "maximum" else left < right, left, right)
    require(dtype.kind != "f" or not function.startswith("bitwise"), f"{dtype} has no bitwise operations")
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.int64
    compute: Callable[[Array, Array], Array] = getattr(np, function)
    return compute(left.astype(wide), right.astype(wide)).astype(dtype)


def body_function(layer: Layer, option: str) -> str:
    """The function of the subgraph that an option names. One without operators gives "keep" or "replace"."""
    body = layer.context.model.subgraphs[layer.options[option]]
    if not body.operators:
        return "keep" if len(body.inputs) == 2 and body.outputs == body.inputs[:1] else "replace"
    first = body.operators[0]
    if len(body.operators) > 1 or first.is_custom or first.name not in _FUNCTION_OF_OPERATOR:
        raise UnsupportedError("a body other than one addition, multiplication, maximum, minimum, AND or OR")
    if first.options["fused_activation_function"] != "NONE":
        raise UnsupportedError("a body with a fused activation")
    return _FUNCTION_OF_OPERATOR[first.name]


def works_on_stored_values(layer: Layer, function: str, *indices: int) -> bool:
    """Whether the function may ignore the scales of these inputs and of the output."""
    tensors = [*map(layer.tensor, indices), layer.output]
    quantizations = {tensor.quantization for tensor in tensors if tensor.dtype in QUANTIZED} - {None}
    return not quantizations or (len(quantizations) == 1 and function not in ("add", "multiply"))


def check_stored_values(layer: Layer, function: str, *indices: int) -> None:
    if not works_on_stored_values(layer, function, *indices):
        raise UnsupportedError("quantized tensors that are added, multiplied or differ in scale")


def _two_alike(layer: Layer) -> list[Array]:
    left, right = same_typed(layer, 0, 1)
    require(left.shape == right.shape, f"its inputs differ in shape: {list(left.shape)} and {list(right.shape)}")
    return [left, right]
