"""A residual that has fewer channels than the outputs, and counts as zero in the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Pointer, Value, join, shuffle
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import Residual


@dataclass(frozen=True)
class PaddedResidual(Residual):
    depth: int  # the residual's channels
    channels: int  # the outputs'
    starts: tuple[int, ...]  # the first channel of each of the kernel's vectors

    name = "padded add"

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        theirs = join([self._read(builder, extra, cell, outputs.lanes // len(cells)) for cell in cells])
        return self.formula(builder, [outputs], [theirs])

    def _read(self, builder: Builder, residual: Pointer, cell: Cell, lanes: int) -> Value:
        """A vector that would reach past the pixel's end is read from further back, and shifted."""
        pixel, channel = divmod(cell.offset, self.channels)
        least, most = channel.bounds()
        zeros, count = Value.constant(0, "float32", lanes), min(lanes, self.depth)
        last = self.depth - count  # the last channel from which `count` can be read
        if least >= self.depth:
            return zeros
        first = channel if most <= last else builder.index(builder.value(channel).minimum(last), last + 1)
        loaded = builder.bind((residual + pixel * self.depth + first).load(count))

        def shifted(places: int) -> Value:
            return shuffle([loaded, zeros.pick(range(count))], np.minimum(np.arange(lanes) + places, count))

        vector = shifted(0)
        for start in self.starts:
            if max(least, last + 1) <= start <= most and start - lanes < self.depth:
                vector = builder.bind((builder.value(channel) >= start).select(shifted(start - last), vector))
        return vector
