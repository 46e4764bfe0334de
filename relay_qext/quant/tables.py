"""The tables in which the reference kernels sample a real function. Every step is in float32, as it is there."""

import ctypes
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from relay_qext.graph import Array, take
from relay_qext.quant.fixed_point import every_value, limits, round_ties_away, shift_ties_up
from relay_qext.quant.parameters import Quantization

RealFunction = Callable[[Array], Array]


def c_function(name: str, values: Array) -> Array:
    """A function of <math.h> in float32, from this machine's C library, which the interpreter calls too.

    NumPy's functions, and even correctly rounded ones, can differ from it in the last bit and so change a table entry.
    """
    function = _load_c_function(name)
    return np.array([function(value) for value in values.tolist()], np.float32)


@cache
def _load_c_function(name: str) -> Callable[[float], float]:
    function = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)[name + "f"]
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return function


def real_values(data: Array, quantization: Quantization) -> Array:
    return (data.astype(np.int32) - quantization.zero_point).astype(np.float32) * np.float32(quantization.scale)


def byte_table(function: RealFunction, source: Quantization, destination: Quantization, dtype: str) -> Array:
    """The quantized result for `every_value` of an 8-bit type."""
    with np.errstate(all="ignore"):
        steps = function(real_values(every_value(dtype), source)) * (1 / np.float32(destination.scale))
        quantized = np.nan_to_num(_round_to_whole_floats(steps)) + destination.zero_point
        return np.clip(quantized, *limits(dtype)).astype(dtype)


def even_byte_table(function: RealFunction, source: Quantization, destination: Quantization, dtype: str) -> Array:
    """As `byte_table`, but the zero point is added in float32, and the sum is rounded with ties to even."""
    with np.errstate(all="ignore"):
        steps = function(real_values(every_value(dtype), source)) * (1 / np.float32(destination.scale))
        quantized = np.nan_to_num(np.rint(steps + np.float32(destination.zero_point)))
        return np.clip(quantized, *limits(dtype)).astype(dtype)


def int16_table(function: RealFunction, source: Quantization, destination: Quantization) -> Array:
    """513 samples over the int16 range, to interpolate. Each is biased by half of the error at the next midpoint."""
    ends = np.array(limits("int16"))
    with np.errstate(all="ignore"):
        first, last = real_values(ends, source)
        lowest, highest = real_values(ends, destination)
        spacing = (last - first) / 512
        inverse_scale = 65536 / (highest - lowest)
        points = first + np.arange(513, dtype=np.float32) * spacing
        exact = function(np.append(points[:-1], last)) * inverse_scale
        samples = _round_to_whole_floats(exact)
        interpolated = _round_to_whole_floats((function(points[1:]) * inverse_scale + samples[:-1]) / 2)
        midpoints = _round_to_whole_floats(function(points[:-1] + spacing / 2) * inverse_scale)
        samples[:-1] -= _round_to_whole_floats((interpolated - midpoints) / 2)
    return np.nan_to_num(np.clip(samples, *ends)).astype(np.int32)


def interpolate_int16(table: Array, data: Array) -> Array:
    """Read an `int16_table`. The difference between two samples wraps in int16, and so does the result."""
    value = data.astype(np.int32)
    slopes = np.diff(table).astype(np.int16).astype(np.int32)
    index = (value >> 7) + 256
    return (take(table[:-1], index) + shift_ties_up(take(slopes, index) * (value & 127), 7)).astype(np.int16)


def _round_to_whole_floats(values: Array) -> Array:
    """Round with ties away from zero. A float32 of 2^23 or more is whole already, or not finite, and stays as it is."""
    return np.where(np.abs(values) < 2**23, round_ties_away(values).astype(np.float32), values)
