"""Where TFLite Micro rounds otherwise than the reference kernels."""

from typing import TYPE_CHECKING

from relay_qext.frontend.arithmetic.micro.coverage import dtype_of, has_kernel
from relay_qext.frontend.arithmetic.micro.faults import fault
from relay_qext.frontend.arithmetic.table import Arithmetic, Rule

if TYPE_CHECKING:
    from relay_qext.frontend.layer import Layer


def _for(dtypes: str, rounding: str) -> Rule:
    """A rounding for layers of these types. Where the kernel has a fault, there is none to match."""
    return lambda layer: rounding if layer.output.dtype in dtypes.split() and not fault(layer) else None


def _dense(layer: "Layer") -> str | None:
    """As a convolution: by the type of the sums, which for int16 is that of the bias."""
    if layer.output.dtype == "float32":
        return None
    bias = layer.optional(2)
    bias_dtype = layer.options["quantized_bias_type"] if bias is None else bias.dtype
    return "WIDE" if layer.output.dtype == "int16" and bias_dtype != "int32" else "DOUBLE"


_ROUNDINGS: dict[str, Rule] = {
    "FULLY_CONNECTED": _dense,
    "TRANSPOSE_CONV": _for("int16", "WIDE"),  # even if an option asks for 32-bit sums
    "ADD": _for("int16", "DOUBLE"),  # even with power-of-two scales
    "SUB": _for("int16", "DOUBLE"),
    "RELU6": _for("int8 int16", "UNSCALED"),
    "LOGISTIC": _for("int8", "FIXED_POINT"),
    "TANH": _for("int8", "FIXED_POINT"),
    "ELU": _for("int8", "EXP_LESS_ONE"),
    "HARD_SWISH": _for("int8", "FLOAT64_RATIOS"),
    "SOFTMAX": _for("int16", "FLOAT32_TABLES"),
    "SVDF": lambda layer: "WRAPPING" if dtype_of(layer, 2) == "int8" else None,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _for("int8 int16", "INTERPOLATED"),
}

MICRO = Arithmetic("micro", "TFLite Micro", _ROUNDINGS, has_kernel, fault)
