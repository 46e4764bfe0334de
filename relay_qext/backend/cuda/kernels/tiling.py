"""Chooses a warp's tile of a matrix product, by a small model of a large GPU."""

import itertools
from dataclasses import dataclass

from relay_qext.kernel.loops import count_tiles

# The shape of one tensor-core instruction.
CHANNELS, PIXELS, DEPTH = 16, 8, 32

PROCESSORS = 128
_REGISTERS, _MOST_WARPS = 2048, 48  # of one processor; the registers are for each lane
_OPERAND_REGISTERS = 112  # of one thread, for its sums and the loads in flight
_LOAD_LATENCY = 500
_OUTPUT_INSTRUCTIONS, _WARP_INSTRUCTIONS = 12, 80


@dataclass(frozen=True)
class WarpTile:
    """In units of the instruction's shape."""

    channels: int
    pixels: int
    depth: int  # of one step
    batched_steps: int  # whose loads are all issued before their products
    channel_warps: int  # the warps of a group, which share data and weights
    pixel_warps: int


def choose_tile(pixels: int, channels: int, depth: int, piece_bytes: int) -> WarpTile:
    """`piece_bytes` of data are adjacent in memory."""
    candidates = []
    for across, down, deep in itertools.product((1, 2, 4), (1, 2, 4, 8), (1, 2)):
        if across * down > 16:
            continue
        steps, columns = count_tiles(depth, deep * DEPTH), count_tiles(channels, across * CHANNELS)
        most_batched = max(1, (_OPERAND_REGISTERS - 4 * across * down) // (deep * (4 * across + 2 * down)))
        batched = max(count for count in range(1, min(most_batched, 16) + 1) if steps % count == 0)
        warps = columns * count_tiles(pixels, down * PIXELS) / PROCESSORS
        channel_warps = max(count for count in range(1, 6 if columns < 6 else 4) if columns % count == 0)
        pixel_warps = max(1, (8 if warps > 16 else 4 if warps > 4 else 1) // channel_warps)
        tile = WarpTile(across, down, deep, batched, channel_warps, pixel_warps)
        candidates.append((_cycles(tile, warps, steps, piece_bytes), tile))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _cycles(tile: WarpTile, warps: float, steps: int, piece_bytes: int) -> float:
    """For one processor, which in a cycle issues about three instructions and loads 128 bytes."""
    sums, weight_loads = 4 * tile.channels * tile.pixels, tile.depth * tile.channels
    data_loads, products = tile.pixels * count_tiles(8 * tile.depth, piece_bytes), steps * weight_loads * tile.pixels
    memory = steps * (4 * weight_loads + 2 * max(tile.depth * tile.pixels, data_loads)) + 8 * (
        tile.pixels + tile.channels
    )
    instructions = (
        2 * products + steps * (weight_loads + 8 * data_loads) + sums * _OUTPUT_INSTRUCTIONS + _WARP_INSTRUCTIONS
    )
    busy = warps * max(instructions / 3, 1.6 * products, memory)
    registers = sums + tile.batched_steps * (4 * weight_loads + 2 * tile.depth * tile.pixels) + 8 * tile.channels + 24
    waves = max(1, warps / min(_MOST_WARPS, _REGISTERS // registers))
    waiting = waves * ((steps // tile.batched_steps + 1) * _LOAD_LATENCY + 2 * instructions)
    return max(busy, waiting) + min(busy, waiting) / 3
