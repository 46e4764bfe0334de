"""The geometry of a window that slides over NHWC data."""

from dataclasses import dataclass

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

    def span(self, axis: int, outputs: int) -> int:
        """How many rows (axis 0) or columns (axis 1) of padded data are read by `outputs` adjacent outputs."""
        return (outputs - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilation[axis] + 1
