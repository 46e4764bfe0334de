"""Bilinear resizing of float images, over vectors of channels. It rounds every step as the canonical form does."""

import math
from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Pointer, Value, rounded
from relay_qext.graph import Array
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.finishing import FusibleKernel
from relay_qext.kernel.loops import tile_members, tiles, widest_vector
from relay_qext.kernel.machine import Machine
from relay_qext.op.resize import Sampling

_INSTRUCTIONS_PER_VECTOR = 16


class FloatResize(FusibleKernel):
    """Its operands are the image, and a table for each axis. Each entry has two inputs and their float weights."""

    kind, dtype = "bilinear resize", "float32"
    LEAST_CHANNELS = 4  # fewer do not fill any register

    def __init__(self, machine: Machine, shape: tuple[int, ...], rows: Sampling, columns: Sampling) -> None:
        self.rows, self.columns, self.pitch = rows, columns, shape[3]
        self.shape = shape[0], rows.length, columns.length, self.pitch
        machine = machine.narrowed_to(widest_vector(self.pitch, machine.lanes))
        self.filters = Filters.plain(machine, np.zeros(0, np.float32), self.pitch, in_order=True)
        self.epilogue, self.channels = self.filters.epilogue, tile_members(self.pitch, machine.lanes)
        self.parallel = math.prod(self.shape) / machine.lanes * _INSTRUCTIONS_PER_VECTOR > machine.parallel_instructions

    def apply(self, image: Array) -> Array:
        return self(image, _table(self.rows), _table(self.columns))

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, row_table, column_table = operands[:3]
        batch, height, width, channels = self.shape
        lanes, output = self.filters.instructions.lanes, self.output(operands, results[0])

        def neighbours(entry: Pointer, sampling: Sampling) -> list[tuple[Index, Value]]:
            inputs = [builder.index((entry + side).load(), sampling.extent) for side in range(2)]
            weights = [builder.bind((entry + 2 + side).view("float32").load().broadcast(lanes)) for side in range(2)]
            return list(zip(inputs, weights, strict=True))

        with builder.loop(batch * height, self.parallel) as line:
            image, y = divmod(line, height)
            rows = neighbours(row_table + y * 4, self.rows)
            with builder.loop(width) as x:
                columns = neighbours(column_table + x * 4, self.columns)
                with tiles(builder, channels, lanes) as (_, channel):
                    terms = []
                    for column, column_weight in columns:
                        for row, row_weight in rows:
                            pixel = (image * self.rows.extent + row) * self.columns.extent + column
                            corner = (data + pixel * channels + channel).load(lanes)
                            terms.append(rounded(corner * row_weight * column_weight))
                    offset = (line * width + x) * self.pitch + channel
                    output.store(builder, [Cell(sum(terms[1:], terms[0]), None, offset, lanes)])


def _table(sampling: Sampling) -> Array:
    before, after, weights = sampling.float_neighbours()
    return np.stack([before, after, (1 - weights).view(np.int32), weights.view(np.int32)], 1)
