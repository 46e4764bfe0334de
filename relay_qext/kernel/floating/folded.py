"""A convolution whose output channels do not fill whole vectors, with a few lanes for each channel.

A step broadcasts that many adjacent elements of the data, which is still one load, and each lane sums its own share of
the products. The epilogue folds those lanes together, and so makes one full vector of outputs from several of sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Value, join, shuffle
from relay_qext.graph import Array
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.loops import tile_members, tile_start
from relay_qext.kernel.window import Window


@dataclass(frozen=True, eq=False)
class _Folding(Epilogue):
    """Its instruction set has a lane for each channel of a vector. The sums have `narrowed_vectors` times as many."""

    name = "folded"

    def code_state(self) -> dict[str, object]:
        return self._state_without_table()

    def start(self, table: Pointer) -> Value:
        starts = super().start(table)
        channel, share = np.divmod(
            np.arange(starts.lanes * self.instructions.narrowed_vectors), self.instructions.narrowed_vectors
        )
        return shuffle([starts, starts.like(0)], np.where(share, starts.lanes, channel))

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        vectors = [builder.bind(cell.sums) for cell in cells]
        lanes = vectors[0].lanes
        for _ in range(self.instructions.narrowed_vectors.bit_length() - 1):
            pairs = [(vectors[first : first + 2] * 2)[:2] for first in range(0, len(vectors), 2)]
            vectors = [
                builder.bind(shuffle(pair, range(0, 2 * lanes, 2)) + shuffle(pair, range(1, 2 * lanes, 2)))
                for pair in pairs
            ]
        return join(vectors).pick(range(len(cells) * self.instructions.lanes))


def folded_filters(filters: Filters, shares: int) -> Filters:
    """The same float filters, with so many lanes for each channel. That is a power of two."""
    instructions = replace(filters.instructions, lanes=filters.instructions.lanes // shares, narrowed_vectors=shares)
    return replace(
        filters,
        machine=replace(filters.machine, instructions=instructions),
        dot=replace(filters.dot, depth=shares),
        epilogue=_Folding(instructions, filters.epilogue.gains, filters.epilogue.starts, ()),
    )


class FoldedConvolution(TiledConvolution):
    """A run's last step is moved back, since a weight of zero would turn an infinity beyond the window into NaN.

    Where two steps then read the same element, each has half of its weight.
    """

    def __init__(self, kind: str, window: Window, filters: Filters, shares: int = 1) -> None:
        super().__init__(kind, window, filters, shares=shares)
        self.strip = replace(self.strip, reads_past_runs=False)

    def _step_start(self, builder: Builder, step: Index) -> Index:
        return tile_start(builder, step, self.run_length, self.filters.dot.depth)

    def _weights_by_step(self, runs: Array) -> Array:
        members = tile_members(self.run_length, self.filters.dot.depth).ravel()
        return (runs / np.bincount(members).astype(np.float32))[..., members]
