"""Multiplies 8-bit tensors: the exact product, through a proved epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Index, Setting, Value, join, splat
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Cell, Definition, Epilogue, requantizing_epilogue
from relay_qext.kernel.isa import InstructionSet
from relay_qext.op.activation import Prelu
from relay_qext.op.binary import Mul
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale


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

    @classmethod
    def defined(cls, instructions: InstructionSet, layer: Mul, dtype: str) -> "Product":
        """By the definition's own steps, for a multiplier that has no cheaper form."""
        stage, multiplier = layer.stage_for(dtype), layer.multiplier()
        epilogue = Definition.of(instructions, lambda product: stage(rescale(product, multiplier, layer.rounding)), 1)
        return cls(epilogue, (Setting(layer.lhs.zero_point), Setting(layer.rhs.zero_point)), Setting(0))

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


@dataclass(frozen=True)
class Rectifier:
    """PRELU, as a choice between two products: with its slope below the zero point, and with 1 from there on."""

    below: Product
    above: Product

    name = "prelu"

    @classmethod
    def prove(cls, instructions: InstructionSet, layer: Prelu, dtype: str) -> "Rectifier | None":
        below = Product.prove(instructions, Mul(layer.input, layer.alpha, layer.output, None), dtype)
        unit = Mul(layer.input, Quantization.of(1.0, 0), layer.output, None)
        above = Product.prove(instructions, unit, dtype) or Product.defined(instructions, unit, dtype)
        return cls(below, above) if below else None

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        data = join(lefts)
        is_below = data < data.splat(builder.number_of(self.below.zero_points[0]))
        kept = self.above(builder, lefts, [right.like(1) for right in rights])
        return is_below.select(self.below(builder, lefts, rights), kept)
