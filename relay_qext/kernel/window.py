"""The geometry of a window that slides over NHWC data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph import Pair, window_positions


@dataclass(frozen=True)
class Window:
    data_shape: tuple[int, ...]
    size: Pair
    strides: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right

    @property
    def positions(self) -> Pair:
        """The height and width of the output."""
        top, left, bottom, right = self.padding
        extent = self.data_shape[1] + top + bottom, self.data_shape[2] + left + right
        return window_positions(extent, self.size, self.strides, self.dilation)

    @property
    def is_pointwise(self) -> bool:
        return self.size == self.strides == (1, 1) and not any(self.padding)

    @property
    def is_one_row(self) -> bool:
        return self.data_shape[1] == self.size[0] == self.positions[0] == 1 and not self.padding[0]

    def upright(self) -> "Window":
        """The window of one row, as a window over one column of the same bytes."""
        batch, _, width, depth = self.data_shape
        size, strides, dilation = ((pair[1], 1) for pair in (self.size, self.strides, self.dilation))
        return Window((batch, width, 1, depth), size, strides, dilation, (self.padding[1], 0, self.padding[3], 0))

    def span(self, axis: int, outputs: int) -> int:
        """How many rows (axis 0) or columns (axis 1) of padded data are read by `outputs` adjacent outputs."""
        return (outputs - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilation[axis] + 1

    def lead(self, tiles: NDArray[np.int64], element_bytes: int, pixel_bytes: int, is_copied: bool = False) -> int:
        """How far below the data the result must begin, if a kernel computes these [tile, output pixel] in turn.

        A tile's last byte must lie below all that is still to be read. That includes the tile's own windows, unless
        each `is_copied` before the tile writes.
        """
        batch, height, width, depth = self.data_shape
        image, row, column = np.unravel_index(tiles, (batch, *self.positions))
        top = np.maximum(row * self.strides[0] - self.padding[0], 0)
        left = np.maximum(column * self.strides[1] - self.padding[1], 0)
        firsts = (((image * height + top) * width + left) * depth * element_bytes).min(1)
        unread = np.minimum.accumulate(firsts[::-1])[::-1]
        if is_copied:
            unread = np.append(unread[1:], np.prod(self.data_shape) * element_bytes)
        return int(np.max((tiles.max(1) + 1) * pixel_bytes - unread, initial=0))
