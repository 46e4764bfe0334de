"""Pooling and the mean, over vectors of channels. Only the part of a window that lies inside the data is read."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, shuffle, size_of
from relay_qext.codegen.builder import Variable
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.epilogue import Cell, Definition, Saturation
from relay_qext.kernel.finishing import Output
from relay_qext.kernel.isa import conversion_offset, convert
from relay_qext.kernel.loops import count_tiles, load_partly, tiles
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage

_SHORT_SUM_TERMS = 256  # the bytes whose sum fits 16 bits
_FEWEST_TERMS = 8  # that repay sorting such sums into their channels


class _Pool(Kernel):
    """Folds each window, `width` channels at a time. A subclass says how to finish the totals."""

    tuned = True

    def __init__(self, kind: str, machine: Machine, window: Window, dtype: str) -> None:
        self.name, self.machine, self.window, self.dtype = f"{kind} {machine.name}", machine, window, dtype
        channels = window.data_shape[3]
        self.width = min(4 * machine.lanes, max(1 << (channels.bit_length() - 1), machine.lanes))
        self.count = min(channels, self.width)  # the lanes that hold real channels

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((data.shape[0], *self.window.positions, data.shape[3]), data.dtype)

    @property
    def leads(self) -> Mapping[int, int]:
        if not self.machine.overwrites_operands:
            return {}
        batch, _, _, channels = self.window.data_shape
        pixels, size = np.arange(batch * np.prod(self.window.positions))[:, None], size_of(self.dtype)
        return {0: self.window.lead(pixels, size, channels * size)}

    def fold(self, builder: Builder, corner: Pointer, rows: Index, columns: Index) -> list[Value]:
        """The totals of one window. Unless a subclass says otherwise, they are vectors of int32 sums."""
        lanes = self.machine.lanes
        totals = [builder.variable(Value.constant(0, "int32", lanes)) for _ in range(self.width // lanes)]
        suits_words = math.prod(self.window.size) >= _FEWEST_TERMS and self.window.size[1] <= _SHORT_SUM_TERMS
        if size_of(corner.dtype) == 1 and self.width > lanes >= 8 and suits_words:
            self._add_bytes(builder, totals, corner, rows, columns)
        else:
            with self._positions(builder, corner, rows, columns) as source:
                for number, total in enumerate(totals):
                    elements = load_partly(builder, source + number * lanes, self.count, lanes)
                    total.assign(total.value + elements.astype("int32"))
        return [total.value for total in totals]

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        raise NotImplementedError

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        window, data = self.window, operands[0]
        batch, height, width, channels = window.data_shape
        out_height, out_width = window.positions
        work = batch * out_height * out_width * channels * window.size[0] * window.size[1] / self.machine.lanes
        with (
            builder.loop(batch * out_height, work > self.machine.parallel_instructions) as row,
            builder.loop(out_width) as x,
        ):
            image, y = divmod(row, out_height)
            top, rows = self._overlap(builder, 0, y)
            left, columns = self._overlap(builder, 1, x)
            with tiles(builder, channels, self.width) as (_, channel):
                corner = data + ((image * height + top) * width + left) * channels + channel
                totals = self.fold(builder, corner, rows, columns)
                size = builder.value(rows) * builder.value(columns)
                target = results[0] + (row * out_width + x) * channels + channel
                self.finish(builder, totals, size, target)

    def _overlap(self, builder: Builder, axis: int, output: Index) -> tuple[Index, Index]:
        """The first row (axis 0) or column (axis 1) of the data under an output's window, and how many there are."""
        size, extent = self.window.size[axis], self.window.data_shape[1 + axis]
        start = output * self.window.strides[axis] - self.window.padding[axis]
        if start.bounds()[0] >= 0 and start.bounds()[1] + size <= extent:
            return start, Index(size)
        first = builder.bind(builder.value(start).clamp(0, extent))
        count = builder.value(start + size).clamp(0, extent) - first
        return builder.index(first, extent + 1), builder.index(count, size + 1)

    @contextmanager
    def _positions(self, builder: Builder, corner: Pointer, rows: Index, columns: Index) -> Iterator[Pointer]:
        loop, (_, _, width, channels) = self.machine.instructions.window_loop, self.window.data_shape
        with loop(builder, rows) as down, loop(builder, columns) as across:
            yield corner + (down * width + across) * channels

    def _add_bytes(
        self, builder: Builder, totals: Sequence[Variable], corner: Pointer, rows: Index, columns: Index
    ) -> None:
        """Adds two neighbouring bytes as one word, for a band of rows at a time, so that nothing is widened.

        The high bytes are also added by themselves. Taking those off the words' sum leaves that of the low bytes.
        """
        lanes, pairs, band = self.machine.lanes, self.width // 2, _SHORT_SUM_TERMS // self.window.size[1]
        bands, pitch = count_tiles(self.window.size[0], band), math.prod(self.window.data_shape[2:])
        with builder.loop(bands) as number:
            count = builder.index(builder.value(rows - number * band).clamp(0, band), band + 1) if bands > 1 else rows
            whole, high = (builder.variable(Value.constant(0, "uint16", pairs)) for _ in range(2))
            with self._positions(builder, corner + number * (band * pitch), count, columns) as source:
                words = builder.bind(convert(source.load(self.width), "uint8").view("uint16"))
                whole.assign(whole.value + words)
                high.assign(high.value + (words >> 8))
            halves = [builder.bind(whole.value - (high.value << 8)), high.value]
            offset = builder.value(count) * builder.value(columns) * conversion_offset(corner.dtype, "uint8")
            for total, channels in zip(totals, np.arange(self.width).reshape(-1, lanes), strict=True):
                sums = shuffle(halves, channels // 2 + channels % 2 * pairs).astype("int32")
                total.assign(total.value + sums - offset.broadcast(lanes))


class MaxPool(_Pool):
    def __init__(self, machine: Machine, window: Window, stage: OutputStage) -> None:
        super().__init__("max pool", machine, window, stage.dtype)
        self.stage = stage

    def fold(self, builder: Builder, corner: Pointer, rows: Index, columns: Index) -> list[Value]:
        largest = builder.variable(Value.constant(self.stage.low, corner.dtype, self.width))
        with self._positions(builder, corner, rows, columns) as source:
            largest.assign(largest.value.maximum(load_partly(builder, source, self.count, self.width)))
        return [largest.value]

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        largest = totals[0].minimum(self.stage.high) if self.stage.high < limits(target.dtype)[1] else totals[0]
        target.store(largest.pick(range(self.count)))


class AveragePool(_Pool):
    """Divides by the number of positions inside the data."""

    MOST_POSITIONS = 2**15  # which keeps the sums within what `divide` takes

    def __init__(self, machine: Machine, window: Window, stage: OutputStage) -> None:
        super().__init__("average pool", machine, window, stage.dtype)
        self.stage = OutputStage(stage.dtype, 0, stage.low, stage.high)

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        lanes, size = self.machine.lanes, builder.bind(size.maximum(1))
        half = (size >> 1).broadcast(lanes)
        rounded = [(total < 0).select(total - half, total + half) for total in totals]
        instructions = self.machine.instructions
        averages = [instructions.divide(dividend, size) for dividend in rounded]
        target.store(Saturation.of(self.stage)(builder, instructions, averages).pick(range(self.count)))


class WindowSum(_Pool):
    """Sums each window, and applies one elementwise rule to every sum."""

    def __init__(self, kind: str, machine: Machine, window: Window, dtype: str, rule: Callable[[Array], Array]) -> None:
        super().__init__(kind, machine, window, dtype)
        self.epilogue = Definition.of(machine.instructions, rule, 1)

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        lanes = self.machine.lanes
        cells = [
            Cell(total, None, Index(number * lanes), min(lanes, self.count)) for number, total in enumerate(totals)
        ]
        Output(self.epilogue, target).store(builder, cells)
