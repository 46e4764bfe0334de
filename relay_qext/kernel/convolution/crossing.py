"""A tile of one vector of channels, in which each load of data serves two dot instructions.

Otherwise every dot needs a broadcast of its own, and the loads bound the tile. Here one broadcast gives the data of a
step to the even lanes, and that of the next step to the odd ones. Each pixel has two vectors of sums:

    lane       0    1    2    3
    step       s   s+1   s   s+1
    straight   0    1    2    3     (the channels whose weights it meets)
    crossed    1    0    3    2

A channel's sum is its lane of the first, plus the adjacent lane of the second.
"""

from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value
from relay_qext.graph import Array, take
from relay_qext.kernel.convolution.accumulation import Accumulators
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.convolution.tiling import Tile
from relay_qext.kernel.isa import convert

CROSSED_STEPS = 2  # that one broadcast serves


class CrossedAccumulators(Accumulators):
    def __init__(self, builder: Builder, filters: Filters, pixels: int, start: Value) -> None:
        super().__init__(builder, filters, pixels, [start, Value.constant(0, start.dtype, start.lanes)], steps=1)
        self.unroll = CROSSED_STEPS

    def advance(self, sources: Sequence[Pointer], weights: Pointer) -> None:
        builder, dot, lanes = self.builder, self.dot, self.instructions.lanes
        loads = [(weights + number * lanes * dot.depth).load(lanes * dot.depth) for number in range(2)]
        factors = [builder.bind(convert(load, dot.weight_dtype)) for load in loads]
        for row, source in zip(self.sums, sources, strict=True):
            repeated = builder.bind(source.load(2 * dot.depth).view("int64").broadcast(lanes // 2).view(source.dtype))
            for total, factor in zip(row, factors, strict=True):
                total.assign(self.filters.accumulate(builder, total.value, repeated, factor))

    def results(self) -> list[list[Value]]:
        adjacent = np.arange(self.instructions.lanes) ^ 1
        return [[straight.value.wrapping("Add", crossed.value.pick(adjacent))] for straight, crossed in self.sums]


def accumulators(
    builder: Builder, filters: Filters, tile: Tile, pixels: int, starts: Sequence[Value], steps: int, shares: int = 1
) -> Accumulators:
    """Of the kind that the tile needs."""
    if tile.is_crossed:
        return CrossedAccumulators(builder, filters, pixels, starts[0])
    return Accumulators(builder, filters, pixels, starts, steps, shares)


def crossed_weights(weights: Array) -> Array:
    """From [..., step, channel, depth]: each two steps become the straight vector and the crossed one."""
    *outer, steps, lanes, depth = weights.shape
    step, lane = np.indices((steps, lanes))
    sources = ((step & ~1) + lane % 2) * lanes + (lane ^ (step % 2))
    return take(weights.reshape(*outer, -1, depth), sources, axis=len(outer))
