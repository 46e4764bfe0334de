"""What dense layers and convolutions share: sum(data' * weight') + bias, then an optional requantization.

A prime marks a centred value: x' is x less its zero point.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import (
    QUANTIZED,
    check_dtype,
    check_output,
    check_quantization,
    read_activation,
    read_quantization,
    read_rounding,
    require,
)
from relay_qext.op.binding.attributes import Attributes
from relay_qext.op.operator import Operator
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale

NO_BIAS = np.zeros((), np.int32)
_ACCUMULATORS = ("int32", "int64")


@dataclass(frozen=True)
class Linear(Operator):
    """The operands are data, weight and bias. A parameter that is None follows from the data's type."""

    input: Quantization
    kernel: Quantization  # along the output channels
    output: Quantization | None  # None: the result is the accumulator
    out_dtype: str | None
    activation: str | None
    rounding: str | None
    accumulator: str | None
    # Whether the weights take few values, and a target with little flash should store them as indices.
    compressed: bool = field(default=False, kw_only=True)

    default_roundings: ClassVar[dict[str, str]] = {"int32": "DOUBLE", "int64": "WIDE"}

    def to_attributes(self) -> Attributes:
        return {name: value for name, value in super().to_attributes().items() if name != "compressed" or value}

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        activation, rounding = read_activation(attributes.get("activation")), read_rounding(attributes.get("rounding"))
        return super().from_attributes(attributes | {"activation": activation, "rounding": rounding})

    def accumulator_for(self, data_dtype: str) -> str:
        return self.accumulator or ("int64" if data_dtype == "int16" else "int32")

    def rounding_for(self, data_dtype: str) -> str:
        return self.rounding or self.default_roundings[self.accumulator_for(data_dtype)]

    def stage_for(self, data_dtype: str) -> OutputStage:
        assert self.output is not None
        return OutputStage.of(
            self.out_dtype or data_dtype, self.output, self.activation, self.rounding == "FLOAT32_EVEN"
        )

    def multipliers(self) -> Array:
        """s_x * s_w / s_y: one number, or one for each output channel. FLOAT32_EVEN works it out in float32."""
        assert self.output is not None
        real: Any = np.float32 if self.rounding == "FLOAT32_EVEN" else np.float64
        with np.errstate(all="ignore"):
            return np.float64(real(self.input.scale) * real(self.kernel.scale_array(1)) / real(self.output.scale))

    def checked_result(
        self, shape: tuple[int, ...], channels: int, data: TensorType, weight: TensorType, bias: TensorType
    ) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_dtype(weight.dtype, QUANTIZED, "the weight")
        check_dtype(bias.dtype, _ACCUMULATORS, "bias")
        check_dtype(self.accumulator_for(data.dtype), _ACCUMULATORS, "accumulator")
        require(bias.shape in ((), (channels,)), f"bias must have shape [{channels}], got {bias}")
        check_quantization(self.input, data, "data")
        for values, noun in (self.kernel.scales, "scale"), (self.kernel.zero_points, "zero point"):
            require(
                len(values) in (1, channels),
                f"the weight takes one {noun}, or one for each of {channels} output channels, got {len(values)}",
            )
        check_quantization(self.kernel, TensorType((channels,), weight.dtype), "the weight", per_channel=True)
        if self.output is None:
            check_dtype(self.out_dtype or "int32", _ACCUMULATORS, "without output_scale, out_dtype")
            return TensorType(shape, self.out_dtype or "int32")
        check_dtype(self.out_dtype or data.dtype, (*QUANTIZED, "int32"), "out_dtype")
        return check_output(self.output, TensorType(shape, self.out_dtype or data.dtype))

    def finish(self, sums: Array, bias: Array, data_dtype: str) -> Array:
        """Add the bias to sums of products whose last axis is the channel, and requantize if there is an `output`."""
        total = (sums + bias.astype(sums.dtype)).astype(self.accumulator_for(data_dtype))
        if self.output is None:
            return total.astype(self.out_dtype or "int32")
        multipliers, rounding = self.multipliers(), self.rounding_for(data_dtype)
        steps = rescale(total, multipliers, rounding)
        if rounding == "FLOAT" and not np.isfinite(multipliers).all():
            # x86 converts an infinity or NaN to the least int32, which a negative zero point then wraps round.
            steps = np.where(np.isfinite(multipliers), steps, 2**31 if self.output.zero_point < 0 else -(2**31))
        return self.stage_for(data_dtype)(steps)


def product_dtype(data: Array, weight: Array) -> str:
    """The type in which products are summed. Operands this wide also keep Relay from its saturating int8 schedules."""
    return "int64" if "int16" in (data.dtype.name, weight.dtype.name) else "int32"


def read_linear(
    input_quantization: tuple[Any, Any],
    kernel_quantization: tuple[Any, Any],
    output_quantization: tuple[Any, Any],
    out_dtype: str | None,
    activation: Any,
    rounding: Any,
    accumulator: str | None,
) -> tuple[Quantization, Quantization, Quantization | None, str | None, str | None, str | None, str | None]:
    """The fields of `Linear`, from a constructor's arguments. Each quantization is a scale and a zero point."""
    output_scale, output_zero_point = output_quantization
    output = None
    if output_scale is not None:
        output = read_quantization(output_scale, 0 if output_zero_point is None else output_zero_point)
    else:
        unused = {"output_zero_point": output_zero_point, "activation": activation, "rounding": rounding}
        for name, value in unused.items():
            require(value is None, f"{name} needs output_scale")
    source = read_quantization(*input_quantization)
    kernel = read_quantization(*kernel_quantization, axis=0)
    return source, kernel, output, out_dtype or None, read_activation(activation), read_rounding(rounding), accumulator
