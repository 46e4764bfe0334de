"""Copies one window of the data into scratch memory, so that padding exists for that window alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Offset, Pointer, size_of
from relay_qext.graph import Pair
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.restraints import rolled_loop
from relay_qext.kernel.window import Window

_UNROLLED_PIECES, _LOOPED_PIECES = 16, 8


class Corner(NamedTuple):
    """Where a window begins in its image. It may lie outside."""

    row: Index
    column: Index

    @classmethod
    def of(cls, window: Window, row: Index, column: Index) -> "Corner":
        """For the output at this row and column."""
        return cls(row * window.strides[0] - window.padding[0], column * window.strides[1] - window.padding[1])


@dataclass(frozen=True)
class Gather:
    """Copies `size` rows and columns, `dilation` apart, of `channels` adjacent channels."""

    core: Core
    data_shape: tuple[int, ...]
    dtype: str
    size: Pair
    dilation: Pair
    channels: int

    @property
    def elements(self) -> int:
        return math.prod(self.size) * self.channels

    def padding(self, value: int) -> NDArray[Any]:
        """The constant from which `emit` fills. Given the value itself, LLVM would call `memset`, which may be slow."""
        return np.full(self._widest_piece, value, self.dtype)

    def emit(self, builder: Builder, image: Pointer, corner: Corner, padding: Pointer, target: Pointer) -> None:
        # By axis, the last place at which a window that lies wholly inside can begin.
        lasts = [self.data_shape[1 + axis] - 1 - (self.size[axis] - 1) * self.dilation[axis] for axis in range(2)]
        is_inside = [
            builder.value(start).view("uint32") <= max(last, 0)
            for start, last in zip(corner, lasts, strict=True)
            if start.bounds()[0] < 0 or start.bounds()[1] > last
        ]
        if not is_inside:
            self._copy(builder, self.element(image, *corner), target, *self.size)
        elif min(lasts) < 0:
            self._copy_part(builder, image, corner, padding, target)
        else:
            with builder.when(is_inside[0] & is_inside[-1]):
                self._copy(builder, self.element(image, *corner), target, *self.size)
            with builder.otherwise():
                self._copy_part(builder, image, corner, padding, target)

    def element(self, image: Pointer, row: Offset, column: Offset) -> Pointer:
        return image + (row * self.data_shape[2] + column) * self.data_shape[3]

    @property
    def _widest_piece(self) -> int:
        return max(self.core.copied_bytes // size_of(self.dtype), 1)

    def _copy_part(self, builder: Builder, image: Pointer, corner: Corner, padding: Pointer, target: Pointer) -> None:
        """Fill the window with padding, and then copy the rectangle that lies inside the image."""
        self._copy_run(builder, lambda _: padding, target, self.elements)
        (above, rows), (before, columns) = (self._inside(builder, axis, start) for axis, start in enumerate(corner))
        source = self.element(image, corner.row + above * self.dilation[0], corner.column + before * self.dilation[1])
        self._copy(builder, source, target + (above * self.size[1] + before) * self.channels, rows, columns)

    def _copy(self, builder: Builder, source: Pointer, target: Pointer, rows: Offset, columns: Offset) -> None:
        length = self.channels
        if isinstance(columns, int) and self.dilation[1] == 1 and self.channels == self.data_shape[3]:
            columns, length = 1, columns * length  # the columns are adjacent
        with rolled_loop(builder, rows) as row, rolled_loop(builder, columns) as column:
            first = self.element(source, row * self.dilation[0], column * self.dilation[1])
            self._copy_run(builder, first.__add__, target + (row * self.size[1] + column) * self.channels, length)

    def _copy_run(self, builder: Builder, source: Callable[[Offset], Pointer], target: Pointer, count: int) -> None:
        """In pieces of one load and one store. The last piece is moved back to overlap its neighbour."""
        piece = min(self._widest_piece, 1 << (count.bit_length() - 1))
        trip = piece * _LOOPED_PIECES
        looped = count // trip * trip if count > piece * _UNROLLED_PIECES else 0
        if looped:
            with rolled_loop(builder, looped // trip) as number:
                for first in range(0, trip, piece):
                    self.core.copy(source(number * trip + first), target + number * trip + first, piece)
        for first in range(looped, count, piece):
            self.core.copy(source(min(first, count - piece)), target + min(first, count - piece), piece)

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
