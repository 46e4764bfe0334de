"""The Fourier transform of real samples and its inverse, with the roundings of KISS FFT, which TFLite Micro uses.

Complex numbers lie along a last axis of size 2. In fixed point, a pass of radix r first divides by r, so that its sums
stay in range. Either direction thus divides by the length. In float32, only the inverse does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_dtype, require
from relay_qext.op.operator import Operator

_SUM_TYPES = {"int16": "int32", "int32": "int64", "float32": "float32"}  # by the type of the samples
_RADICES = (4, 2, 3, 5)  # in the order in which they are divided out of a length
_MOST_SAMPLES = 2**20


@dataclass(frozen=True)
class RealFft(Operator, name="real_fft"):
    """Along the last axis, padded to `length`. The result holds the two parts of each of length / 2 + 1 bins in turn.

    Even and odd samples are the two parts of a sequence of n = length / 2 complex numbers, whose transform is Z. With
    S = Z[k] + conj(Z[n - k]), and T = (Z[k] - conj(Z[n - k])) * -i * exp(-pi i k / n):

        X[k] = (S + T) / 2,  X[n - k] = conj(S - T) / 2
    """

    length: int

    def result_type(self, samples: TensorType) -> TensorType:
        _check(samples, self.length)
        require(samples.shape[-1] <= self.length, f"the input {samples} is longer than fft_length, {self.length}")
        return TensorType((*samples.shape[:-1], self.length + 2), samples.dtype)

    def canonicalize(self, samples: Array) -> Array:
        numbers, count = _Numbers(samples.dtype.name, sign=-1), self.length // 2
        rows = samples.reshape(-1, samples.shape[-1])
        padded = np.pad(rows, [(0, 0), (0, self.length - rows.shape[1])])
        packed = _transform(padded.reshape(-1, count, 2), numbers)
        total, turned = _mirrored_terms(packed[:, 1 : count // 2 + 1], packed[:, ::-1][:, : count // 2], count, numbers)
        lower = numbers.halved(numbers.wide(total) + numbers.wide(turned))
        upper = numbers.halved(numbers.conjugate(numbers.wide(total) - numbers.wide(turned)))
        first = numbers.divided(packed[:, :1], 2)
        ends = np.pad(
            numbers.sum_and_difference(first[..., :1], first[..., 1:]).reshape(-1, 2, 1), [(0, 0), (0, 0), (0, 1)]
        )
        bins = np.concatenate([ends[:, :1], lower[:, : (count - 1) // 2], upper[:, ::-1], ends[:, 1:]], 1)
        return bins.reshape(*samples.shape[:-1], -1)


@dataclass(frozen=True)
class InverseRealFft(Operator, name="inverse_real_fft"):
    """Takes the steps of `RealFft` backwards. It ignores the imaginary parts of the first and the last bin."""

    length: int

    def result_type(self, spectrum: TensorType) -> TensorType:
        _check(spectrum, self.length)
        require(
            spectrum.shape[-1] == self.length + 2, f"the input {spectrum} must end in fft_length + 2, {self.length + 2}"
        )
        return TensorType((*spectrum.shape[:-1], self.length), spectrum.dtype)

    def canonicalize(self, spectrum: Array) -> Array:
        numbers, count = _Numbers(spectrum.dtype.name, sign=1), self.length // 2
        bins = spectrum.reshape(-1, count + 1, 2)
        total, turned = _mirrored_terms(
            bins[:, 1 : count // 2 + 1], bins[:, ::-1][:, 1 : count // 2 + 1], count, numbers
        )
        lower = numbers.narrow(numbers.wide(total) + numbers.wide(turned))
        upper = numbers.narrow(numbers.conjugate(numbers.wide(total) - numbers.wide(turned)))
        first = numbers.divided(numbers.sum_and_difference(bins[:, :1, :1], bins[:, -1:, :1]), 2)
        samples = _transform(np.concatenate([first, lower[:, : (count - 1) // 2], upper[:, ::-1]], 1), numbers)
        samples = samples.reshape(*spectrum.shape[:-1], self.length)
        return samples / np.float32(self.length) if numbers.is_float else samples


def _check(operand: TensorType, length: int) -> None:
    check_dtype(operand.dtype, tuple(_SUM_TYPES), "the input")
    require(operand.rank and operand.size, f"the input must not be a scalar or empty, got {operand}")
    require(
        4 <= length <= _MOST_SAMPLES and 2 * math.prod(_factors(length // 2)) == length,
        f"fft_length must be even, from 4 to {_MOST_SAMPLES}, and have no prime factor above 5, got {length}",
    )


def _factors(count: int) -> list[int]:
    factors = []
    for radix in _RADICES:
        while count % radix == 0:
            factors.append(radix)
            count //= radix
    return factors


@dataclass(frozen=True)
class _Numbers:
    """The arithmetic of one transform. Integers are fractions. Their products round ties up, and their sums wrap."""

    dtype: str
    sign: int  # of the exponents: -1 forwards, and 1 for the inverse

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def one(self) -> int:
        return 1 if self.is_float else int(np.iinfo(self.dtype).max) + 1

    def wide(self, value: Array) -> Array:
        return value.astype(_SUM_TYPES[self.dtype])

    def narrow(self, value: Array) -> Array:
        return value.astype(self.dtype)

    def rounded(self, product: Array) -> Array:
        return product if self.is_float else (product + self.one // 2) >> (self.one.bit_length() - 1)

    def divided(self, value: Array, divisor: int) -> Array:
        return value if self.is_float else self.narrow(self.rounded(self.wide(value) * ((self.one - 1) // divisor)))

    def halved(self, total: Array) -> Array:
        return total * 0.5 if self.is_float else self.narrow(total.astype(np.int32) >> 1)

    def conjugate(self, value: Array) -> Array:
        return value * np.array([1, -1], value.dtype)

    def times_i(self, value: Array) -> Array:
        return value[..., ::-1] * np.array([-1, 1], value.dtype)

    def sum_and_difference(self, left: Array, right: Array) -> Array:
        """From a last axis of size 1 to one of size 2."""
        return self.narrow(self.wide(left) + self.conjugate(self.wide(right)))

    def unit(self, angles: Array) -> Array:
        """exp(sign * i * angles), in the type of the sums."""
        parts = np.stack([np.cos(angles), np.sin(self.sign * angles)], -1)
        return self.wide(parts if self.is_float else np.floor(0.5 + (self.one - 1) * parts))

    def turned(self, value: Array, twiddles: Array) -> Array:
        """The complex product. The twiddles are stored negated, so that an exact 1 fits the type of the samples."""
        product = self.wide(value) * -twiddles[..., :1] + self.times_i(self.wide(value)) * -twiddles[..., 1:]
        return self.narrow(self.rounded(-product))


def _mirrored_terms(lower: Array, upper: Array, count: int, numbers: _Numbers) -> tuple[Array, Array]:
    """S and T of `RealFft`, from the bins k and count - k, for k from 1 to count / 2."""
    mirrored = numbers.narrow(numbers.conjugate(numbers.wide(upper)))
    lower, mirrored = (numbers.wide(numbers.divided(part, 2)) for part in (lower, mirrored))
    twiddles = numbers.unit(np.pi * (np.arange(1, count // 2 + 1) / count + 0.5))
    return numbers.narrow(lower + mirrored), numbers.turned(numbers.narrow(lower - mirrored), twiddles)


def _transform(values: Array, numbers: _Numbers) -> Array:
    """The complex transform of [rows, count, 2], by decimation in time.

    Before a pass, a row holds the transforms of length m of the sequences x[s :: count / m], in the order of s. The
    pass joins those that interleave, `radix` at a time. So it needs no permutation but that of two axes.
    """
    rows, count, _ = values.shape
    length = 1
    for radix in reversed(_factors(count)):
        groups = count // (radix * length)
        steps = np.arange(radix)[:, None, None] * np.arange(length) * groups
        twiddles = numbers.unit(2 * np.pi * steps / count)
        twiddles[0] = numbers.one, 0
        turned = numbers.turned(numbers.divided(values.reshape(rows, radix, groups, length, 2), radix), twiddles)
        roots = numbers.unit(2 * np.pi * (np.arange(radix) * (count // radix)) / count)
        joined = _BUTTERFLIES[radix](numbers, roots, *(numbers.wide(turned)[:, part] for part in range(radix)))
        values, length = np.stack([numbers.narrow(part) for part in joined], 2), radix * length
    return values.reshape(rows, count, 2)


# A butterfly is the transform of as many numbers as its radix. `roots` are the powers of that root of unity.
def _radix_2(numbers: _Numbers, roots: Array, a: Array, b: Array) -> list[Array]:
    return [a + b, a - b]


def _radix_3(numbers: _Numbers, roots: Array, a: Array, b: Array, c: Array) -> list[Array]:
    middle = a - numbers.wide(numbers.halved(b + c))
    across = numbers.times_i(numbers.rounded((b - c) * roots[1, 1]))
    return [a + (b + c), middle + across, middle - across]


def _radix_4(numbers: _Numbers, roots: Array, a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    """Each result has its own sums, since storing the shared ones would cost more."""
    return [
        (a + c) + (b + d),
        (a - c) + numbers.times_i(b - d if numbers.sign > 0 else d - b),
        (a + c) - (b + d),
        (a - c) - numbers.times_i(b - d if numbers.sign > 0 else d - b),
    ]


def _radix_5(numbers: _Numbers, roots: Array, a: Array, b: Array, c: Array, d: Array, e: Array) -> list[Array]:
    (cosine_1, sine_1), (cosine_2, sine_2), rounded = roots[1], roots[2], numbers.rounded
    outer, inner, outer_gap, inner_gap = b + e, c + d, b - e, c - d
    near = a + rounded(outer * cosine_1) + rounded(inner * cosine_2)
    far = a + rounded(outer * cosine_2) + rounded(inner * cosine_1)
    near_across = numbers.times_i(rounded(outer_gap * sine_1) + rounded(inner_gap * sine_2))
    far_across = numbers.times_i(rounded(outer_gap * sine_2) - rounded(inner_gap * sine_1))
    return [a + (outer + inner), near + near_across, far + far_across, far - far_across, near - near_across]


_BUTTERFLIES: dict[int, Callable[..., list[Array]]] = {2: _radix_2, 3: _radix_3, 4: _radix_4, 5: _radix_5}
