"""Convolution and dense layers on int8 tensor cores, as a product of packed weights and the data where it lies.

Operands go from the caches straight into registers, so warps never wait for each other. That works because a sum may
take its terms in any order, and the instruction's rows may stand for any channels: the weights are packed so that a
thread reads adjacent bytes of one pixel's window, and ends up with adjacent channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.backend.cuda.builder import WARP, CudaBuilder
from relay_qext.backend.cuda.kernels.finishing import GridFusibleKernel, Limit, Runs, inside, within
from relay_qext.backend.cuda.kernels.tiling import CHANNELS, DEPTH, PIXELS, WarpTile, choose_tile
from relay_qext.codegen import Index, Pointer, Value
from relay_qext.codegen.index import flatten, unflatten
from relay_qext.codegen.views import Position
from relay_qext.graph import Array
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.loops import count_tiles
from relay_qext.kernel.window import Window

WEIGHT_BYTES, DATA_BYTES, _SUMS = 16, 8, 4  # what one thread holds of a tensor-core instruction's operands
QUAD = 4  # the threads that share a pixel's data, or a channel's weights
# So many warps hide each other's loads, and leave a thread 128 registers. One with more than a few sums would spill.
_RESIDENT_WARPS, _FEW_SUMS = 16, 32


def weight_offset(weights: Array) -> int | None:
    """What to subtract from every weight so that all fit int8, or None if their range is too wide."""
    low, high = int(weights.min()), int(weights.max())
    return None if high - low > 255 else min(low + 128, 0) + max(high - 127, 0)


@dataclass(frozen=True)
class Thread:
    """Where a thread stands, and what it reads and accumulates."""

    builder: CudaBuilder
    warp: tuple[Index, Index]  # within its group, by pixels and by channels
    quad: Index  # within its warp
    member: Index  # within its quad
    data: Pointer
    pixel: Index  # the one whose data it reads, in the tile's first block of pixels
    weights: Pointer  # its bytes of the first fragment; fragments are WARP * WEIGHT_BYTES apart
    sums: Pointer  # [block of pixels, channel, half]
    data_sums: Pointer  # sum(x), for the weight offset


class TensorCoreProduct(GridFusibleKernel):
    """A fragment is one instruction's weights, and a block is its pixels.

    Weights of 9 bits use sum(x * w) = sum(x * (w - offset)) + offset * sum(x). The last sum is a product with ones.
    """

    def __init__(self, kind: str, window: Window, filters: Filters, offset: int) -> None:
        super().__init__(kind, window, filters)
        self.offset, self.depth = offset, filters.weights[0].size
        self.tile = tile = self._choose_tile()
        self.run = 2 * tile.channels
        self.step_count = count_tiles(self.depth, tile.depth * DEPTH)
        self.columns = count_tiles(self.pitch, tile.channel_warps * tile.channels * CHANNELS) * tile.channel_warps
        self.channels = np.arange(self.columns * tile.channels * CHANNELS)

    def apply(self, data: Array) -> Array:
        return self(data, self._packed_weights(), self.filters.table(self.channels))

    def emit_thread(self, builder: CudaBuilder, operands: Sequence[Pointer], result: Pointer) -> None:
        data, weights, table = operands[:3]
        tile = self.tile
        warps = tile.pixel_warps, tile.channel_warps
        builder.group_size = WARP * math.prod(warps)
        if _SUMS * tile.pixels * (tile.channels + bool(self.offset)) <= _FEW_SUMS:
            builder.resident_groups = _RESIDENT_WARPS // math.prod(warps)
        groups = count_tiles(self.pixels, tile.pixel_warps * tile.pixels * PIXELS), self.columns // tile.channel_warps
        with builder.work_items((*groups, *warps, WARP // QUAD, QUAD)) as (down, across, y, x, quad, member):
            column = across * tile.channel_warps + x
            first_pixel = (down * tile.pixel_warps + y) * (tile.pixels * PIXELS)
            channel = column * (tile.channels * CHANNELS) + quad * self.run
            entries = self.entries(builder, table, channel)
            sums, data_sums = self._start(builder, entries)
            column_fragments = self.step_count * tile.depth * tile.channels
            weights += (column * (column_fragments * WARP) + quad * QUAD + member) * WEIGHT_BYTES
            # A quad reads the data of the instruction's column `quad`, and holds sums of columns 2 * member + half.
            pixel = first_pixel + quad % 2 * QUAD + quad // 2
            self._accumulate(Thread(builder, (y, x), quad, member, data, pixel, weights, sums, data_sums))

            def pixel_at(position: Position) -> tuple[Index, list[Limit]]:
                pixel = first_pixel + position[0] * PIXELS + position[1] * QUAD + member
                return pixel, [(pixel, self.pixels)]

            def sum_at(position: Position, index: Index) -> Value:
                block, half = position
                total = (sums + (block * self.run + index) * 2 + half).load()
                return total + (data_sums + block * _SUMS + half).load() * self.offset if self.offset else total

            self.finish(builder, operands, result, entries, Runs((tile.pixels, 2), channel, pixel_at, sum_at))

    def _choose_tile(self) -> WarpTile:
        return choose_tile(self.pixels, self.pitch, self.depth, math.gcd(self.window.data_shape[3], 16))

    def _start(self, builder: CudaBuilder, entries: Pointer) -> tuple[Pointer, Pointer]:
        sums = builder.registers("int32", self.tile.pixels * _SUMS * self.tile.channels)
        data_sums = builder.registers("int32", self.tile.pixels * _SUMS)
        with builder.unrolled(self.tile.pixels, self.run, 2) as (block, index, half):
            start = self.epilogue.start(entries + index * self.epilogue.entry_bytes)
            (sums + (block * self.run + index) * 2 + half).store(start)
        builder.fill(data_sums, 0, 4 * self.tile.pixels * _SUMS)
        return sums, data_sums

    def _accumulate(self, thread: Thread) -> None:
        builder, tile, run_bytes = thread.builder, self.tile, self.tile.depth * DATA_BYTES
        fragments = tile.batched_steps * tile.depth * tile.channels
        factors = builder.registers("int8", fragments * WEIGHT_BYTES)
        terms = builder.registers(thread.data.dtype, tile.batched_steps * tile.pixels * run_bytes)
        with builder.loop(self.step_count // tile.batched_steps) as batch:
            with builder.unrolled(fragments) as (fragment,):
                source = thread.weights + (batch * fragments + fragment) * (WARP * WEIGHT_BYTES)
                builder.read(factors + fragment * WEIGHT_BYTES, source, WEIGHT_BYTES)
            with builder.when(builder.value(batch).equals(0)):
                builder.await_operands()
            with builder.unrolled(tile.batched_steps, tile.pixels) as (step, block):
                target = terms + (step * tile.pixels + block) * run_bytes
                self._gather(thread, target, block, (batch * tile.batched_steps + step) * QUAD + thread.member)
            self._multiply(thread, factors, terms)

    def _multiply(self, thread: Thread, factors: Pointer, terms: Pointer) -> None:
        """One batch of steps, from registers: factors [step, part, row], and terms [step, block of pixels, part]."""
        builder, tile, product = thread.builder, self.tile, f"product_{terms.dtype}"
        ones = builder.registers("int8", WEIGHT_BYTES)
        builder.fill(ones, 1, WEIGHT_BYTES)
        with builder.unrolled(tile.batched_steps, tile.depth, tile.pixels) as (step, part, block):
            term = terms + ((step * tile.pixels + block) * tile.depth + part) * DATA_BYTES
            with builder.unrolled(tile.channels) as (row,):
                factor = factors + ((step * tile.depth + part) * tile.channels + row) * WEIGHT_BYTES
                builder.call(product, thread.sums + (block * tile.channels + row) * _SUMS, factor, term)
            if self.offset:
                builder.call(product, thread.data_sums + block * _SUMS, ones, term)

    def _gather(self, thread: Thread, target: Pointer, block: Index, run: Index) -> None:
        """Read run number `run` of the bytes in a pixel's window into `target`. Past the window's end they are 0."""
        builder, run_bytes = thread.builder, self.tile.depth * DATA_BYTES
        count = builder.access_width(thread.data, self.window.data_shape[3], run_bytes)
        with builder.unrolled(run_bytes // count) as (number,):
            piece, target = run * (run_bytes // count) + number, target + number * count
            source, image_limits = self._locate(thread, block, piece, count)
            window_limit = piece, self.depth // count
            builder.fill(target, 0, count)
            if image_limits:
                with within(builder, window_limit):
                    builder.fill(target, int(self.filters.padding.number), count)
            builder.read(target, source, count, inside(builder, window_limit, *image_limits))

    def _locate(self, thread: Thread, block: Index, piece: Index, count: int) -> tuple[Pointer, list[Limit]]:
        """Where a piece of `count` bytes of a window lies, and the limits outside which it is padding."""
        window = self.window
        _, height, width, channels = window.data_shape
        pixel = thread.pixel + block * PIXELS
        if pixel.bounds()[1] >= self.pixels:  # the last tile's spare pixels repeat the last real one
            pixel = thread.builder.index(thread.builder.value(pixel).minimum(self.pixels - 1), self.pixels)
        if window.is_pointwise:
            return thread.data + pixel * channels + piece * count, []
        image, *output = unflatten(pixel, self.shape[:3])
        *tap, part = unflatten(piece, (*window.size, channels // count))
        y, x = (output[i] * window.strides[i] + tap[i] * window.dilation[i] - window.padding[i] for i in (0, 1))
        source = thread.data + flatten((image, y, x), window.data_shape[:3]) * channels + part * count
        return source, [(y, height), (x, width)]

    def _packed_weights(self) -> Array:
        """[column of tiles, step, part, row, quad, member, word of data, channel, byte]: each thread's 16 bytes."""
        tile, weights = self.tile, self.filters.weights.reshape(self.pitch, -1) - self.offset
        missing = len(self.channels) - self.pitch, self.step_count * tile.depth * DEPTH - self.depth
        weights = np.pad(weights, [(0, count) for count in missing]).astype(np.int8)
        channel_axes = self.columns, WARP // QUAD, tile.channels, 2
        weights = weights.reshape(*channel_axes, self.step_count, QUAD, tile.depth, 2, 4)
        return np.ascontiguousarray(weights.transpose(0, 4, 6, 2, 1, 5, 7, 3, 8))
