"""The Fourier transform, and the parts of complex numbers, which are held along a last axis of size 2."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.fourier import RealFourier


@converts("RFFT2D", types="float32", inputs=2, note="a complex64 output is given as float32, with a last axis of 2")
def real_fourier_transform(layer: Layer) -> Array:
    """Computed in float64, as in the interpreter."""
    data, lengths = layer.inputs[0], layer.integers(1, "lengths")
    if data.ndim < 2 or len(lengths) != 2 or any(length < 1 or length.bit_count() != 1 for length in lengths):
        raise ModelError(f"it needs rank 2 or more and two powers of two, got {list(data.shape)} and {lengths}")
    height, width = lengths
    batch = math.prod(data.shape[:-2])
    checked_shape((batch, height, width), np.float64)
    if not batch:
        return np.zeros((*data.shape[:-2], height, width // 2 + 1, 2), np.float32)
    spectrum = RealFourier((height, width))(data.reshape(batch, *data.shape[-2:]))
    return spectrum.reshape(*data.shape[:-2], *spectrum.shape[1:])


@converts("REAL", "IMAG", types="complex64")
def complex_part(layer: Layer) -> Array:
    return layer.inputs[0][..., 0 if layer.name == "REAL" else 1]


@converts("COMPLEX_ABS", types="complex64")
def complex_magnitude(layer: Layer) -> Array:
    real, imaginary = (layer.inputs[0][..., part].astype(np.float64) for part in range(2))
    return np.sqrt(real * real + imaginary * imaginary).astype(np.float32)
