"""TensorFlow's audio features: the spectrogram, and mel-frequency cepstral coefficients. Both work in float64."""

import numpy as np

from relay_qext.frontend.converters.checks import checked
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.converters.operands import number_option
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType, multiply_rows, take
from relay_qext.op.arguments import check_rank, require
from relay_qext.op.fourier import block_size, transform

_LEAST_ENERGY = 1e-12  # keeps the logarithm of an empty band finite


@converts("AudioSpectrogram", custom=True, types="float32")
def spectrogram(layer: Layer) -> Array:
    """From [samples, channels] to [channels, frames, bins]. Each frame is Hann-windowed and padded to a power of 2."""
    audio = layer.inputs[0]
    check_rank(TensorType.of(audio), 2, "the audio")
    window, stride = (int(number_option(layer, name)) for name in ("window_size", "stride"))
    require(window > 1 and stride > 0, f"its window must exceed 1 and its stride 0, got {window} and {stride}")
    samples, channels = audio.shape
    frames = max(0, (samples - window) // stride + 1)
    length = 1 << (window - 1).bit_length()
    checked_shape((channels, frames, length), np.float64)
    shape = (channels, frames, length // 2 + 1)
    if not channels * frames:
        return np.zeros(shape, np.float32)
    starts = np.arange(channels)[:, None] + np.arange(frames) * stride * channels
    offsets = np.arange(window)[:, None]
    positions = starts.reshape(-1, 1, block_size(starts.size)) + offsets * channels
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * offsets / window)
    blocks = take(audio.reshape(-1), positions.astype(np.int32)).astype(np.float64) * hann
    real, imaginary = transform(np.pad(blocks, [(0, 0), (0, length - window), (0, 0)]), None)
    power = (real * real + imaginary * imaginary).astype(np.float32).transpose(0, 2, 1).reshape(shape)
    return power if number_option(layer, "magnitude_squared") else np.sqrt(power)


@converts(
    "Mfcc",
    custom=True,
    types="float32",
    inputs=2,
    note="the sample rate may be an input; if the upper limit lies beyond the last bin, the result is 0, as in the "
    "interpreter",
)
def cepstral_coefficients(layer: Layer) -> Array:
    """The cosine transform of log(filter bank * sqrt(spectrogram)), along the last axis."""
    power, rate = layer.inputs[:2]
    check_rank(TensorType.of(power), 3, "the spectrogram")
    require(rate.size == 1 and rate.dtype == np.int32, f"the sample rate must be one int32, got {TensorType.of(rate)}")
    rate = checked(layer, rate, rate > 0, "the sample rate is not positive")
    names = "lower_frequency_limit", "upper_frequency_limit", "filterbank_channel_count", "dct_coefficient_count"
    lower, upper, bands, count = (int(number_option(layer, name)) for name in names)
    bins = power.shape[2]
    require(0 <= lower < upper, f"its frequency limits must rise from 0 or more, got {lower} and {upper}")
    require(0 < count <= bands, f"it needs from 1 to {bands} coefficients, one for each band at most, got {count}")
    require(bins > 1, f"the spectrogram needs 2 bins or more, got {bins}")
    checked_shape((bands, max(bins, count, power.size // bins)), np.float64)
    if not power.size:
        return np.zeros((*power.shape[:2], count), np.float32)

    bin_width = 0.5 * rate.reshape(1).astype(np.float64) / (bins - 1)
    numbers = np.arange(bins, dtype=np.float64)
    first, last = np.floor(1.5 + lower / bin_width), np.floor(upper / bin_width)
    magnitudes = np.sqrt(np.where((numbers >= first) & (numbers <= last), power, 0).astype(np.float64))
    energies = multiply_rows(magnitudes, _filter_bank(numbers * bin_width, lower, upper, bands))
    logarithms = np.log(np.where(energies < _LEAST_ENERGY, _LEAST_ENERGY, energies))
    cosines = np.sqrt(2 / bands) * np.cos(np.arange(count)[:, None] * (np.pi / bands) * (np.arange(bands) + 0.5))
    return np.where(last < bins, multiply_rows(logarithms, cosines), 0).astype(np.float32)


def _filter_bank(frequencies: Array, lower: int, upper: int, bands: int) -> Array:
    """[bands, bins]. The peaks are evenly spaced in mels, and each band's triangle ends at its neighbours' peaks."""
    low, high = _mels(np.float64(lower)), _mels(np.float64(upper))
    peaks = low + (high - low) / (bands + 1) * np.arange(bands + 2)[:, None]
    falling = (peaks[1:] - _mels(frequencies)) / (peaks[1:] - peaks[:-1])  # 1 at one peak, and 0 at the next
    return np.maximum(np.minimum(1 - falling[:-1], falling[1:]), 0)


def _mels(hertz: Array) -> Array:
    return 1127 * np.log(1 + hertz / 700)
