"""A matrix product too large for the caches alone to feed. Its warps fetch each operand once, into shared memory.

Shared memory is a ring of stages. Each holds the operands of one step, and asynchronous copies fill it ahead of the
products. A stage consists of units, each 16 bytes for every lane of a warp, in the order in which registers take them.
"""

from relay_qext.backend.cuda.builder import WARP
from relay_qext.backend.cuda.kernels.finishing import inside, within
from relay_qext.backend.cuda.kernels.product import QUAD, WEIGHT_BYTES, TensorCoreProduct, Thread
from relay_qext.backend.cuda.kernels.tiling import CHANNELS, DEPTH, PIXELS, WarpTile
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.codegen import Index
from relay_qext.kernel.loops import count_tiles

_TILE = WarpTile(channels=4, pixels=8, depth=2, batched_steps=1, channel_warps=2, pixel_warps=2)
_STAGES = 3  # which fill the 48 KiB that primitives.cuh declares
_UNITS = 8  # that one warp reads of the weights in a step, and as many of the data
_FEWEST_STEPS = 8  # with fewer, filling the ring costs more than it saves
_MOST_PADDING = 1.15  # the channels that the tiles cover, relative to the layer's


class StagedProduct(TensorCoreProduct):
    @property
    def repays(self) -> bool:
        """Whether the layer has whole steps, enough of them, and tiles for every processor that are mostly full."""
        steps, rest = divmod(self.depth, _TILE.depth * DEPTH)
        if rest or steps < _FEWEST_STEPS or self.window.data_shape[3] % WEIGHT_BYTES or self.offset:
            return False
        groups = count_tiles(self.pixels, _TILE.pixel_warps * _TILE.pixels * PIXELS) * self.columns
        groups //= _TILE.channel_warps
        return groups >= MACHINE.processors and self.columns * _TILE.channels * CHANNELS <= _MOST_PADDING * self.pitch

    def _choose_tile(self) -> WarpTile:
        return _TILE

    def _accumulate(self, thread: Thread) -> None:
        builder = thread.builder
        if builder.access_width(thread.data) < WEIGHT_BYTES:  # a slice at an odd address
            super()._accumulate(thread)
            return
        factors, terms = (builder.registers(dtype, _UNITS * WEIGHT_BYTES) for dtype in ("int8", thread.data.dtype))
        builder.await_operands()
        with builder.unrolled(_STAGES - 1) as (step,):
            self._fetch(thread, step)
        with builder.loop(self.step_count) as step:
            # Past this, every warp's copies for the step have landed, and none still reads the stage before it.
            builder.call(f"await_stages<{_STAGES - 2}>")
            with builder.unrolled(_UNITS) as (unit,):
                for registers, side in (factors, thread.warp[1]), (terms, thread.warp[0] + _TILE.channel_warps):
                    slot = builder.value(_slot(thread, step, side, unit))
                    builder.call("read_staged", registers + unit * WEIGHT_BYTES, slot)
            self._fetch(thread, step + (_STAGES - 1))
            self._multiply(thread, factors, terms)

    def _fetch(self, thread: Thread, step: Index) -> None:
        """Each of the two warps that share an operand copies half of it."""
        builder = thread.builder
        down, across = thread.warp
        with within(builder, (step, self.step_count)), builder.unrolled(_UNITS // 2) as (number,):
            fragment, block = down * (_UNITS // 2) + number, across * (_UNITS // 2) + number
            weights = thread.weights + (step * _UNITS + fragment) * (WARP * WEIGHT_BYTES)
            builder.call("stage", builder.value(_slot(thread, step, across, fragment)), weights)
            source, limits = self._locate(thread, block, step * QUAD + thread.member, WEIGHT_BYTES)
            slot = builder.value(_slot(thread, step, down + _TILE.channel_warps, block))
            if (is_data := inside(builder, *limits)) is None:
                builder.call("stage", slot, source)
            else:
                builder.call(
                    "stage_or_fill", slot, source, is_data, builder.value(int(self.filters.padding.number) % 256)
                )
        builder.call("end_stage")


def _slot(thread: Thread, step: Index, side: Index, unit: Index) -> Index:
    """A thread's slot in shared memory. `side` counts the weights of each column of warps, then each row's data."""
    sides = _TILE.channel_warps + _TILE.pixel_warps
    return ((step % _STAGES * sides + side) * _UNITS + unit) * WARP + thread.quad * QUAD + thread.member
