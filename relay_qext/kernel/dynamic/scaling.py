"""From a tile's sums to float32 outputs. Every step is rounded as in the operators' canonical forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value, rounded
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.isa import InstructionSet

_WEIGHT_SUMS, _SCALES = range(2)


@dataclass(frozen=True, eq=False)
class Scaling(Epilogue):
    """(sums - zero point * weight sum) * (row's scale * channel's scale) + bias

    The table's starts are the biases. With blocks, the sums and weight sums are floats that hold the weights' scales.
    """

    name = "scaled"

    @classmethod
    def of(cls, instructions: InstructionSet, weight_sums: Array, scales: NDArray[np.float32] | None) -> Self:
        zeros = np.zeros(len(weight_sums), np.float32)
        rows = (weight_sums,) if scales is None else (weight_sums, np.broadcast_to(scales, zeros.shape))
        return cls(instructions, zeros, zeros, rows)

    @property
    def narrows(self) -> bool:
        return False

    def real(self, sums: Value, entry: Pointer, scale: Value | None = None, zero_point: Value | None = None) -> Value:
        """The product that the sums stand for, given the scale and zero point of their row of data."""
        if zero_point is not None:
            correction = zero_point.astype(sums.dtype) * self.parameter(entry.builder, entry, _WEIGHT_SUMS)
            sums = sums - (rounded(correction) if sums.dtype == "float32" else correction)
        if len(self.rows) > _SCALES:
            scales = self.parameter(entry.builder, entry, _SCALES)
            scale = scales if scale is None else scale * scales
        return sums if scale is None else rounded(sums.astype("float32") * scale)

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        (cell,) = cells
        assert cell.table
        return cell.sums + self.start(cell.table)

    def with_bias(self, table: NDArray[np.uint8], bias: NDArray[np.float32]) -> NDArray[np.uint8] | None:
        """None if the table has a bias already, since the sum of two would be rounded differently."""
        biased, lanes = table.view(np.float32).copy(), self.instructions.lanes
        if biased[:, :lanes].any():
            return None
        biased[:, :lanes] = bias.reshape(-1, lanes)
        return biased.view(np.uint8)
