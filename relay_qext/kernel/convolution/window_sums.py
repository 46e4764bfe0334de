"""The sum of the data under each pixel's window, with which weights of 9 bits can go through a byte dot product.

    Σ x * w = Σ x * (w - offset) + offset * Σ x

A uint8 layer's weights, less their zero point, span 256 values, so one offset brings them all within int8.
"""

import operator
from collections.abc import Sequence

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.kernel.isa import InstructionSet
from relay_qext.kernel.loops import fold_lanes, load_partly


def window_sum(
    builder: Builder, instructions: InstructionSet, runs: Sequence[tuple[int, int]], corner: Pointer, length: int
) -> Value:
    """The window consists of runs of `length` bytes. `runs` holds their count and stride, for each axis."""
    width = 4 * instructions.lanes
    total = builder.variable(Value.constant(0, "int32", instructions.lanes))
    whole, rest = divmod(length, width)

    def add(source: Pointer, count: int) -> None:
        ones = Value.vector([1] * count + [0] * (width - count), "int8")
        total.assign(instructions.dot(builder, total.value, load_partly(builder, source, count, width), ones))

    with builder.nest([count for count, _ in runs]) as position:
        run = corner + sum(index * stride for index, (_, stride) in zip(position, runs, strict=True))
        if whole:
            with builder.loop(whole) as vector:
                add(run + vector * width, width)
        if rest:
            add(run + whole * width, rest)
    return fold_lanes(builder, operator.add, total.value)
