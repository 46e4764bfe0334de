"""Concatenation of tensors that may each have their own quantization."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay_qext import graph
from relay_qext.graph import Array, TensorType, normalize_axis
from relay_qext.op.arguments import (
    QUANTIZED,
    check_dtype,
    check_output,
    check_quantization,
    read_choice,
    read_quantization,
    require,
)
from relay_qext.op.binding.registration import tuple_fields
from relay_qext.op.conversion import Requantize
from relay_qext.op.layout import Order, Relayout, moved_axis
from relay_qext.op.operator import Expression, Operator, constructor
from relay_qext.quant.fixed_point import every_value, look_up, round_ties_away
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import ROUNDINGS


@dataclass(frozen=True)
class Concatenation(Operator, name="concatenate"):
    inputs: tuple[Quantization, ...]
    output: Quantization
    axis: int
    rounding: str | None

    def result_type(self, *parts: TensorType) -> TensorType:
        require(parts, "there must be at least one input")
        require(len(parts) == len(self.inputs), f"{len(parts)} inputs need as many scales, got {len(self.inputs)}")
        for index, (part, quantization) in enumerate(zip(parts, self.inputs, strict=True)):
            check_dtype(part.dtype, QUANTIZED, f"input {index}")
            check_quantization(quantization, part, f"input {index}")
        return check_output(self.output, graph.Concatenate(normalize_axis(self.axis, parts[0].rank)).infer(*parts))

    def follow(self, order: Order, *parts: TensorType) -> Relayout:
        return Relayout(replace(self, axis=moved_axis(self.axis, order)), (order,) * len(parts), (order,))

    def canonicalize(self, *parts: Array) -> Array:
        pairs = zip(parts, self.inputs, strict=True)
        return np.concatenate([self._requantized(part, source) for part, source in pairs], self.axis)

    def _requantized(self, part: Array, source: Quantization) -> Array:
        if source == self.output:
            return part
        rounding = self.rounding or ("FLOAT32" if part.dtype == "uint8" else "DOUBLE")
        if rounding != "FLOAT32":
            return Requantize(source, self.output, rounding, part.dtype.name).canonicalize(part)
        ratio = np.float32(source.scale) * (np.float32(1) / np.float32(self.output.scale))
        steps = every_value(part.dtype).astype(np.float32) * ratio + np.float32(-source.zero_point) * ratio
        table = OutputStage.of(part.dtype.name, self.output)(round_ties_away(np.clip(steps, -1e9, 1e9)))
        return look_up(table, part)


@constructor
def concatenate(
    data: Any,
    input_scales: Any,
    input_zero_points: Any,
    output_scale: Any,
    output_zero_point: Any,
    axis: int,
    *,
    rounding: str | None = None,
) -> Expression:
    """Join tensors. Those quantized like the output are copied, and the others requantized.

    By default uint8 rounds FLOAT32, as TFLite's concatenation does, and the other types DOUBLE.
    """
    scales, zero_points = tuple_fields(input_scales), tuple_fields(input_zero_points)
    require(len(scales) == len(zero_points), f"got {len(scales)} scales but {len(zero_points)} zero points")
    return Concatenation(
        tuple(map(read_quantization, scales, zero_points)),
        read_quantization(output_scale, output_zero_point),
        int(axis),
        read_choice(rounding, (None, "FLOAT32", *ROUNDINGS), "rounding"),
    )(*tuple_fields(data))
