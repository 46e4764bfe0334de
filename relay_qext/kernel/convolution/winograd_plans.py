"""Chooses the strips, blocks and tiles of a convolution by one of Winograd's forms."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

from relay_qext.codegen import size_of
from relay_qext.kernel.convolution.tiling import ISSUED_PER_CYCLE, THREADED_SHARE, Tile, fitting_tiles, imbalance
from relay_qext.kernel.convolution.winograd_forms import FORMS, Form
from relay_qext.kernel.isa import Dot
from relay_qext.kernel.loops import count_tiles, widest_vector
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

_LEAST_DEPTH = 8  # with less, the transforms' vectors are mostly empty
_TILES_TRIED = 6  # for each height of strip, those whose products are the fastest
_EPILOGUE_COST = 6  # in instructions, for a vector of outputs
_STORING_CYCLES = 0.5  # for a vector of sums
_STAGING_CYCLES = 2  # for a vector of words
# Weights stream from the second-level cache if they fit. Otherwise the first block has them from memory, and the later
# ones from the third level.
_NEAR_BYTES_PER_CYCLE, _FAR_BYTES_PER_CYCLE, _COLD_BYTES_PER_CYCLE = 48, 32, 6
_SPILLED_BYTES_PER_CYCLE = 64  # of a block's transformed data and sums, beyond the first-level cache
_OVERFLOW_PENALTY = 0.01  # the slowdown each time a strip doubles beyond half of that cache
_SHARED_PANELS_LOSS = 0.3


@dataclass(frozen=True)
class Plan:
    form: Form
    rows: int  # of the output, in one strip
    tile: Tile  # its columns are patches, which are numbered row by row within a strip
    patches: int  # in a block, which meets the weights once
    cycles: float  # for one image


def plans(machine: Machine, window: Window, channels: int, dot: Dot | None = None) -> list[Plan]:
    """The fastest for each form that suits a layer without groups. `dot` is the one for words, unless it is given."""
    depth, dot = window.data_shape[3], dot or machine.instructions.word_dot
    is_plain = (window.size, window.strides, window.dilation) == ((3, 3), (1, 1), (1, 1))
    if not is_plain or depth % dot.depth or depth < _LEAST_DEPTH:
        return []
    height, width = window.positions
    data_vectors = count_tiles(depth, widest_vector(depth, dot.depth * machine.lanes))
    element_bytes = size_of(dot.data_dtype)
    row_bytes, cache_bytes = element_bytes * (width + 2) * depth, machine.first_level_cache_bytes

    def blocks_of(form: Form, rows: int, tile: Tile, patches: int) -> Iterator[Plan]:
        """`patches` is the number in a strip."""
        panel, strips = tile.vectors * machine.lanes, count_tiles(height, rows)
        panels, together = count_tiles(channels, panel), patches_in_vector(depth, dot.depth * machine.lanes, patches)
        transforms = data_vectors * (form.data_cost + form.points * (together - 1)) / together
        transforms += panels * tile.vectors * (form.sums_cost + _EPILOGUE_COST * form.outputs**2)
        tile_cycles = form.points * tile.cycles / count_tiles(patches, tile.columns)
        staging = strips * (rows + 2) * (width + 2) * data_vectors * _STAGING_CYCLES
        slowdown = _OVERFLOW_PENALTY * max(0.0, math.log2(2 * (rows + 2) * row_bytes / cache_bytes))
        for count in sorted({min(tile.columns * repeats, patches) for repeats in (1, 2, 4, patches)}):
            data_bytes, sum_bytes = (form.points * count * size for size in (element_bytes * depth, 4 * panel))
            if count > tile.columns and data_bytes + sum_bytes > 3 * machine.second_level_cache_bytes:
                break
            spilled = (data_bytes + panels * sum_bytes) * max(1 - cache_bytes / (data_bytes + sum_bytes), 0)
            blocks, products = strips * count_tiles(patches, count), count_tiles(count, tile.columns) * tile_cycles
            cycles = _with_streaming(machine, blocks, products, element_bytes * form.points * depth * channels)
            cycles += blocks * (count * transforms / machine.simple_per_cycle + spilled / _SPILLED_BYTES_PER_CYCLE)
            yield Plan(form, rows, tile, count, (cycles + staging) * (1 + slowdown))

    def plans_of(form: Form, rows: int, widest: int) -> Iterator[Plan]:
        """With panels of at most `widest` channels."""
        patches = count_tiles(rows, form.outputs) * count_tiles(width, form.outputs)
        steps = depth // dot.depth
        tiles = fitting_tiles(machine, dot, (1, patches), channels, steps, _STORING_CYCLES, widest, 1, steps % 2 == 0)
        for tile in heapq.nsmallest(_TILES_TRIED, tiles, key=lambda tile: tile.cycles):
            yield from blocks_of(form, rows, tile, patches)

    def cost(plan: Plan) -> float:
        """Threads share the strips, or else the panels, whose transformed data then changes cores."""
        strips, panels = count_tiles(height, plan.rows), count_tiles(channels, plan.tile.vectors * machine.lanes)
        loss = imbalance(strips) if strips > 1 else min(imbalance(panels) + _SHARED_PANELS_LOSS, 1)
        # An even split saves half of the cycles, less the hand-over. An uneven one forfeits the share `loss` of that.
        gain = max(plan.cycles - machine.parallel_instructions / ISSUED_PER_CYCLE, 0) / 2
        return plan.cycles + (THREADED_SHARE * loss * gain if window.data_shape[0] == 1 else 0)

    def fastest(form: Form) -> Plan:
        most = max(min(machine.second_level_cache_bytes // row_bytes - 2, height), form.outputs)
        heights = {min(rows, height) for rows in range(form.outputs, most + form.outputs, form.outputs)}
        shapes = [(rows, channels) for rows in sorted(heights)] + [(max(heights), count_tiles(channels, 2))]
        return min((plan for shape in shapes for plan in plans_of(form, *shape)), key=cost)

    return [fastest(form) for form in FORMS if min(height, width) >= form.outputs]


def _with_streaming(machine: Machine, blocks: int, cycles: float, weight_bytes: int) -> float:
    """The time of so many blocks, each of which reads all the weights during products that take `cycles`."""
    if weight_bytes <= 2 * machine.second_level_cache_bytes:
        return blocks * max(cycles, weight_bytes / _NEAR_BYTES_PER_CYCLE)
    first, later = (max(cycles, weight_bytes / rate) for rate in (_COLD_BYTES_PER_CYCLE, _FAR_BYTES_PER_CYCLE))
    return first + (blocks - 1) * later


def patches_in_vector(depth: int, lanes: int, patches: int) -> int:
    """How many patches are transformed at once, where the channels of one would leave lanes idle."""
    return widest_vector(patches, lanes // depth) if lanes % depth == 0 else 1
