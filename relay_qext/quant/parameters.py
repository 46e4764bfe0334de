"""The affine map between a tensor's integers and the reals that they stand for."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relay_qext.errors import OperatorError


@dataclass(frozen=True)
class Quantization:
    """real = scale * (integer - zero_point), for a whole tensor or for each index of `axis`.

    Scales are float32 values held in Python floats, so expressions over them are evaluated in float64.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike, axis: int = 0) -> "Quantization":
        """Check and normalize numbers or vectors."""
        if np.ndim(np.squeeze(scale)) > 1 or np.ndim(np.squeeze(zero_point)) > 1:
            raise OperatorError(
                f"a scale or zero point must be a number or a vector, got shapes {np.shape(scale)} "
                f"and {np.shape(zero_point)}"
            )
        with np.errstate(over="ignore"):
            scales = np.asarray(scale, np.float32).ravel().tolist()
        zero_points = np.ravel(zero_point).tolist()
        if not scales or not zero_points:
            raise OperatorError("a scale or zero point must not be empty")
        for value in zero_points:
            if not (math.isfinite(value) and value == int(value)):
                raise OperatorError(f"a zero point must be an integer, got {value}")
            if not -(2**31) <= value < 2**31:
                raise OperatorError(f"a zero point must fit int32, got {value}")
        return cls(tuple(scales), tuple(int(value) for value in zero_points), int(axis))

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1 or len(self.zero_points) > 1

    @property
    def scale(self) -> float:
        """The scale of a per-tensor quantization."""
        if len(self.scales) > 1:
            raise OperatorError(f"expected one scale for the whole tensor, got {len(self.scales)}")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The zero point that all channels share."""
        if len(set(self.zero_points)) > 1:
            raise OperatorError(f"expected one zero point for the whole tensor, got {len(self.zero_points)}")
        return self.zero_points[0]

    def scale_array(self, rank: int) -> NDArray[np.float64]:
        """The scales, shaped to broadcast against a tensor of this rank."""
        return self._along_axis(np.array(self.scales, np.float64), rank)

    def zero_point_array(self, rank: int) -> NDArray[np.int64]:
        """The zero points, shaped to broadcast against a tensor of this rank."""
        return self._along_axis(np.array(self.zero_points, np.int64), rank)

    def along(self, axis: int) -> "Quantization":
        return replace(self, axis=axis)

    def _along_axis(self, values: NDArray[Any], rank: int) -> NDArray[Any]:
        if values.size == 1 or (values == values[0]).all():
            return values[:1].reshape(())
        return values.reshape([-1 if axis == self.axis % rank else 1 for axis in range(rank)])


def power_of_two(scale: float) -> int | None:
    """n where the scale is 2^n, within the reference kernels' tolerance. Otherwise None."""
    if not 0 < scale < math.inf:
        return None
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None
