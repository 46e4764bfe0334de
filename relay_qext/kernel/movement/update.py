"""Writes a box into a tensor or slides its rows, and runs any such update in the tensor's own bytes."""

from collections.abc import Sequence

from relay_qext.codegen import Builder, Index, Kernel, Pointer
from relay_qext.codegen.index import flatten
from relay_qext.graph import TensorType


class SliceUpdate(Kernel):
    """`UpdateSlice`. It first copies the data, unless the result lies at the same address."""

    name = "slice update"
    tuned = True
    updated_operand = 0

    def __init__(self, data: TensorType, box: tuple[int, ...]) -> None:
        self.data, self.box = data, box

    def infer(self, *operands: TensorType) -> TensorType:
        return self.data

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, start, update = operands
        builder.copy(data, results[0], self.data.size)
        rooms = [extent - size for extent, size in zip(self.data.shape, self.box, strict=True)]
        corner = [
            builder.index((start + axis).load().clamp(0, room), room + 1) if room else Index()
            for axis, room in enumerate(rooms)
        ]
        target = results[0] + flatten(corner, self.data.shape)
        with builder.nest(self.box) as position:
            (target + flatten(position, self.data.shape)).store((update + flatten(position, self.box)).load())


class RowSlide(Kernel):
    """`SlideRows`. In place, a shift of 0 touches nothing."""

    name = "row slide"
    tuned = True
    updated_operand = 0

    def __init__(self, data: TensorType) -> None:
        self.data = data

    def infer(self, *operands: TensorType) -> TensorType:
        return self.data

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        (rows, width), result = self.data.shape, results[0]
        builder.copy(operands[0], result, self.data.size)
        amount = builder.bind(operands[1].load().clamp(0, rows))
        shift = builder.index(amount, rows + 1)
        with builder.when(amount > 0), builder.loop(Index(rows) - shift) as row:
            builder.copy(result + (row + shift) * width, result + row * width, width)


class InPlace(Kernel):
    """A kernel whose result is its `updated_operand`.

    It takes that kernel's operands, then tensors that it does not read but must come after, and last the data again.
    """

    overwrites_last_operand = True

    def __init__(self, kernel: Kernel, operand_count: int) -> None:
        self.kernel, self.operand_count = kernel, operand_count
        self.name, self.tuned, self.multiply_adds = f"{kernel.name} in place", kernel.tuned, kernel.multiply_adds

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[-1]

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        updated = self.kernel.updated_operand
        own = [results[0] if index == updated else operands[index] for index in range(self.operand_count)]
        self.kernel.emit(builder, own, results)
