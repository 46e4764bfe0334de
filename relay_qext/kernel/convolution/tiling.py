"""Chooses a convolution's tiles from its shape and the register file, by a small model of the core."""

import math
from dataclasses import dataclass

from relay_qext.kernel.isa import Dot
from relay_qext.kernel.loops import count_tiles
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

_EPILOGUE_CYCLES, _TILE_CYCLES, _STRIP_CYCLES = 3, 10, 60


@dataclass(frozen=True)
class Tile:
    """A block of outputs whose sums stay in registers."""

    rows: int
    columns: int
    vectors: int
    cycles: float  # for the whole layer


def choose_tile(machine: Machine, dot: Dot, positions: tuple[int, int], channels: int, steps: int) -> Tile:
    """`steps` is the number of dot instructions that make one sum."""
    height, width = positions
    spare = machine.instructions.registers - dot.instructions  # a broadcast, and a product where the dot is not fused
    candidates = []
    for vectors in range(1, min(count_tiles(channels, machine.lanes), 8) + 1):
        # Data that is held for several steps takes half a vector for each pixel, and paired pixels double the weights.
        per_pixel = vectors + (dot.steps_per_load > 1) / 2
        most_pixels = max(1, min(int((spare - vectors * dot.pixels) / per_pixel) // dot.pixels * dot.pixels, 14))
        for columns in range(1, min(width, most_pixels) + 1):
            for rows in range(1, min(height, most_pixels // columns) + 1):
                pixels = count_tiles(rows * columns, dot.pixels) * dot.pixels
                dots, loads = pixels * vectors * dot.instructions, pixels / dot.steps_per_load + 1.5 * vectors
                step = (
                    max(dots / 2, loads / 2, (dots + loads + 2) / 4, machine.dot_latency / dot.instructions**2)
                    + loads / 16
                )
                count = count_tiles(height, rows) * count_tiles(width, columns)
                count *= count_tiles(channels, vectors * machine.lanes)
                cycles = count * (steps * step + count_tiles(pixels * vectors, 4) * 4 * _EPILOGUE_CYCLES + _TILE_CYCLES)
                candidates.append(Tile(rows, columns, vectors, cycles))
    return min(candidates, key=lambda tile: (tile.cycles, tile.rows))


def choose_strip(
    machine: Machine, window: Window, tile: Tile, row_bytes: int, weight_bytes: int, parallel: bool
) -> int:
    """How many output rows to compute from one staged copy of their data.

    Every strip reads all the weights, so strips are small only while the weights stay in the second-level cache.
    """
    height = window.positions[0]
    # Part of each cache is left for whatever else is in use.
    first_level, second_level = machine.first_level_cache_bytes // 2, machine.second_level_cache_bytes * 3 // 4
    budget = first_level if weight_bytes <= second_level else second_level
    row_cycles = tile.cycles / (count_tiles(height, tile.rows) * tile.rows)

    def cycles(rows: int) -> float:
        strips, staged = count_tiles(height, rows), window.span(0, rows) * row_bytes
        work = count_tiles(rows, tile.rows) * tile.rows * row_cycles + staged / 32 + weight_bytes / 256 + _STRIP_CYCLES
        total = strips * window.data_shape[0]
        imbalance = (total % 2) / total / 2 if parallel and total > 1 else 0
        return strips * work * (1 + imbalance + 0.02 * max(0.0, math.log2(staged / budget)))

    heights = [min(rows, height) for rows in range(tile.rows, height + tile.rows, tile.rows)]
    fitting = [rows for rows in heights if window.span(0, rows) * row_bytes <= second_level]
    return min(fitting or heights[:1], key=cycles)
