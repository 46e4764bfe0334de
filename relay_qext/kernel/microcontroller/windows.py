"""Copies one window of the data into scratch memory, so that padding exists for that window alone."""

import math
from dataclasses import dataclass

from relay_qext.codegen import Builder, Index, Offset, Pointer, size_of
from relay_qext.kernel.loops import fill
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.window import Window

_UNROLLED_COPIES = 12


@dataclass(frozen=True)
class Gather:
    """Copies `size` rows and columns, `dilation` apart, of `channels` adjacent channels."""

    core: Core
    data_shape: tuple[int, ...]
    size: tuple[int, int]
    dilation: tuple[int, int]
    channels: int
    padding_value: int

    @classmethod
    def of(cls, core: Core, window: Window, channels: int, padding_value: int) -> "Gather":
        return cls(core, window.data_shape, window.size, window.dilation, channels, padding_value)

    @property
    def elements(self) -> int:
        return math.prod(self.size) * self.channels

    def emit(self, builder: Builder, image: Pointer, corner: tuple[Index, Index], target: Pointer) -> None:
        """`corner` is the row and the column of the window's first element, which may lie outside the image."""
        conditions = []
        for axis, start in enumerate(corner):
            last = self.data_shape[1 + axis] - 1 - (self.size[axis] - 1) * self.dilation[axis]  # of a window inside
            if last < 0:
                self._copy_part(builder, image, corner, target)
                return
            if start.bounds()[0] < 0 or start.bounds()[1] > last:
                conditions.append(builder.value(start).view("uint32") <= last)
        if not conditions:
            self._copy_whole(builder, image, corner, target)
            return
        with builder.when(conditions[0] & conditions[-1]):
            self._copy_whole(builder, image, corner, target)
        with builder.otherwise():
            self._copy_part(builder, image, corner, target)

    def _copy_whole(self, builder: Builder, image: Pointer, corner: tuple[Index, Index], target: Pointer) -> None:
        self._copy(builder, self._element(image, *corner), target, *self.size)

    def _copy_part(self, builder: Builder, image: Pointer, corner: tuple[Index, Index], target: Pointer) -> None:
        fill(
            builder, target, self.elements, self.padding_value, max(self.core.copied_bytes // size_of(target.dtype), 1)
        )
        (above, rows), (before, columns) = (self._inside(builder, axis, start) for axis, start in enumerate(corner))
        source = self._element(image, corner[0] + above * self.dilation[0], corner[1] + before * self.dilation[1])
        self._copy(builder, source, target + (above * self.size[1] + before) * self.channels, rows, columns)

    def _copy(self, builder: Builder, source: Pointer, target: Pointer, rows: Offset, columns: Offset) -> None:
        length = self.channels
        if isinstance(columns, int) and self.dilation[1] == 1 and self.channels == self.data_shape[3]:
            columns, length = 1, columns * length  # the columns are adjacent
        with builder.loop(rows) as row, builder.loop(columns) as column:
            element = self._element(source, row * self.dilation[0], column * self.dilation[1])
            self._copy_run(builder, element, target + (row * self.size[1] + column) * self.channels, length)

    def _copy_run(self, builder: Builder, source: Pointer, target: Pointer, count: int) -> None:
        """In pieces of one load and one store. The last piece is moved back to overlap its neighbour."""
        piece = min(max(self.core.copied_bytes // size_of(source.dtype), 1), 1 << (count.bit_length() - 1))
        trip = piece * (_UNROLLED_COPIES if count <= piece * _UNROLLED_COPIES else 4)
        if count >= trip:
            with builder.loop(count // trip) as number:
                for first in range(0, trip, piece):
                    (source + number * trip + first).copy_to(target + number * trip + first, piece)
        for first in range(count - count % trip, count, piece):
            (source + min(first, count - piece)).copy_to(target + min(first, count - piece), piece)

    def _inside(self, builder: Builder, axis: int, start: Index) -> tuple[Offset, Offset]:
        """How many of the window's rows (axis 0) or columns (axis 1) come before the image, and how many lie in it."""
        size, dilation, extent = self.size[axis], self.dilation[axis], self.data_shape[1 + axis]
        if start.bounds()[0] >= 0 and start.bounds()[1] + (size - 1) * dilation < extent:
            return 0, size
        first, end = (
            builder.bind(builder.value(edge - start + dilation - 1).clamp(0, size * dilation).combine("Div", dilation))
            for edge in (0, extent)
        )
        return builder.index(first, size + 1), builder.index(end - first, size + 1)

    def _element(self, image: Pointer, row: Offset, column: Offset) -> Pointer:
        return image + (row * self.data_shape[2] + column) * self.data_shape[3]


def corner_of(window: Window, row: Index, column: Index) -> tuple[Index, Index]:
    """Where the window of an output begins."""
    return row * window.strides[0] - window.padding[0], column * window.strides[1] - window.padding[1]
