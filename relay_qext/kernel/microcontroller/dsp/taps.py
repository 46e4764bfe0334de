"""Depthwise products by SMLAD: a channel's elements from two rows share a register."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.microcontroller.dsp.instructions import Halves
from relay_qext.kernel.microcontroller.taps import Taps


@dataclass(frozen=True)
class PairedTaps(Taps):
    """A last row without a partner is multiplied as on any scalar core."""

    halves: Halves

    @property
    def rows(self) -> int:
        return 2

    def pack(self, weights: NDArray[np.int8]) -> NDArray[np.int8]:
        """A word holds two columns: one in its even bytes, and the next in its odd ones."""
        channels, _, rows, columns = weights.shape
        if rows == 1:
            return super().pack(weights)
        padded = np.pad(weights[:, 0], [(0, 0), (0, 0), (0, columns % 2)])
        return padded.reshape(channels, 2, -1, 2).transpose(0, 2, 1, 3).reshape(channels, -1)

    def weight(self, packed: Pointer, rows: int, column: int) -> Value:
        if rows == 1:
            return super().weight(packed, rows, column)
        word = (packed + column // 2 * 4).load(4).view("int32")
        return self.halves.extend(word, bool(column % 2), offset=self.weight_offset)

    def column(self, elements: Sequence[Value]) -> Value:
        if len(elements) == 1:
            return super().column(elements)
        lower, upper = (element.astype("int32").view("uint32") for element in elements)
        return (lower & 0xFFFF | upper << 16).view("int32")

    def multiply(self, builder: Builder, total: Value, column: Value, weight: Value, rows: int) -> Value:
        if rows == 1:
            return super().multiply(builder, total, column, weight, rows)
        return self.halves.multiply(builder, total, column, weight)
