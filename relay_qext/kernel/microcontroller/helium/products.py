"""Sums of products by VMLADAVA, which folds a whole vector's products into one ordinary register."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value, intrinsic, join
from relay_qext.kernel.loops import fold_lanes
from relay_qext.kernel.microcontroller.products import Products, Sums, Tile
from relay_qext.kernel.restraints import pinned

_MOST_ZEROS = 2048  # in a layer's packed weights


@dataclass(frozen=True)
class FoldedProducts(Products):
    """Sixteen signed bytes at a time. Any other factors are widened to eight halves as they are loaded."""

    is_native: bool

    @property
    def takes_bytes(self) -> bool:
        return self.factors.data_dtype == "int8" and not self.factors.weight_offset

    @property
    def depth(self) -> int:
        return 16 if self.takes_bytes else 8

    @property
    def tiles(self) -> list[Tile]:
        """Only even registers can hold a sum. One pixel suffices, since the core overlaps each load with a product."""
        return [Tile(1, 4)]

    @property
    def dropped(self) -> int:
        factors, zeros = self.factors, -self.factors.depth % self.depth
        can_drop = factors.depth > self.depth and not factors.keeps_bytes
        return zeros if can_drop and zeros * factors.channels > _MOST_ZEROS else 0

    def unrolled_steps(self, tile: Tile) -> int:
        """A load reaches 127 elements from its pointer."""
        return 8 if self.takes_bytes else 4

    def instructions(self, tile: Tile) -> float:
        return 1 + 2 * tile.channels

    def pack(self, weights: NDArray[np.int8]) -> NDArray[Any]:
        """Loaded as words, bytes can lie four times as far from the pointer."""
        rows = np.ascontiguousarray(weights).reshape(*weights.shape[:2], -1)
        return rows.view(np.int32) if self.takes_bytes else rows

    def begin(self, starts: Sequence[Value]) -> list[Value]:
        return [Value.constant(0, "int32")] * 4

    def multiply(self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer) -> None:
        data = builder.bind(operands[0][0].astype("int8" if self.takes_bytes else "int16"))
        for channel, total in enumerate(sums[0]):
            if self.takes_bytes:
                factors = (weights + 4 * channel).load(4).view("int8")
            else:
                factors = (weights + 8 * channel).load(8).astype("int16") + self.factors.weight_offset
            total.assign(self._fold(builder, total.value, data, factors))

    def multiply_last(
        self, builder: Builder, sums: Sums, operands: Sequence[Sequence[Value]], weights: Pointer
    ) -> None:
        """The repeated lanes of the data are cleared, so whatever lies before a channel's weights may meet them."""
        if not self.dropped:
            self.multiply(builder, sums, operands, weights)
            return
        dtype = "int8" if self.takes_bytes else "int16"
        mask = Value.vector([0] * self.dropped + [-1] * (self.depth - self.dropped), dtype)
        data = builder.bind(operands[0][0].astype(dtype) & mask)
        for channel, total in enumerate(sums[0]):
            first = weights.view("int8") + (channel * (self.depth - self.dropped) - self.dropped)
            factors = first.load(self.depth).astype(dtype) + self.factors.weight_offset
            total.assign(self._fold(builder, total.value, data, factors))

    def end(self, builder: Builder, sums: Sequence[Value], starts: Sequence[Value]) -> list[Value]:
        return [join(sums) + starts[0]]

    def _fold(self, builder: Builder, total: Value, left: Value, right: Value) -> Value:
        if not self.is_native:
            return total + fold_lanes(
                builder, Value.__add__, builder.bind(left.astype("int32") * right.astype("int32"))
            )
        is_unsigned = subtracts = exchanges = total.like(0)
        total = intrinsic("arm.mve.vmldava", "int32", 1, is_unsigned, subtracts, exchanges, total, left, right)
        return pinned(builder, total)  # so that loads and products alternate, which the core overlaps
