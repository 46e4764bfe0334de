"""Bilinear resizing of 8-bit images, one axis at a time.

An input row is resized horizontally onto the stack, where it serves all the output rows that are blended from it.
"""

from collections.abc import Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.epilogue import Cell, Definition
from relay_qext.kernel.finishing import Output
from relay_qext.kernel.loops import count_tiles, load_partly, tiles, vectors
from relay_qext.kernel.machine import Machine
from relay_qext.op.resize import Sampling

_BAND_ROWS = 32  # output rows that share the resized input rows, and so one thread's unit of work
_INSTRUCTIONS_PER_VECTOR = 8  # roughly; it only decides whether to use threads


class BilinearResize(Kernel):
    tuned = True

    def __init__(self, machine: Machine, shape: tuple[int, ...], rows: Sampling, columns: Sampling) -> None:
        self.machine, self.name = machine, f"bilinear resize {machine.name}"
        self.batch, self.channels, self.rows, self.columns = shape[0], shape[3], rows, columns
        self.row_length = columns.length * self.channels
        self.stack_bytes = 2 * 4 * self.row_length  # two rows of int32

    def apply(self, image: Array) -> Array:
        """Each axis has a table that gives each output its two neighbouring inputs, and the weight of the second."""
        return self(image, *(np.stack(sampling.integer_neighbours(), 1) for sampling in (self.rows, self.columns)))

    def infer(self, image: TensorType, *tables: TensorType) -> TensorType:
        return TensorType((self.batch, self.rows.length, self.columns.length, self.channels), image.dtype)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, row_table, column_table = operands
        height = self.rows.length
        bands = count_tiles(height, _BAND_ROWS)
        work = self.batch * height * self.row_length / self.machine.lanes * _INSTRUCTIONS_PER_VECTOR
        with builder.loop(self.batch * bands, work > self.machine.parallel_instructions) as band:
            image, number = divmod(band, bands)
            # An output's two input rows are equal or adjacent, so two slots suffice: one for even rows, one for odd.
            resized = builder.stack("int32", 2 * self.row_length)
            held = builder.stack("int32", 2)  # the number of the row in each slot
            held.store(Value.constant(-1, "int32", 2))
            count = builder.value(height - number * _BAND_ROWS).minimum(_BAND_ROWS)
            with builder.loop(builder.index(count, _BAND_ROWS + 1)) as step:
                y = number * _BAND_ROWS + step
                with builder.loop(2) as side:
                    row = builder.index((row_table + y * 3 + side).load(), self.rows.extent)
                    with builder.when(~(held + row % 2).load().equals(builder.value(row))):
                        (held + row % 2).store(builder.value(row))
                        source = data + (image * self.rows.extent + row) * (self.columns.extent * self.channels)
                        self._resize_row(builder, source, column_table, resized + row % 2 * self.row_length)
                slots = [builder.index((row_table + y * 3 + side).load() & 1, 2) for side in range(2)]
                sources = [resized + slot * self.row_length for slot in slots]
                weight = (row_table + y * 3 + 2).load()
                self._blend(builder, sources, weight, results[0] + (image * height + y) * self.row_length)

    def _resize_row(self, builder: Builder, source: Pointer, table: Pointer, target: Pointer) -> None:
        with builder.loop(self.columns.length) as x:
            columns = [builder.index((table + x * 3 + side).load(), self.columns.extent) for side in range(2)]
            weight = builder.bind((table + x * 3 + 2).load())
            for channel, lanes in vectors(builder, self.channels, self.machine.lanes):
                first, second = (
                    builder.bind((source + column * self.channels + channel).load(lanes).astype("int32"))
                    for column in columns
                )
                (target + x * self.channels + channel).store(self.columns.blend(first, second, weight.broadcast(lanes)))

    def _blend(self, builder: Builder, sources: Sequence[Pointer], weight: Value, target: Pointer) -> None:
        lanes, length = self.machine.lanes, self.row_length
        epilogue = Definition.of(
            self.machine.instructions, lambda sums: self.rows.round_blended(sums).astype(target.dtype), 1
        )
        weights = builder.bind(weight.broadcast(lanes))
        count = max(1, min(4, length // lanes))
        with tiles(builder, length, count * lanes) as (_, start):
            cells = []
            for offset in (Index.of(start) + number * lanes for number in range(count)):
                first, second = (builder.bind(load_partly(builder, row + offset, length, lanes)) for row in sources)
                cells.append(Cell(self.rows.blend(first, second, weights), None, offset, min(length, lanes)))
            Output(epilogue, target).store(builder, cells)
