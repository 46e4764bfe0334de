"""A convolution by the byte dot product, although a few of its weights need 9 bits.

A uint8 layer's weights, less their zero point, span 256 values, and mostly only the extreme ones lie outside int8. Each
of those is split into a sum of bytes, and the steps that hold the further parts run once more.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relay_qext.codegen import Pointer
from relay_qext.graph import Array
from relay_qext.kernel.convolution.accumulation import Accumulators, unrolled_steps
from relay_qext.kernel.convolution.crossing import CROSSED_STEPS
from relay_qext.kernel.convolution.filters import Filters, byte_parts
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.window import Window


class SplitConvolution(TiledConvolution):
    """In each panel, the weights of the repeated steps follow those of all the others."""

    def __init__(self, kind: str, window: Window, filters: Filters, shares: int = 1) -> None:
        first, *others = byte_parts(filters.weights)
        super().__init__(kind, window, replace(filters, weights=first), shares=shares)
        self.unroll = CROSSED_STEPS if self.tile.is_crossed else unrolled_steps(filters.dot, self.run_steps, shares)
        turns = [
            (step, part[:, :, step : step + self.unroll])
            for part in map(self._as_steps, others)
            for step in range(0, self.sum_steps, self.unroll)
        ]
        self.repeated = [(step, weights) for step, weights in turns if weights.any()]
        growth = self.sum_steps + len(self.repeated) * self.unroll
        self.panel_weights = self.panel_weights // self.sum_steps * growth
        self.cycles *= growth / self.sum_steps

    def _steps(self) -> Array:
        return np.concatenate([super()._steps(), *(weights for _, weights in self.repeated)], 2)

    def _after_last_step(self, sums: Accumulators, corners: Sequence[Pointer], weights: Pointer) -> None:
        (row_stride, run_stride), depth = self._run_strides, self.filters.dot.depth
        for number, (step, _) in enumerate(self.repeated):
            run, within = divmod(step, self.run_steps)
            start = run // self.runs_per_row * row_stride + run % self.runs_per_row * run_stride + within * depth
            position = self.sum_steps + number * self.unroll
            sums.advance([corner + start for corner in corners], weights + position * self.panel * depth)
