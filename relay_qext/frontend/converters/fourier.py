"""The Fourier transform, and the parts of complex numbers, which are held along a last axis of size 2."""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, take

_BLOCK_SIZES = range(16, 7, -1)


@converts("RFFT2D", types="float32", inputs=2, note="a complex64 output is given as float32, with a last axis of 2")
def real_fourier_transform(layer: Layer) -> Array:
    """Computed in float64, as in the interpreter.

    The batch is cut into blocks, and the position in a block becomes the innermost axis. So every step works on
    vectors, and a block can pass through all steps while it is in the cache.
    """
    data, lengths = layer.inputs[0], layer.integers(1, "lengths")
    if data.ndim < 2 or len(lengths) != 2 or any(length < 1 or length.bit_count() != 1 for length in lengths):
        raise ModelError(f"it needs rank 2 or more and two powers of two, got {list(data.shape)} and {lengths}")
    height, width = lengths
    batch = math.prod(data.shape[:-2])
    checked_shape((batch, height, width), np.float64)
    if not batch:
        return np.zeros((*data.shape[:-2], height, width // 2 + 1, 2), np.float32)
    block = block_size(batch)
    images = data.reshape(batch // block, block, *data.shape[-2:])[:, :, :height, :width].transpose(0, 3, 2, 1)
    images = np.pad(images, [(0, 0), (0, width - images.shape[1]), (0, height - images.shape[2]), (0, 0)])
    rows = transform(images.astype(np.float64), None)
    columns = transform(*(part.transpose(0, 2, 1, 3) for part in rows))
    spectrum = np.stack([part.astype(np.float32).transpose(0, 3, 1, 2) for part in columns], -1)
    return spectrum.reshape(*data.shape[:-2], height, width // 2 + 1, 2)


@converts("REAL", "IMAG", types="complex64")
def complex_part(layer: Layer) -> Array:
    return layer.inputs[0][..., 0 if layer.name == "REAL" else 1]


@converts("COMPLEX_ABS", types="complex64")
def complex_magnitude(layer: Layer) -> Array:
    real, imaginary = (layer.inputs[0][..., part].astype(np.float64) for part in range(2))
    return np.sqrt(real * real + imaginary * imaginary).astype(np.float32)


def block_size(batch: int) -> int:
    """How many sequences to transform side by side."""
    return next((size for size in _BLOCK_SIZES if batch % size == 0), batch)


def transform(real: Array, imaginary: Array | None) -> tuple[Array, Array]:
    """The radix-2 Fourier transform along the second axis.

    Each step joins the transforms of a sequence's even and odd elements, of length n, into one of length 2n:

        X[k] = even[k mod n] + exp(-pi i k / n) * odd[k mod n]

    Without an imaginary part, only k <= n is computed, since X[2n - k] is then the conjugate of X[k].
    """
    blocks, size, *others = real.shape
    is_real = imaginary is None
    length = 1
    parts = real, np.zeros(real.shape) if imaginary is None else imaginary
    while length < size:
        frequencies = np.arange(length + 1 if is_real else 2 * length)[:, None]
        is_mirrored = is_real & (2 * frequencies > length)
        sources = np.where(is_mirrored, length - frequencies, frequencies % length)[:, 0]
        halves = [part.reshape(blocks, -1, 2, size // (2 * length) * math.prod(others)) for part in parts]
        even_real, odd_real, even_imaginary, odd_imaginary = (
            take(part[:, :, parity], sources, 1) for part in halves for parity in range(2)
        )
        angles = -np.pi * frequencies / length
        signs = np.where(is_mirrored, -1.0, 1.0)  # conjugates what is read from the mirrored frequency
        cosines, sines = np.cos(angles), np.sin(angles)
        parts = (
            even_real + cosines * odd_real - signs * sines * odd_imaginary,
            signs * even_imaginary + sines * odd_real + signs * cosines * odd_imaginary,
        )
        length *= 2
    return parts[0].reshape(blocks, -1, *others), parts[1].reshape(blocks, -1, *others)
