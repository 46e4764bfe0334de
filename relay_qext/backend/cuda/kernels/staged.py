"""A large, deep product, which the caches alone cannot feed. Its warps fetch each operand once, into shared memory.

Shared memory is a ring of stages, each the operands of one step, which asynchronous copies fill ahead of the products.
A stage holds units of 16 bytes for each lane, in the order in which a warp's registers take them.
"""

from relay_qext.backend.cuda.builder import WARP
from relay_qext.backend.cuda.kernels.finishing import inside, within
from relay_qext.backend.cuda.kernels.product import QUAD, WEIGHT_BYTES, TensorCoreProduct, Thread
from relay_qext.backend.cuda.kernels.tiling import CHANNELS, DEPTH, PIXELS, PROCESSORS, WarpTile
from relay_qext.codegen import Index
from relay_qext.kernel.loops import count_tiles

_TILE = WarpTile(channels=4, pixels=8, depth=2, batched_steps=1, channel_warps=2, pixel_warps=2)
_STAGES = 3  # which fill the 48 KiB that primitives.cuh declares
_UNITS = 8  # that one warp reads in a step, of weights and again of data
_FEWEST_STEPS = 8


class StagedProduct(TensorCoreProduct):
    @property
    def repays(self) -> bool:
        """Whether the layer has whole steps, enough of them, and tiles for every processor that are mostly full."""
        steps, rest = divmod(self.depth, _TILE.depth * DEPTH)
        if rest or steps < _FEWEST_STEPS or self.window.data_shape[3] % WEIGHT_BYTES or self.offset:
            return False
        groups = count_tiles(self.pixels, _TILE.pixel_warps * _TILE.pixels * PIXELS) * self.columns // 2
        return groups >= PROCESSORS and self.columns * _TILE.channels * CHANNELS <= 1.15 * self.pitch

    def _choose_tile(self) -> WarpTile:
        return _TILE

    def _accumulate(self, thread: Thread) -> None:
        builder = thread.builder
        if builder.access_width(thread.data) < WEIGHT_BYTES:  # a slice at an odd address
            super()._accumulate(thread)
            return
        factors, terms = (builder.registers(dtype, _UNITS * WEIGHT_BYTES) for dtype in ("int8", thread.data.dtype))
        with builder.unrolled(_STAGES - 1) as (step,):
            self._fetch(thread, step)
        with builder.loop(self.step_count) as step:
            # Past this, every warp's copies for the step have landed, and none still reads the stage before it.
            builder.call(f"await_stages<{_STAGES - 2}>")
            with builder.unrolled(_UNITS) as (unit,):
                for registers, side in (factors, thread.warp[1]), (terms, thread.warp[0] + _TILE.channel_warps):
                    builder.call(
                        "read_staged", registers + unit * WEIGHT_BYTES, builder.value(_slot(thread, step, side, unit))
                    )
            self._fetch(thread, step + (_STAGES - 1))
            self._multiply(thread, factors, terms)

    def _fetch(self, thread: Thread, step: Index) -> None:
        """Each of the two warps that share an operand copies half of it."""
        builder, (down, across) = thread.builder, thread.warp
        with within(builder, (step, self.step_count)), builder.unrolled(_UNITS // 2) as (number,):
            fragment, block = down * (_UNITS // 2) + number, across * (_UNITS // 2) + number
            weights = thread.weights + (step * _UNITS + fragment) * (WARP * WEIGHT_BYTES)
            builder.call("stage", builder.value(_slot(thread, step, across, fragment)), weights)
            source, limits = self._locate(thread, block, step * QUAD + thread.member, WEIGHT_BYTES)
            slot = builder.value(_slot(thread, step, down + _TILE.channel_warps, block))
            if (is_data := inside(builder, *limits)) is None:
                builder.call("stage", slot, source)
            else:
                builder.call("stage_or_fill", slot, source, is_data, builder.value(self.filters.padding_value % 256))
        builder.call("end_stage")


def _slot(thread: Thread, step: Index, side: Index, unit: Index) -> Index:
    """The sides are the weights of each column of warps, and then the data of each row."""
    sides = _TILE.channel_warps + _TILE.pixel_warps
    return ((step % _STAGES * sides + side) * _UNITS + unit) * WARP + thread.quad * QUAD + thread.member
