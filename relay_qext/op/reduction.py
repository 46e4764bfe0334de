"""Reductions over whole axes."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from relay_qext.graph import Array, TensorType, normalize_axis, scan
from relay_qext.op.arguments import QUANTIZED, centred, check_dtype, check_output, check_quantization, read_quantization
from relay_qext.op.layout import Order, Relayout, moved_axis
from relay_qext.op.operator import Expression, Operator, constructor
from relay_qext.quant.fixed_point import round_small_ties_even, round_ties_away
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import Multiplier, rescale, round_twice


@dataclass(frozen=True)
class Reduction(Operator):
    input: Quantization
    output: Quantization
    axes: tuple[int, ...] | None  # None: all of them
    keepdims: bool

    attribute_names: ClassVar = {"axes": "axis"}

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, QUANTIZED, "data")
        check_quantization(self.input, data, "data")
        axes = self.axes_of(data.rank)
        sizes = [
            1 if axis in axes else size for axis, size in enumerate(data.shape) if self.keepdims or axis not in axes
        ]
        return check_output(self.output, TensorType(tuple(sizes), data.dtype))

    def follow(self, order: Order, data: TensorType) -> Relayout:
        """The axes that remain keep their order, and are numbered afresh."""
        axes = self.axes_of(data.rank)
        remaining = [axis for axis in order if self.keepdims or axis not in axes]
        operator = replace(self, axes=tuple(sorted(moved_axis(axis, order) for axis in axes)))
        result_order = tuple(sorted(remaining).index(axis) for axis in remaining)
        return Relayout(operator, (order,), (result_order,))

    def axes_of(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank) if self.axes is None else sorted({normalize_axis(axis, rank) for axis in self.axes}))


@dataclass(frozen=True)
class Summing(Reduction):
    """Adds the raw integers, and leaves their zero point to the rescaling."""

    rounding: str | None = None

    def canonicalize(self, data: Array) -> Array:
        axes = self.axes_of(data.ndim)
        count = math.prod(data.shape[axis] for axis in axes)
        return self.finish(np.sum(data, axes, np.int32, keepdims=self.keepdims), count, data.dtype.name)

    def finish(self, sums: Array, count: int, dtype: str) -> Array:
        """The results, from sums of `count` integers that still include their zero point."""
        raise NotImplementedError

    def finish_in_float32(self, sums: Array, count: int, dtype: str, divisor: int) -> Array:
        """FLOAT32_EVEN: sum * k + (z_y - count * z_x * k), where k = (s_x / s_y) * (1 / divisor)."""
        slope = np.float32(self.input.scale / self.output.scale) * np.float32(1 / divisor)
        offset = np.float32(self.output.zero_point) - np.float32(count) * np.float32(self.input.zero_point) * slope
        return OutputStage.of(dtype, self.output).clamp(round_small_ties_even(sums.astype(np.float32) * slope + offset))


@dataclass(frozen=True)
class Mean(Summing, name="mean"):
    """By default the division is folded into the mantissa.

    With one of `rescale`'s other roundings, the raw sum is rescaled, and the input's zero point is rounded by itself.
    """

    def finish(self, sums: Array, count: int, dtype: str) -> Array:
        stage = OutputStage.of(dtype, self.output)
        if self.rounding is None:
            return stage(round_twice(sums - count * self.input.zero_point, self.multiplier(max(count, 1))))
        if self.rounding == "FLOAT32_EVEN":
            return self.finish_in_float32(sums, count, dtype, count)
        source, destination = np.float32(self.input.scale), np.float32(self.output.scale)
        origin = np.float32(self.input.zero_point) * source / destination
        steps = rescale(sums, source / (np.float32(count) * destination), self.rounding)
        return stage(steps - int(origin + np.copysign(np.float32(0.5), origin)))

    def multiplier(self, count: int) -> Multiplier:
        """s_x / s_y / count. To keep precision, the mantissa is shifted up by log2(count) before it is divided."""
        ratio = Multiplier.of(self.input.scale / self.output.scale)
        shift = min(count.bit_length() - 1, 32, 31 + int(ratio.exponent))
        return Multiplier((ratio.mantissa << shift) // count, ratio.exponent - shift)


@dataclass(frozen=True)
class Sum(Summing, name="sum"):
    """Rounds DOUBLE by default. FLOAT32 is sum * k + (-z_x * k) * count, each step in float32, with ties away."""

    def finish(self, sums: Array, count: int, dtype: str) -> Array:
        stage, ratio = OutputStage.of(dtype, self.output), self.input.scale / self.output.scale
        if self.rounding == "FLOAT32_EVEN":
            return self.finish_in_float32(sums, count, dtype, 1)
        if self.rounding == "FLOAT32":
            offset = np.float32(-self.input.zero_point) * np.float32(ratio) * np.float32(count)
            steps = sums.astype(np.float32) * np.float32(ratio) + offset
            return stage(round_ties_away(np.clip(steps, -(2.0**17), 2.0**17), "int32"))
        return stage(rescale(sums - count * self.input.zero_point, ratio))


@dataclass(frozen=True)
class Product(Reduction, name="prod"):
    def canonicalize(self, data: Array) -> Array:
        """The product is rescaled by s_x / s_y^(1/n) and rounded once for each of its n factors, so order matters."""
        axes = self.axes_of(data.ndim)
        result = self.result_type(TensorType.of(data))
        count = math.prod(data.shape[axis] for axis in axes)
        stage = OutputStage.of(result.dtype, self.output)
        if count == 0:
            return stage(rescale(np.ones(result.shape, np.int32), 1 / self.output.scale))
        order = [*axes, *(axis for axis in range(data.ndim) if axis not in axes)]
        factors = data.transpose(order).reshape(count, result.size)
        multiplier = self.input.scale / self.output.scale ** (1 / count)

        def step(product: Array, factor: Array) -> Array:
            return rescale(product * centred(factor, self.input, "int64"), multiplier, "WIDE")

        product = centred(factors[0], self.input, "int64")
        if count > 1:
            (product,) = scan(step, [product], [factors[1:]])
        return stage(rescale(product, multiplier, "WIDE")).reshape(result.shape)


@constructor
def mean(
    data: Expression,
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    axis: Any = None,
    keepdims: bool = False,
) -> Expression:
    """The mean over one axis, several or all. The division is folded into the rescaling, which rounds DOUBLE."""
    source = read_quantization(input_scale, input_zero_point)
    destination = read_quantization(output_scale, output_zero_point)
    return Mean(source, destination, read_axes(axis), bool(keepdims))(data)


def read_axes(axis: Any) -> tuple[int, ...] | None:
    return None if axis is None else tuple(int(entry) for entry in np.ravel(axis))
