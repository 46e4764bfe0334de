"""The order of a depthwise kernel's products.

A dot instruction sums adjacent elements within a lane, but a depthwise convolution never sums across channels. So
each lane is filled with one channel's values from several rows of the same column.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.kernel.window import Window


@dataclass(frozen=True)
class Band:
    """`rows` adjacent rows of the output, for a dot instruction that takes `depth` terms."""

    window: Window
    rows: int
    depth: int
    in_order: bool = False  # sum row by row, as the weights lie; otherwise column by column, with fewer live vectors

    @cached_property
    def groups(self) -> list[tuple[int, ...]]:
        """The data rows that the band reads, cut into groups that share a lane."""
        needed = sorted({row for y in range(self.rows) for row in self._tap_rows(y)})
        return [tuple(needed[first : first + self.depth]) for first in range(0, len(needed), self.depth)]

    @cached_property
    def terms(self) -> list[tuple[int, int, int]]:
        """Each dot instruction of a column of outputs: its horizontal tap, its group of rows, and its output row."""
        triples = list(np.ndindex(self.window.size[1], len(self.groups), self.rows))
        if self.in_order:
            triples.sort(key=lambda triple: triple[1])
        return [(tap, group, y) for tap, group, y in triples if set(self.groups[group]) & set(self._tap_rows(y))]

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        """From OHWI to [channel, term, row of the group], with zero for a row outside the output's window."""
        packed = np.zeros((len(weights), len(self.terms), self.depth), weights.dtype)
        for number, (tap, group, y) in enumerate(self.terms):
            for slot, row in enumerate(self.groups[group]):
                if row in self._tap_rows(y):
                    packed[:, number, slot] = weights[:, self._tap_rows(y).index(row), tap, 0]
        return packed

    def _tap_rows(self, y: int) -> list[int]:
        return [y * self.window.strides[0] + tap * self.window.dilation[0] for tap in range(self.window.size[0])]
