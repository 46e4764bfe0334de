"""Chooses a warp's tile of a matrix product, by a small model of a large GPU."""

import itertools
from dataclasses import dataclass

from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.kernel.loops import count_tiles

# The shape of one tensor-core instruction.
CHANNELS, PIXELS, DEPTH = 16, 8, 32

OUTPUT_INSTRUCTIONS = 12  # for the epilogue of one output
_WARP_INSTRUCTIONS = 80  # for a warp to find its position
_ISSUED_PER_CYCLE = 3  # instructions, by one processor
_PRODUCT_CYCLES = 1.6  # of one tensor-core instruction
_MOST_PRODUCTS, _MOST_BATCHED = 16, 16  # the channels times pixels of a tile, and the steps of a batch

# The registers in which a thread holds one instruction's sums, weights and data.
_SUM_REGISTERS, _WEIGHT_REGISTERS, _DATA_REGISTERS = 4, 4, 2
_OTHER_REGISTERS = 24  # for addresses and counters


@dataclass(frozen=True)
class WarpTile:
    """The part of a product that one warp computes, in units of the instruction's shape."""

    channels: int
    pixels: int
    depth: int  # of one step
    batched_steps: int  # the steps whose loads are all issued before their products
    channel_warps: int  # a group is channel_warps by pixel_warps warps, which share data and weights
    pixel_warps: int


def choose_tile(pixels: int, channels: int, depth: int, piece_bytes: int) -> WarpTile:
    """The tile with the fewest estimated cycles. The data can be read in contiguous pieces of `piece_bytes`."""
    candidates = []
    for across, down, deep in itertools.product((1, 2, 4), (1, 2, 4, 8), (1, 2)):
        if across * down > _MOST_PRODUCTS:
            continue
        steps, columns = count_tiles(depth, deep * DEPTH), count_tiles(channels, across * CHANNELS)
        spare_registers = MACHINE.operand_registers - _SUM_REGISTERS * across * down
        step_registers = deep * (_WEIGHT_REGISTERS * across + _DATA_REGISTERS * down)
        batched = _largest_divisor(steps, min(max(1, spare_registers // step_registers), _MOST_BATCHED))
        warps = columns * count_tiles(pixels, down * PIXELS) / MACHINE.processors  # for each processor
        channel_warps = columns if columns < 6 else _largest_divisor(columns, 3)
        # A small layer gets small groups, so that they reach every processor.
        group_warps = 8 if warps > 16 else 4 if warps > 4 else 1
        pixel_warps = max(1, group_warps // channel_warps)
        tile = WarpTile(across, down, deep, batched, channel_warps, pixel_warps)
        candidates.append((_cycles(tile, warps, steps, piece_bytes), tile))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)


def _cycles(tile: WarpTile, warps: float, steps: int, piece_bytes: int) -> float:
    """The time of one processor: the longer of working and of waiting for loads, and a third of the shorter."""
    sums = _SUM_REGISTERS * tile.channels * tile.pixels
    weight_loads = tile.depth * tile.channels  # in a step
    data_loads = tile.pixels * count_tiles(8 * tile.depth, piece_bytes)  # a thread holds 8 bytes for each instruction
    products = steps * weight_loads * tile.pixels

    # The cache delivers 128 bytes in a cycle, which is one register for each lane.
    step_memory = _WEIGHT_REGISTERS * weight_loads + _DATA_REGISTERS * max(tile.depth * tile.pixels, data_loads)
    memory = steps * step_memory + 8 * (tile.pixels + tile.channels)  # the stores, and the epilogue's table
    loading = steps * (weight_loads + 8 * data_loads)  # a load of data must first find its place in the window
    instructions = 2 * products + loading + sums * OUTPUT_INSTRUCTIONS + _WARP_INSTRUCTIONS
    busy = warps * max(instructions / _ISSUED_PER_CYCLE, _PRODUCT_CYCLES * products, memory)

    # Warps that are resident together wait together, once for each batch and once more for the table.
    step_registers = _WEIGHT_REGISTERS * weight_loads + _DATA_REGISTERS * tile.depth * tile.pixels
    registers = sums + tile.batched_steps * step_registers + 8 * tile.channels + _OTHER_REGISTERS
    waves = max(1, warps / min(MACHINE.resident_warps, MACHINE.lane_registers // registers))
    waiting = waves * ((steps // tile.batched_steps + 1) * MACHINE.load_latency + 2 * instructions)
    return max(busy, waiting) + min(busy, waiting) / 3
