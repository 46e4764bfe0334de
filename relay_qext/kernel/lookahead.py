"""Fetches weights into the second-level cache ahead of their use, evenly over a kernel's products.

The constants lie in the order of their first use. So a stream that runs past a layer's own weights fetches those of the
next layers, which would otherwise wait for the last-level cache. Past the end of the constants it does no harm.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from relay_qext.codegen import Index, Pointer
from relay_qext.kernel.loops import count_tiles
from relay_qext.kernel.machine import Machine

_BYTES_PER_CYCLE = 2  # of the next layers' weights, which is far below what any memory delivers
_LONGEST_BURST = 8  # in cache lines. More would hold up the kernel's own loads

# A tile calls it with the number of a step, and how many steps it takes from there on.
Fetch = Callable[[Index, int], None]


@dataclass(frozen=True)
class Lookahead:
    """A kernel meets each panel of its weights in each strip of its rows, with a few tiles that take some steps.

    The default fetches nothing.
    """

    first: int = 0  # where the stream begins, in bytes from the start of the weights
    tiles: int = 1  # after which it begins again
    tile_bytes: int = 0
    step_bytes: int = 0  # 0 if a tile's bytes are so few that it fetches them at once
    line_bytes: int = 1

    @classmethod
    def of(
        cls, machine: Machine, cycles: float, strips: int, panels: int, panel_bytes: int, tiles: int, steps: int
    ) -> Self:
        if tiles == 1:  # the processor follows a plain stream better by itself
            return cls()
        budget, weight_bytes = machine.second_level_cache_bytes * 3 // 4, panels * panel_bytes
        if strips == 1 or weight_bytes > budget:  # each strip fetches the weights anew
            first, tiles, cycles = panel_bytes, panels * tiles, cycles / strips
        else:
            first, tiles = weight_bytes, strips * panels * tiles
        tile_bytes = count_tiles(weight_bytes - first + min(budget, int(cycles * _BYTES_PER_CYCLE)), tiles)
        step_bytes = count_tiles(tile_bytes, steps) if tile_bytes > _LONGEST_BURST * machine.cache_line_bytes else 0
        return cls(first, tiles, tile_bytes, step_bytes, machine.cache_line_bytes)

    def begin_tile(self, weights: Pointer, tile: Index) -> Fetch:
        """`tile` counts through the whole layer."""
        place = weights.view("uint8") + self.first + tile % self.tiles * self.tile_bytes
        if not self.step_bytes:
            self._fetch(place, self.tile_bytes)
        return lambda step, count: self._fetch(place + step * self.step_bytes, count * self.step_bytes)

    def _fetch(self, place: Pointer, count: int) -> None:
        for offset in range(0, count, self.line_bytes):
            (place + offset).prefetch()
