"""From a spectrum to features: energy, the filter bank, and what is done to each of its channels.

All of it is unsigned integer arithmetic, which wraps where TFLite Micro's does.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, Scatter, TensorType, scan, take
from relay_qext.op.arguments import require
from relay_qext.op.operator import Operator
from relay_qext.op.signal.checks import check_between, check_vector
from relay_qext.quant.fixed_point import bit_length

_MOST = 2**31 - 1
_GAIN_TABLE_SIZE = 125
_LOG_OF_2 = round(np.log(2) * 2**16)
# How far log2(1 + f) lies above f, with 16 fraction bits, at each 128th from 0 to 1.
_LOG_EXCESS = np.round(2**16 * (np.log2(1 + np.arange(129) / 128) - np.arange(129) / 128)).astype(np.int16)


@dataclass(frozen=True)
class Energy(Operator, name="energy"):
    """The squared magnitudes of the bins from `start` to before `end`, as uint32. The others are 0."""

    start: int
    end: int

    def result_type(self, spectrum: TensorType) -> TensorType:
        check_vector(spectrum, "int16", "the input")
        require(spectrum.size % 2 == 0, f"the input must hold two parts for each bin, got {spectrum}")
        check_between(self.end, 0, spectrum.size // 2, "end_index")
        check_between(self.start, 0, self.end, "start_index")
        return TensorType((spectrum.size // 2,), "uint32")

    def canonicalize(self, spectrum: Array) -> Array:
        parts = spectrum.reshape(-1, 2)[self.start : self.end].astype(np.int32)
        real, imaginary = ((parts[:, part] * parts[:, part]).astype(np.uint32) for part in range(2))
        return np.pad(real + imaginary, [(self.start, spectrum.size // 2 - self.end)])


@dataclass(frozen=True)
class FilterBank(Operator, name="filter_bank"):
    """A sparse matrix times the energies, in uint64: entry i adds weights[i] * energies[bins[i]] to channels[i]."""

    channel_count: int

    def result_type(
        self, energies: TensorType, weights: TensorType, bins: TensorType, channels: TensorType
    ) -> TensorType:
        check_vector(energies, "uint32", "the input")
        check_vector(weights, "int16", "the weights")
        require(bins == channels == TensorType(weights.shape, "int32"), "each weight needs an int32 bin and channel")
        check_between(self.channel_count, 1, _MOST, "num_channels")
        return TensorType((self.channel_count,), "uint64")

    def canonicalize(self, energies: Array, weights: Array, bins: Array, channels: Array) -> Array:
        terms = take(energies, bins).astype(np.int64) * weights.astype(np.int64)
        sums = Scatter("add")(np.zeros((self.channel_count, 1), np.int64), channels, terms[:, None])
        return sums.reshape(-1).astype(np.uint64)


@dataclass(frozen=True)
class FilterBankSquareRoot(Operator, name="filter_bank_square_root"):
    """The nearest integer to the root of a uint64, shifted right. The root of a number of 32 bits has at most 16."""

    def result_type(self, energies: TensorType, shift: TensorType) -> TensorType:
        check_vector(energies, "uint64", "the input")
        require(shift == TensorType((), "int32"), f"the shift must be an int32 scalar, got {shift}")
        return TensorType(energies.shape, "uint32")

    def canonicalize(self, energies: Array, shift: Array) -> Array:
        """The root is found bit by bit. It rounds up where x > root^2 + root, since (root + 1/2)^2 is no integer."""

        def try_bit(root: Array, bit: Array) -> Array:
            greater = root | bit
            return np.where(_product(greater, greater) <= energies, greater, root)

        (root,) = scan(try_bit, [np.zeros(energies.shape, np.uint32)], [1 << np.arange(32, dtype=np.uint32)[::-1]])
        greatest = np.where(energies >> 32 == 0, np.uint32(2**16 - 1), np.uint32(2**32 - 1))
        rounds_up = (energies - _product(root, root) > root.astype(np.uint64)) & (root != greatest)
        return (root + rounds_up.astype(np.uint32)) >> (shift & 31).astype(np.uint32)


@dataclass(frozen=True)
class SpectralSubtraction(Operator, name="spectral_subtraction"):
    """Follows each channel's noise with a low-pass filter, and takes it off. The results are the rest and the noise.

    The noise has `noise_bits` more fraction bits than the signal. The weights and `floor` have `weight_bits`.
    """

    signal_weights: tuple[int, int]  # for even and for odd channels
    noise_weights: tuple[int, int]
    floor: int  # the share of the signal that always remains
    noise_bits: int
    weight_bits: int
    clamps_noise: bool  # to the signal

    def result_type(self, signal: TensorType, noise: TensorType) -> tuple[TensorType, ...]:
        check_vector(signal, "uint32", "the input")
        require(noise == signal, f"the noise must be {signal}, got {noise}")
        for weight in *self.signal_weights, *self.noise_weights:
            check_between(weight, 0, _MOST, "a smoothing weight")
        check_between(self.floor, 0, _MOST, "min_signal_remaining")
        check_between(self.noise_bits, 0, 31, "smoothing_bits")
        check_between(self.weight_bits, 0, 63, "spectral_subtraction_bits")
        return signal, noise

    def canonicalize(self, signal: Array, noise: Array) -> tuple[Array, Array]:
        def weighted(value: Array, weights: tuple[int, ...]) -> Array:
            return _product(value, np.resize(np.array(weights, np.uint32), signal.shape))

        finer = signal << self.noise_bits
        mixture = weighted(finer, self.signal_weights) + weighted(noise, self.noise_weights)
        noise = (mixture >> self.weight_bits).astype(np.uint32)
        clamped = np.minimum(noise, finer)
        floor = (weighted(signal, (self.floor,)) >> self.weight_bits).astype(np.uint32)
        return np.maximum((finer - clamped) >> self.noise_bits, floor), clamped if self.clamps_noise else noise


@dataclass(frozen=True)
class Pcan(Operator, name="pcan"):
    """Per-channel amplitude normalization: multiplies by a gain that depends on the noise, and compresses the result.

    With r = (signal * gain) >> shift as a number of 12 fraction bits, the result has 6: r^2 / 4 below 2, else r - 1.
    """

    shift: int

    def result_type(self, signal: TensorType, noise: TensorType, table: TensorType) -> TensorType:
        check_vector(signal, "uint32", "the input")
        check_vector(table, "int16", "the gain table")
        require(noise == signal, f"the noise must be {signal}, got {noise}")
        require(table.size >= _GAIN_TABLE_SIZE, f"the gain table needs {_GAIN_TABLE_SIZE} entries, got {table.size}")
        check_between(self.shift, 0, 63, "snr_shift")
        return signal

    def canonicalize(self, signal: Array, noise: Array, table: Array) -> Array:
        """The table has the gains for a noise of 0 to 2, and then a parabola for each octave, four entries apart."""
        octave, fraction = _octave_and_fraction(noise, 10)
        constant, linear, square = (take(table, 4 * octave + (term - 2)).astype(np.int32) for term in range(3))
        parabola = constant + (((((square * fraction) >> 5) + linear * 32) * fraction + 2**14) >> 15)
        gain = np.where(noise <= 2, take(table, noise.astype(np.int32)), parabola.astype(np.int16))
        ratio = (_product(signal, gain.astype(np.int32).astype(np.uint32)) >> self.shift).astype(np.uint32)
        return np.where(ratio < 2 << 12, (ratio * ratio) >> 20, (ratio >> 6) - 64)


@dataclass(frozen=True)
class FilterBankLog(Operator, name="filter_bank_log"):
    """scale * ln(signal << shift) as int16, and 0 for 0."""

    shift: int
    scale: int

    def result_type(self, signal: TensorType) -> TensorType:
        check_vector(signal, "uint32", "the input")
        check_between(self.shift, 0, 31, "input_correction_bits")
        check_between(self.scale, 0, _MOST, "output_scale")
        return TensorType(signal.shape, "int16")

    def canonicalize(self, signal: Array) -> Array:
        """Logarithms have 16 fraction bits. The slope between two entries counts for a 128th, as in TFLite Micro."""
        octave, fraction = _octave_and_fraction(np.maximum(signal << self.shift, 1), 16)
        below, above = (take(_LOG_EXCESS, (fraction >> 9) + side).astype(np.int32) for side in range(2))
        binary = (octave << 16) + fraction + below + (((above - below) * (fraction & 511)) >> 16)
        natural = ((_product(binary.astype(np.uint32), np.uint32(_LOG_OF_2)) + 2**15) >> 16).astype(np.uint32)
        return np.minimum((natural * self.scale + 2**15) >> 16, 2**15 - 1).astype(np.int16)


def _product(left: Array, right: Array) -> Array:
    """Of two uint32, in full."""
    return left.astype(np.uint64) * right.astype(np.uint64)


def _octave_and_fraction(value: Array, bits: int) -> tuple[Array, Array]:
    """Write a positive uint32 as 2^octave * (1 + fraction), and keep `bits` of the fraction. Both are int32."""
    octave = bit_length(value).astype(np.int32) - 1
    normalized = value << ((31 - octave) & 31).astype(np.uint32)
    return octave, ((normalized >> (31 - bits)) & (2**bits - 1)).astype(np.int32)
