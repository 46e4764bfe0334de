"""Multiplies 8-bit tensors: the exact product, through a proved epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Index, Setting, Value, splat
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Cell, Epilogue, requantizing_epilogue
from relay_qext.kernel.isa import InstructionSet
from relay_qext.op.binary import Mul
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage


def product_epilogue(
    instructions: InstructionSet,
    dtype: str,
    zero_points: tuple[int, int],
    count: int,
    slope: Array,
    rounding: str,
    stage: OutputStage,
) -> Epilogue | None:
    """For sums of `count` centred products: like a layer of one channel, with no bias and no weights to take a gain."""
    corners = count * np.outer(*(np.array(limits(dtype)) - zero_point for zero_point in zero_points))
    biases, most_gains = np.zeros(1, np.int64), np.ones(1, np.int64)
    reach = np.array([corners.min()]), np.array([corners.max()])
    epilogue = requantizing_epilogue(instructions, np.ravel(slope), rounding, stage, biases, reach, most_gains)
    return epilogue if epilogue and epilogue.gains[0] == 1 else None


def start_of(epilogue: Epilogue) -> Setting:
    """The initial sum of an epilogue of one channel."""
    return Setting(np.array(epilogue.starts[0]).astype(np.int32).item())


@dataclass(frozen=True)
class Product:
    epilogue: Epilogue  # of one channel, so it needs no table
    zero_points: tuple[Setting, Setting]
    start: Setting

    name = "multiply"

    @classmethod
    def prove(cls, instructions: InstructionSet, layer: Mul, dtype: str) -> "Product | None":
        zero_points = layer.lhs.zero_point, layer.rhs.zero_point
        stage = layer.stage_for(dtype)
        epilogue = product_epilogue(instructions, dtype, zero_points, 1, layer.multiplier(), layer.rounding, stage)
        if epilogue is None:
            return None
        return cls(epilogue, (Setting(zero_points[0]), Setting(zero_points[1])), start_of(epilogue))

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        cells = []
        for pair in zip(lefts, rights, strict=True):
            left, right = (
                value.astype("int32") - splat(builder.number_of(point), "int32", value.lanes)
                for value, point in zip(pair, self.zero_points, strict=True)
            )
            product = self.epilogue.instructions.short_product(left, right)
            cells.append(Cell(product + left.splat(builder.number_of(self.start)), None, Index(), left.lanes))
        return self.epilogue.results(builder, cells)
