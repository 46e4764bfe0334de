"""Pooling and the mean, over vectors of channels. Only the part of a window that lies inside the data is read."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, size_of
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.epilogue import Cell, Definition, Saturation
from relay_qext.kernel.finishing import Output
from relay_qext.kernel.loops import load_partly, tiles
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage


class _Pool(Kernel):
    """Folds each window, `width` channels at a time. A subclass says how to start, combine and finish the totals."""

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

    def start(self, dtype: str) -> list[Value]:
        raise NotImplementedError

    def combine(self, total: Value, elements: Value) -> Value:
        return total + elements.astype("int32")

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        raise NotImplementedError

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        window, data, loop = self.window, operands[0], self.machine.instructions.window_loop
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
                totals = [builder.variable(value) for value in self.start(data.dtype)]
                with loop(builder, rows) as down, loop(builder, columns) as across:
                    source = data + ((image * height + top + down) * width + left + across) * channels + channel
                    for number, total in enumerate(totals):
                        lanes = total.value.lanes
                        elements = load_partly(builder, source + number * lanes, self.count, lanes)
                        total.assign(self.combine(total.value, elements))
                size = builder.value(rows) * builder.value(columns)
                target = results[0] + (row * out_width + x) * channels + channel
                self.finish(builder, [total.value for total in totals], size, target)

    def _overlap(self, builder: Builder, axis: int, output: Index) -> tuple[Index, Index]:
        """The first row (axis 0) or column (axis 1) of the data under an output's window, and how many there are."""
        size, extent = self.window.size[axis], self.window.data_shape[1 + axis]
        start = output * self.window.strides[axis] - self.window.padding[axis]
        if start.bounds()[0] >= 0 and start.bounds()[1] + size <= extent:
            return start, Index(size)
        first = builder.bind(builder.value(start).clamp(0, extent))
        count = builder.value(start + size).clamp(0, extent) - first
        return builder.index(first, extent + 1), builder.index(count, size + 1)

    def _zeros(self) -> list[Value]:
        return [Value.constant(0, "int32", self.machine.lanes)] * (self.width // self.machine.lanes)


class MaxPool(_Pool):
    def __init__(self, machine: Machine, window: Window, stage: OutputStage) -> None:
        super().__init__("max pool", machine, window, stage.dtype)
        self.stage = stage

    def start(self, dtype: str) -> list[Value]:
        return [Value.constant(self.stage.low, dtype, self.width)]

    def combine(self, total: Value, elements: Value) -> Value:
        return total.maximum(elements)

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        largest = totals[0].minimum(self.stage.high) if self.stage.high < limits(target.dtype)[1] else totals[0]
        target.store(largest.pick(range(self.count)))


class AveragePool(_Pool):
    """Divides by the number of positions inside the data."""

    MOST_POSITIONS = 2**15  # which keeps the sums within what `divide` takes

    def __init__(self, machine: Machine, window: Window, stage: OutputStage) -> None:
        super().__init__("average pool", machine, window, stage.dtype)
        self.stage = OutputStage(stage.dtype, 0, stage.low, stage.high)

    def start(self, dtype: str) -> list[Value]:
        return self._zeros()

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

    def start(self, dtype: str) -> list[Value]:
        return self._zeros()

    def finish(self, builder: Builder, totals: list[Value], size: Value, target: Pointer) -> None:
        lanes = self.machine.lanes
        cells = [
            Cell(total, None, Index(number * lanes), min(lanes, self.count)) for number, total in enumerate(totals)
        ]
        Output(self.epilogue, target).store(builder, cells)
