"""A layer's constants, as a microcontroller keeps them: bytes for the weights, and a small table for each channel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Pointer, Value
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Cell, Definition, Epilogue
from relay_qext.kernel.epilogue.staircase import Integers
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.products import Factors
from relay_qext.kernel.microcontroller.requantization import FixedPoint
from relay_qext.op.linear import Linear
from relay_qext.quant.fixed_point import limits, saturate, widen
from relay_qext.quant.soft_float import can_round_in_integers, round_float_product


@dataclass(frozen=True, eq=False)
class ByteFilters:
    """A kernel multiplies the data as it lies. Its zero point goes into the start of each sum."""

    core: Core
    data_dtype: str
    zero_point: int  # the data's, and so the value of its padding
    weights: Integers  # OHWI, less their zero point, and 0 for a channel whose result is a constant
    weight_offset: int  # taken off every weight, so that it fits a byte
    is_wide: bool  # whether the kernel must sum in 64 bits
    epilogue: Epilogue
    out_dtype: str

    @classmethod
    def of(cls, core: Core, data_dtype: str, zero_point: int, weights: Integers, dtype: str) -> "ByteFilters | None":
        """For the bare sums of products, in 32 bits if those hold them. None if the weights span more than a byte."""
        least, greatest = int(weights.min(initial=0)), int(weights.max(initial=0))
        is_wide = dtype == "int64" and int(np.abs(_reach(weights, data_dtype, zero_point)).max()) >= 2**31
        if greatest - least > 255 or (is_wide and zero_point):
            return None
        offset = min(max(greatest - 127, 0), least + 128)
        stored = "int64" if is_wide else "int32"
        epilogue = Definition.of(core, lambda sums: sums, len(weights), stored)
        return cls(core, data_dtype, zero_point, weights, offset, is_wide, epilogue, stored)

    def finished_by(self, layer: Linear, bias: Array) -> "ByteFilters | None":
        """With the layer's bias and requantization in the epilogue. None if that would take floating point."""
        channels, dtype = len(self.weights), self.data_dtype
        if layer.output is not None and not self.is_wide:
            slopes, biases = (np.broadcast_to(values, channels) for values in (layer.multipliers(), bias))
            reach, stage = _reach(self.weights, dtype, self.zero_point), layer.stage_for(dtype)
            fixed = FixedPoint.of(self.core, slopes, layer.rounding_for(dtype), stage, biases.astype(np.int64), reach)
            if fixed:
                weights = self.weights * fixed.gains[:, None, None, None]
                return replace(self, weights=weights, epilogue=fixed, out_dtype=stage.dtype)

        def finish(sums: Array) -> Array:
            return layer.finish(sums.astype(layer.accumulator_for(dtype)), bias, dtype)

        definition = Definition.of(self.core, finish, channels, self.out_dtype)
        if any(result.dtype.kind == "f" for node in definition.rule.nodes() for result in node.results):
            return None
        return replace(self, epilogue=definition, out_dtype=definition.rule.outputs[0].dtype.name)

    def finish_apart(self, layer: Linear, sums: Array, bias: Array) -> Array:
        """The layer's result from the bare sums, by primitives. FLOAT takes a short integer form if it can."""
        dtype, multipliers = self.data_dtype, layer.multipliers()
        sums = sums.astype(layer.accumulator_for(dtype))
        largest = int(np.abs(_reach(self.weights, dtype, self.zero_point)).max()) + max(map(abs, bias.ravel().tolist()))
        if layer.rounding_for(dtype) != "FLOAT" or not can_round_in_integers(largest, multipliers):
            return layer.finish(sums, bias, dtype)
        total = sums + bias.astype(sums.dtype)
        return layer.stage_for(dtype)(saturate(round_float_product(widen(total), multipliers), 31))

    @property
    def factors(self) -> Factors:
        largest_sum = int(np.abs(self.weights).sum((1, 2, 3)).max()) * max(map(abs, limits(self.data_dtype)))
        has_least_byte = bool(self.weights.min() - self.weight_offset == -128)
        depth, channels = self.weights[0].size, len(self.weights)
        return Factors(self.data_dtype, depth, channels, self.weight_offset, largest_sum, has_least_byte)

    def as_bytes(self, weights: Integers) -> NDArray[np.int8]:
        return (weights - self.weight_offset).astype(np.int8)

    def table(self, channels: NDArray[Any], data_offset: int = 0) -> NDArray[np.uint8]:
        """The epilogue's table for these channels, if the kernel adds `data_offset` to each element."""
        return self.epilogue.pack(channels, -(self.zero_point + data_offset) * self.weights.sum((1, 2, 3)))

    def start(self, entry: Pointer, vector: int = 0) -> Value:
        """The first value of a vector of sums. Wide sums, which have no zero point to make up for, begin at 0."""
        if self.is_wide:
            return Value.constant(0, "int32", self.core.lanes)
        return self.epilogue.start(entry + vector * self.epilogue.entry_bytes)

    def store(
        self, builder: Builder, totals: Sequence[Sequence[Value]], entry: Pointer, target: Pointer, channels: int
    ) -> None:
        """Finish the totals, by pixel and by vector, and write so many channels of each of these adjacent pixels."""
        lanes = self.core.lanes
        for vector, first in enumerate(range(0, channels, lanes)):
            for pixel, sums in enumerate(totals):
                cell = Cell(sums[vector], entry + vector * self.epilogue.entry_bytes, Index(), min(lanes, channels))
                outputs = self.epilogue.results(builder, [cell]).pick(range(cell.count))
                (target + pixel * len(self.weights) + first).store(outputs)


def _reach(weights: Integers, data_dtype: str, zero_point: int) -> Integers:
    """[2, channel]: the least and the greatest sum of products that any data can give."""
    low, high = (limit - zero_point for limit in limits(data_dtype))
    positive, negative = np.maximum(weights, 0).sum((1, 2, 3)), np.minimum(weights, 0).sum((1, 2, 3))
    return np.array([positive * low + negative * high, positive * high + negative * low])
