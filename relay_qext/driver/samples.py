"""Made-up inputs, for `verify`, `tvmc run` and the benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.runtime import TensorInfo

__all__ = ["draw_sample", "usual_range"]


def usual_range(tensor: TensorInfo) -> tuple[float, float]:
    """The lowest and highest value to try, knowing nothing but the tensor's type."""
    dtype = np.dtype(tensor.dtype)
    if dtype.kind in "fc":
        return -1.0, 1.0
    if dtype.kind == "b":
        return 0, 1
    if dtype.itemsize <= 2:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if tensor.scale is not None and dtype.kind == "i":
        return -(2**15), 2**15
    # Wide integers that are not quantized are indices or counts, for which 0 and 1 are nearly always valid.
    return 0, 1


def draw_sample(
    tensor: TensorInfo, low: float, high: float, generator: np.random.Generator, variant: int = 0
) -> NDArray[Any]:
    """Values from `low` to `high`, both included.

    Uniform noise saturates trained models, so the variants take turns: noise over the whole range, a smooth pattern
    over the whole range, faint noise around real zero, and a smooth pattern with faint noise at half strength.
    """
    shape, dtype = tensor.shape, np.dtype(tensor.dtype)
    is_float = dtype.kind in "fc"
    # Integers are rounded at the end. Half a step more on each side makes `low` and `high` as likely as the rest.
    start, span = (low, high - low) if is_float else (low - 0.5, high - low + 1)
    zero = float(np.clip(np.mean(tensor.zero_point or 0), low, high))
    match variant % 4:
        case 0:
            values = start + span * generator.random(shape)
        case 1:
            values = start + span * _smooth_pattern(shape, generator)
        case 2:
            noise = generator.normal(0, span / 16, shape)
            # Mirror the noise that leaves the range. If zero is at one end, clipping would flatten half of the values.
            values = zero + np.where((zero + noise < low) | (zero + noise > high), -noise, noise)
        case _:
            pattern = start + span * _smooth_pattern(shape, generator)
            values = (zero + pattern) / 2 + generator.normal(0, span / 32, shape)
    return np.array(np.clip(values if is_float else np.rint(values), low, high), dtype)


def _smooth_pattern(shape: tuple[int, ...], generator: np.random.Generator) -> NDArray[np.float64]:
    """A few slow plane waves, stretched to fill 0 to 1."""
    positions = np.meshgrid(*(np.arange(extent) / max(extent, 1) for extent in shape), indexing="ij", sparse=True)
    pattern = np.zeros(shape)
    for _ in range(3):
        cycles = sum(generator.uniform(-3, 3) * position for position in positions)
        pattern += np.sin(2 * np.pi * (cycles + generator.random()))
    if pattern.size < 2:
        return np.asarray(generator.random(shape))
    return np.asarray((pattern - pattern.min()) / np.ptp(pattern))
