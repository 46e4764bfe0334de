"""The inner loop of a depthwise convolution: one vector of channels, for several adjacent outputs of a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value


@dataclass(frozen=True)
class Taps:
    """Takes the window's rows in groups, of which one instruction multiplies a whole column. Here a group is a row."""

    lanes: int
    registers: int
    weight_offset: int  # a weight is its stored byte plus this

    @property
    def rows(self) -> int:
        """In a group. The last group may have fewer."""
        return 1

    def most_outputs(self, columns: int) -> int:
        """Beside the sums live a row's weights, a column of the data, and two pointers or else a product."""
        spare = self.registers - (2 if self.lanes > 1 else 3 + self.rows)
        return min(max(spare - columns, spare // 2), 8)

    def pack(self, weights: NDArray[np.int8]) -> NDArray[np.int8]:
        """One group, from [vector, lane, row, column] to a row of bytes for each vector."""
        return weights.transpose(0, 2, 3, 1).reshape(len(weights), -1)

    def weight(self, packed: Pointer, rows: int, column: int) -> Value:
        return (packed + column * self.lanes).load(self.lanes).astype("int32") + self.weight_offset

    def column(self, elements: Sequence[Value]) -> Value:
        """The operand that holds one element from each row of a group."""
        return elements[0].astype("int32")

    def multiply(self, builder: Builder, total: Value, column: Value, weight: Value, rows: int) -> Value:
        return total + column * weight
