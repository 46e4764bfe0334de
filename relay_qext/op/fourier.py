"""The Fourier transform of real images, in float64."""

import math
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, Pair, TensorType, take
from relay_qext.op.arguments import check_dtype, check_rank, require
from relay_qext.op.operator import Operator

_BLOCK_SIZES = range(16, 7, -1)


@dataclass(frozen=True)
class RealFourier(Operator, name="rfft2d"):
    """Of [batch, height, width], cropped or padded to `lengths`. The two parts of a result lie along a last axis."""

    lengths: Pair

    def result_type(self, data: TensorType) -> TensorType:
        check_dtype(data.dtype, ("float32",), "data")
        check_rank(data, 3, "data")
        are_powers = all(length > 0 and length.bit_count() == 1 for length in self.lengths)
        require(data.shape[0] and are_powers, f"cannot transform {data} with the lengths {list(self.lengths)}")
        return TensorType((data.shape[0], self.lengths[0], self.lengths[1] // 2 + 1, 2), "float32")

    def canonicalize(self, data: Array) -> Array:
        """The batch is cut into blocks, and the position in a block becomes the innermost axis.

        So every step works on vectors, and a block can pass through all steps while it is in the cache.
        """
        batch, (height, width) = data.shape[0], self.lengths
        block = block_size(batch)
        images = data.reshape(batch // block, block, *data.shape[-2:])[:, :, :height, :width].transpose(0, 3, 2, 1)
        images = np.pad(images, [(0, 0), (0, width - images.shape[1]), (0, height - images.shape[2]), (0, 0)])
        rows = transform(images.astype(np.float64), None)
        columns = transform(*(part.transpose(0, 2, 1, 3) for part in rows))
        spectrum = np.stack([part.astype(np.float32).transpose(0, 3, 1, 2) for part in columns], -1)
        return spectrum.reshape(batch, height, width // 2 + 1, 2)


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
