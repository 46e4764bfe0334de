"""Chooses a convolution's tiles from its shape and the register file, by a small model of the core."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from relay_qext.kernel.isa import Dot
from relay_qext.kernel.loops import count_tiles
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

ISSUED_PER_CYCLE = 2  # dot instructions, and likewise loads
_DECODED_PER_CYCLE = 4  # instructions of any kind
_LOOP_INSTRUCTIONS = 2  # to count and to branch
_WEIGHT_LOAD_COST = 1.5  # relative to a load of data
_LOAD_PENALTY = 1 / 16  # cycles, so that of two tiles with the same bound the one with fewer loads wins
_MOST_VECTORS, _MOST_PIXELS = 8, 14  # of a tile

# Cycles beside the products: for the epilogue of one vector, to begin a tile, and to begin a strip.
_EPILOGUE_CYCLES, _TILE_CYCLES, _STRIP_CYCLES = 3, 2, 60
# An epilogue needs registers: constants for each vector of channels, and temporaries. It is slower if it must spill.
_CROWDED_SLOWDOWN, _EPILOGUE_CONSTANTS, _EPILOGUE_TEMPORARIES = 1.15, 2, 3
_ADDING_CYCLES = 1.5  # for each round of adding up a vector's shares
# A crossed tile's epilogue first adds two vectors, and its dots leave no idle cycles for it to run in.
_CROSSED_SLOWDOWN = 4 / 3
STAGED_BYTES_PER_CYCLE, _WEIGHT_BYTES_PER_CYCLE = 32, 256
_MOVED_BYTES_PER_CYCLE = 2  # from one core to another
THREADED_SHARE = 0.25  # the weight of a loss that only a run on several threads has
_OVERFLOW_PENALTY = 0.02  # the slowdown each time a strip doubles beyond its share of the cache


@dataclass(frozen=True)
class Tile:
    """A block of outputs whose sums stay in registers."""

    rows: int
    columns: int
    vectors: int
    cycles: float  # for the whole layer
    is_crossed: bool = False  # see `crossing`


def choose_tile(
    machine: Machine,
    dot: Dot,
    positions: tuple[int, int],
    channels: int,
    steps: int,
    shares: int = 1,
    pairs_steps: bool = False,
) -> Tile:
    candidates = fitting_tiles(
        machine, dot, positions, channels, steps, _EPILOGUE_CYCLES, channels, shares, pairs_steps
    )
    return min(candidates, key=lambda tile: (tile.cycles, tile.rows))


def fitting_tiles(
    machine: Machine,
    dot: Dot,
    positions: tuple[int, int],
    channels: int,
    steps: int,
    epilogue_cycles: float,
    widest: int,
    shares: int,
    pairs_steps: bool,
) -> Iterator[Tile]:
    """`steps` is the number of dot instructions that make one sum. A tile has at most `widest` channels.

    `pairs_steps` tells whether the data of each two steps is adjacent, as a crossed tile needs it.
    """
    height, width = positions
    spare = machine.instructions.registers - dot.instructions  # a broadcast, and a product where the dot is not fused
    most_vectors = min(count_tiles(widest, machine.lanes), _MOST_VECTORS)
    shapes = [(vectors, False) for vectors in range(most_vectors if shares > 1 else 1, most_vectors + 1)]
    if pairs_steps and channels <= machine.lanes and dot.broadcasts_integers and dot.instructions == shares == 1:
        shapes.append((1, True))
    for vectors, is_crossed in shapes:
        # A pixel takes a register for each vector of sums, and half of one if its data is held for several steps.
        # One step's weights take `sums` registers too, or twice that where the instruction pairs pixels.
        sums = vectors + is_crossed
        fitting = int((spare - sums * dot.pixels) / (sums + (0.5 if dot.steps_per_load > 1 else 0)))
        most_pixels = max(1, min(fitting - fitting % dot.pixels, _MOST_PIXELS))
        for columns in range(1, min(width, most_pixels) + 1):
            for rows in range(1, min(height, most_pixels // columns) + 1):
                pixels = count_tiles(rows * columns, dot.pixels) * dot.pixels
                count = count_tiles(height, rows) * count_tiles(width, columns)
                count *= count_tiles(channels, vectors * machine.lanes)
                epilogue = count_tiles(pixels * vectors, 4) * 4 * epilogue_cycles  # four vectors narrow together
                epilogue += pixels * _ADDING_CYCLES * math.log2(shares)
                epilogue *= _CROSSED_SLOWDOWN if is_crossed else 1
                if (pixels + 1 + _EPILOGUE_CONSTANTS) * vectors + _EPILOGUE_TEMPORARIES > spare:
                    epilogue *= _CROWDED_SLOWDOWN
                step = _step_cycles(machine, dot, pixels, sums, shares) / (1 + is_crossed)
                yield Tile(rows, columns, vectors, count * (steps * step + epilogue + _TILE_CYCLES), is_crossed)


def imbalance(pieces: float) -> float:
    """How much more than half of the work the first of two threads gets. The last piece may be a fraction."""
    return 2 * math.ceil(pieces / 2) / pieces - 1


def _step_cycles(machine: Machine, dot: Dot, pixels: int, vectors: int, shares: int) -> float:
    """A step takes as long as its tightest bound: the multipliers, the load ports, the decoder, or the latency."""
    whole, part = (vectors - 1, 1 / shares) if shares > 1 else (vectors, 0)
    dots = pixels * (whole + part) * dot.instructions
    loads = pixels * (min(whole, 1) / dot.steps_per_load + part) + _WEIGHT_LOAD_COST * (whole + part)
    decoding = (dots + loads + _LOOP_INSTRUCTIONS) / _DECODED_PER_CYCLE
    # An unfused dot waits only for its addition, and leaves fewer slots free for loads.
    latency = machine.dot_latency / dot.instructions**2 * min(whole + part, 1)
    bound = max(dots / ISSUED_PER_CYCLE, loads / ISSUED_PER_CYCLE, decoding, latency)
    return bound + loads * _LOAD_PENALTY * dot.instructions**2


def choose_strip(
    machine: Machine, window: Window, tile: Tile, channels: int, row_bytes: int, weight_bytes: int, parallel: bool
) -> int:
    """How many output rows to compute from one staged copy of their data.

    Every strip reads all the weights, so strips are small only while the weights stay in the second-level cache.
    """
    height = window.positions[0]
    # Part of each cache is left for whatever else is in use.
    first_level, second_level = machine.first_level_cache_bytes // 2, machine.second_level_cache_bytes * 3 // 4
    budget = first_level if weight_bytes <= second_level else second_level

    def cycles(rows: int) -> float:
        strips, staged = count_tiles(height, rows), window.span(0, rows) * row_bytes
        overhead = staged / STAGED_BYTES_PER_CYCLE + weight_bytes / _WEIGHT_BYTES_PER_CYCLE + _STRIP_CYCLES
        work = tile.cycles + strips * overhead
        slowdown = _OVERFLOW_PENALTY * max(0.0, math.log2(staged / budget))
        if not parallel or window.data_shape[0] > 1:
            return work * (1 + slowdown)
        if strips == 1:  # threads then share the channels, so that half of the data and results change cores
            moved = (staged + math.prod(window.positions) * channels) / 2
            return work * (1 + slowdown) + THREADED_SHARE * moved / _MOVED_BYTES_PER_CYCLE
        return work * (1 + slowdown + THREADED_SHARE * imbalance(height / rows))

    heights = [min(rows, height) for rows in range(tile.rows, height + tile.rows, tile.rows)]
    fitting = [rows for rows in heights if window.span(0, rows) * row_bytes <= second_level]
    return min(fitting or heights[:1], key=cycles)
