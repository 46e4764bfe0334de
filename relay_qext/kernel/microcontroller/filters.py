"""A layer's constants, as a microcontroller keeps them: bytes for the weights, and a small table for each channel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Definition, Epilogue
from relay_qext.kernel.epilogue.staircase import Integers
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.requantization import FixedPoint
from relay_qext.op.linear import Linear
from relay_qext.quant.fixed_point import limits


@dataclass(frozen=True, eq=False)
class ByteFilters:
    """A kernel multiplies the data as it lies. Its zero point goes into the start of each sum."""

    core: Core
    weights: Integers  # OHWI, less their zero point, and 0 for a channel whose result is a constant
    weight_offset: int  # taken off every weight, so that it fits a byte
    zero_point: int  # the data's, and so the value of its padding
    is_wide: bool  # whether the sums need 64 bits
    epilogue: Epilogue
    out_dtype: str

    @classmethod
    def of_layer(
        cls, core: Core, layer: Linear, data_dtype: str, weights: Integers, bias: Array
    ) -> "ByteFilters | None":
        """`weights` are centred. None if they span more than a byte."""
        zero_point = layer.input.zero_point
        reach = _reach(weights, data_dtype, zero_point)
        accumulator = layer.accumulator_for(data_dtype)
        is_wide = accumulator == "int64" and int(np.abs(reach).max()) >= 2**31
        epilogue: Epilogue | None = None
        if layer.output is not None and not is_wide:
            slopes, biases = (np.broadcast_to(values, len(weights)) for values in (layer.multipliers(), bias))
            rounding, stage = layer.rounding_for(data_dtype), layer.stage_for(data_dtype)
            epilogue = FixedPoint.of(core, slopes, rounding, stage, biases.astype(np.int64), reach)

        def finish(sums: Array) -> Array:
            return layer.finish(sums.astype(accumulator), bias, data_dtype)

        return cls._of(core, weights, zero_point, is_wide, finish, epilogue)

    @classmethod
    def of_sums(
        cls, core: Core, data_dtype: str, zero_point: int, weights: Integers, dtype: str
    ) -> "ByteFilters | None":
        """For the bare sums of products, as `dtype`."""
        is_wide = dtype == "int64" and int(np.abs(_reach(weights, data_dtype, zero_point)).max()) >= 2**31
        return cls._of(core, weights, zero_point, is_wide, lambda sums: sums.astype(dtype), None)

    @classmethod
    def _of(
        cls,
        core: Core,
        weights: Integers,
        zero_point: int,
        is_wide: bool,
        finish: Callable[[Array], Array],
        epilogue: Epilogue | None,
    ) -> "ByteFilters | None":
        least, greatest = int(weights.min(initial=0)), int(weights.max(initial=0))
        if greatest - least > 255 or (is_wide and zero_point):
            return None
        offset = min(max(greatest - 127, 0), least + 128)
        sum_dtype = "int64" if is_wide else "int32"
        epilogue = epilogue or Definition.of(core, finish, len(weights), sum_dtype)
        out_dtype = finish(np.zeros(len(weights), sum_dtype)).dtype.name
        return cls(
            core, weights * epilogue.gains[:, None, None, None], offset, zero_point, is_wide, epilogue, out_dtype
        )

    def as_bytes(self, weights: Integers) -> NDArray[np.int8]:
        return (weights - self.weight_offset).astype(np.int8)

    def table(self, channels: NDArray[Any], data_offset: int = 0) -> NDArray[np.uint8]:
        """The epilogue's table for these channels, if the kernel adds `data_offset` to each element."""
        return self.epilogue.pack(channels, -(self.zero_point + data_offset) * self.weights.sum((1, 2, 3)))


def _reach(weights: Integers, data_dtype: str, zero_point: int) -> Integers:
    """[2, channel]: the least and the greatest sum of products that any data can give."""
    low, high = (limit - zero_point for limit in limits(data_dtype))
    positive, negative = np.maximum(weights, 0).sum((1, 2, 3)), np.minimum(weights, 0).sum((1, 2, 3))
    return np.array([positive * low + negative * high, positive * high + negative * low])
