"""Measuring one tensor against the interpreter's."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.quant.parameters import Quantization

__all__ = ["Mismatch", "find_mismatch"]


class Mismatch(NamedTuple):
    values: int  # how many differ
    largest: float  # absolute difference
    detail: str


def find_mismatch(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float, quantization: Quantization | None
) -> Mismatch | None:
    """None if the arrays agree: in every value when `tolerance` is 0, else up to that relative error."""
    if expected.dtype.kind == "c" and actual.dtype.kind == "f":  # we hold real and imaginary on a last axis
        expected = np.stack([expected.real, expected.imag], axis=-1)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        detail = (
            f"it is {actual.dtype}{list(actual.shape)}, and the interpreter's is {expected.dtype}{list(expected.shape)}"
        )
        return Mismatch(expected.size, math.inf, detail)
    both_nan = (actual != actual) & (expected != expected)
    differs = np.asarray((actual != expected) & ~both_nan)
    if not differs.any():
        return None
    # Python's own numbers cannot overflow, and keep every bit of an int64.
    wide_type = object if actual.dtype.kind in "iu" and actual.itemsize == 8 else np.result_type(actual, np.float64)
    gaps = np.abs(actual[differs].astype(wide_type) - expected[differs].astype(wide_type)).astype(np.float64)
    gaps[np.isnan(gaps)] = math.inf  # so no tolerance excuses a NaN or an infinity on one side alone
    position = tuple(np.argwhere(differs)[gaps.argmax()].tolist())
    detail = f"at {list(position)} it is {actual[position]}, and the interpreter's is {expected[position]}"
    if tolerance:
        error = _relative_error(gaps, expected, quantization)
        if error <= tolerance:
            return None
        detail += f"; the relative error is {error:.3g}, and {tolerance:g} is allowed"
    return Mismatch(gaps.size, float(gaps.max()), detail)


def _relative_error(gaps: NDArray[np.float64], expected: NDArray[Any], quantization: Quantization | None) -> float:
    """The relative L2 error of the real values. For indices and booleans, it is the share of wrong elements."""
    if expected.dtype.kind in "fc":
        magnitudes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    elif quantization is not None:
        magnitudes = np.abs(expected - quantization.zero_point_array(expected.ndim)).astype(np.float64)
    else:
        return gaps.size / expected.size
    norm = float(np.linalg.norm(magnitudes))
    return float(np.linalg.norm(gaps)) / norm if norm else math.inf
