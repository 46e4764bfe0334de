"""The register tile of a matrix product: sums for a few pixels by a few vectors of output channels."""

import math
from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value, shuffle
from relay_qext.graph import Array
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.isa import Dot, convert
from relay_qext.kernel.loops import in_every_lane
from relay_qext.kernel.restraints import define_restraints, hidden_zero


def unrolled_steps(dot: Dot, steps: int, shares: int) -> int:
    return shares * math.gcd(steps, dot.steps_per_load)


class Accumulators:
    """The sums of one tile. A sum takes `steps` dot instructions, and each `advance` emits `unroll` of them.

    If the last vector has few channels, it can give each of them several lanes, its `shares`. Those sum as many
    adjacent steps in one instruction, and are added up at the end.
    """

    def __init__(
        self, builder: Builder, filters: Filters, pixels: int, starts: Sequence[Value], steps: int, shares: int = 1
    ) -> None:
        self.builder, self.filters, self.pixels, self.shares = builder, filters, pixels, shares
        self.instructions, self.dot = filters.instructions, filters.dot
        self.unroll = unrolled_steps(self.dot, steps, shares)
        if shares > 1:
            channel, share = np.divmod(np.arange(self.instructions.lanes), shares)
            spread = shuffle([starts[-1], starts[-1].like(0)], np.where(share, self.instructions.lanes, channel))
            starts = [*starts[:-1], builder.bind(spread)]
            define_restraints(builder)
            self.zero = hidden_zero(builder)  # or the narrow loads would be cut from the wide ones, which then spill
        rows: Sequence[Sequence[Value]]
        if self.dot.pixels == 1:
            rows = [starts] * pixels
        else:  # two rows of variables hold two pixels' sums, in the matrix instruction's order
            two_rows = list(zip(*(_paired(start, start) for start in starts), strict=True))
            rows = two_rows * math.ceil(pixels / 2)
        self.sums = [[builder.variable(start) for start in row] for row in rows]

    def advance(self, sources: Sequence[Pointer], weights: Pointer) -> None:
        """Multiply the data at each pixel's source by the weights, which lie as [step, channel, depth]."""
        builder, dot, vectors = self.builder, self.dot, len(self.sums[0])
        width = self.instructions.lanes * dot.depth
        # Where the instruction can pick its data from a register, one load serves all the unrolled steps.
        picks = self.unroll > self.shares
        held = [builder.bind(source.load(self.unroll * dot.depth)) for source in sources] if picks else []
        if self.shares > 1:
            self._multiply_shares(sources, weights + (vectors - 1) * width)
        for step in range(self.unroll):
            whole = range(vectors - 1 if self.shares > 1 else vectors)
            loads = [(weights + (step * vectors + vector) * width).load(width) for vector in whole]
            factors = [builder.bind(convert(load, dot.weight_dtype)) for load in loads]
            if held:
                data = [vector.pick(range(step * dot.depth, (step + 1) * dot.depth)) for vector in held]
            else:
                data = [(source + step * dot.depth).load(dot.depth) for source in sources]
            if dot.pixels == 1:
                self._multiply(data, factors)
            else:
                self._multiply_pairs(data, factors)

    def results(self) -> list[list[Value]]:
        """The sums, indexed by pixel and then by vector of channels."""
        rows = [[total.value for total in row] for row in self.sums]
        if self.shares > 1:
            rows = [[*row[:-1], self._added_up(row[-1])] for row in rows]
        if self.dot.pixels == 2:
            pairs = [list(map(_unpaired, first, second)) for first, second in zip(rows[::2], rows[1::2], strict=True)]
            rows = [[both[pixel] for both in pair] for pair in pairs for pixel in range(2)]
        return rows[: self.pixels]

    def _multiply(self, data: list[Value], factors: list[Value]) -> None:
        for row, elements in zip(self.sums, data, strict=True):
            repeated = self.builder.bind(in_every_lane(elements, self.instructions.lanes))
            for total, factor in zip(row, factors, strict=False):
                total.assign(self.filters.accumulate(self.builder, total.value, repeated, factor))

    def _multiply_shares(self, sources: Sequence[Pointer], weights: Pointer) -> None:
        builder, dot, lanes = self.builder, self.dot, self.instructions.lanes
        factor = builder.bind(convert(weights.load(lanes * dot.depth), dot.weight_dtype))
        for (*_, total), source in zip(self.sums, sources, strict=True):
            words = (source + self.zero).load(self.shares * dot.depth).view("int32")
            repeated = builder.bind(words).pick(np.arange(lanes) % self.shares).view(source.dtype)
            total.assign(self.filters.accumulate(builder, total.value, repeated, factor))

    def _added_up(self, total: Value) -> Value:
        """Each channel's shares as one sum. The sums are repeated to fill the vector."""
        lanes = np.arange(total.lanes)
        for power in range(self.shares.bit_length() - 1):
            total = self.builder.bind(total.wrapping("Add", total.pick(lanes ^ (1 << power))))
        return total.pick(lanes * self.shares % total.lanes)

    def _multiply_pairs(self, data: list[Value], factors: list[Value]) -> None:
        for first in range(0, len(data), 2):
            both = [data[first], data[min(first + 1, len(data) - 1)]]
            pair = self.builder.bind(shuffle(both, range(2 * self.dot.depth)))
            for half in range(2):
                for total, factor in zip(self.sums[first + half], factors, strict=True):
                    channels = factor.pick(range(half * factor.lanes // 2, (half + 1) * factor.lanes // 2))
                    total.assign(self.instructions.matrix_product(self.builder, total.value, pair, channels))


def _paired_order(lanes: int) -> np.ndarray:
    """From [pixel, channel] to [pair of channels, pixel, channel of the pair]."""
    return np.arange(2 * lanes).reshape(2, -1, 2).transpose(1, 0, 2).ravel()


def _paired(first: Value, second: Value) -> list[Value]:
    return [shuffle([first, second], half) for half in _paired_order(first.lanes).reshape(2, -1)]


def _unpaired(first: Value, second: Value) -> list[Value]:
    return [shuffle([first, second], half) for half in np.argsort(_paired_order(first.lanes)).reshape(2, -1)]


def with_shares(weights: Array, lanes: int, shares: int) -> Array:
    """[..., step, channel, depth], with the last vector of every `shares`th step holding those of the next ones too."""
    step, channel = np.indices(weights.shape[-3:-1])
    first = weights.shape[-2] - lanes
    own, share = np.divmod(channel - first, shares)
    is_moved = (channel >= first) & (step % shares == 0)
    return weights[..., np.where(is_moved, step + share, step), np.where(is_moved, first + own, channel), :]
