"""The Fourier transform, and the parts of complex numbers, which are held along a last axis of size 2."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.moving import checked_shape
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array, is_constant


@converts("RFFT2D", types="float32", inputs=2, note="a complex64 output is given as float32, with a last axis of 2")
def real_fourier_transform(layer: Layer) -> Array:
    """In float64, as in the interpreter. The batch is the innermost axis, so that every step works on vectors."""
    data, lengths = layer.inputs[0], layer.integers(1, "lengths")
    if data.ndim < 2 or len(lengths) != 2 or any(length < 1 or length & (length - 1) for length in lengths):
        raise ModelError(f"it needs rank 2 or more and two powers of two, got {list(data.shape)} and {lengths}")
    (height, width), batch = lengths, math.prod(data.shape[:-2])
    checked_shape((batch, height, width), np.float64)
    images = data.reshape(batch, *data.shape[-2:])[:, :height, :width].transpose(2, 1, 0)
    images = np.pad(images, [(0, width - images.shape[0]), (0, height - images.shape[1]), (0, 0)])
    kept = width // 2 + 1
    rows = _transform(images.astype(np.float64), np.zeros(images.shape))
    columns = _transform(*(part[:kept].transpose(1, 0, 2) for part in rows))
    spectrum = np.stack([part.astype(np.float32).transpose(2, 0, 1) for part in columns], -1)
    return spectrum.reshape(*data.shape[:-2], height, kept, 2)


@converts("REAL", "IMAG", types="complex64")
def complex_part(layer: Layer) -> Array:
    return layer.inputs[0][..., int(layer.name == "IMAG")]


@converts("COMPLEX_ABS", types="complex64")
def complex_magnitude(layer: Layer) -> Array:
    real, imaginary = (layer.inputs[0][..., part].astype(np.float64) for part in range(2))
    return np.sqrt(real * real + imaginary * imaginary).astype(np.float32)


def _transform(real: Array, imaginary: Array) -> tuple[Array, Array]:
    """Along the first axis, by doubling the length n of the transforms of interleaved subsequences:

    X[k] = even[k mod n] + exp(-pi i k / n) * odd[k mod n], for k < 2n
    """
    shape, length = real.shape, 1
    while length < shape[0]:
        halves = [part.reshape(length, 2, real.size // (2 * length)) for part in (real, imaginary)]
        (even_real, odd_real), (even_imaginary, odd_imaginary) = ((part[:, 0], part[:, 1]) for part in halves)
        turns = np.exp(-1j * np.pi * np.arange(2 * length) / length).reshape(2, length, 1)
        cosines, sines = turns.real.copy(), turns.imag.copy()
        real, imaginary = even_real + cosines * odd_real, sines * odd_real
        if not is_constant(odd_imaginary) or odd_imaginary.any() or even_imaginary.any():
            real, imaginary = real - sines * odd_imaginary, imaginary + cosines * odd_imaginary + even_imaginary
        length *= 2
    return real.reshape(shape), imaginary.reshape(shape)
