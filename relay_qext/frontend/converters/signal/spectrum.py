"""From frames to their spectrum and back, and from a spectrum to features."""

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.converters.signal.options import integer_option
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import require
from relay_qext.op.signal import filter_bank, fourier, samples
from relay_qext.op.signal.checks import check_vector

_MOST_FILTER_TAPS = 2**22


@converts("SignalWindow", custom=True, types="int16", inputs=2)
def window(layer: Layer) -> Array:
    return samples.Window(integer_option(layer, "shift"))(*layer.inputs)


@converts("SignalFftAutoScale", custom=True, types="int16")
def auto_scale(layer: Layer) -> Array:
    return samples.AutoScale()(*layer.inputs)


@converts(
    "SignalRfft",
    "SignalIrfft",
    custom=True,
    types="int16 int32 float32",
    note="the length is even, at least 4, and has no prime factor above 5; TFLite Micro crashes on others",
)
def real_transform(layer: Layer) -> Array:
    operator = fourier.RealFft if layer.name == "SignalRfft" else fourier.InverseRealFft
    return operator(integer_option(layer, "fft_length"))(*layer.inputs)


@converts("SignalEnergy", custom=True, types="int16", note="bins outside the range are 0")
def energy(layer: Layer) -> Array:
    return filter_bank.Energy(integer_option(layer, "start_index"), integer_option(layer, "end_index"))(*layer.inputs)


@converts("SignalFilterBank", custom=True, types="uint32", inputs=6, note="the weights and bands must be constants")
def filters(layer: Layer) -> Array:
    """The bins lie in bands. Channel c takes band c by the rising weights, and band c + 1 by the falling ones."""
    energies, count = layer.inputs[0], integer_option(layer, "num_channels", least=1)
    roles = "falling weights", "rising weights", "first bins", "first weights", "band widths"
    tables = [layer.constant(index, role) for index, role in enumerate(roles, 1)]
    for table, role in zip(tables, roles, strict=True):
        check_vector(TensorType.of(table), "int16", f"the {role}")
    falling, rising = tables[:2]
    require(min(map(len, tables[2:])) > count, f"{count} channels need {count + 1} bands")
    first_bins, first_weights, widths = (table[: count + 1].astype(np.int32) for table in tables[2:])
    require(
        widths.min() >= 0 and 0 < widths.sum() <= _MOST_FILTER_TAPS,
        f"its bands must hold from 1 to {_MOST_FILTER_TAPS} bins, and no width may be negative",
    )
    bands = np.repeat(np.arange(count + 1), widths)
    offsets = np.arange(bands.size) - (np.cumsum(widths) - widths)[bands]
    bins, taps = first_bins[bands] + offsets, first_weights[bands] + offsets
    for positions, size, what in (bins, energies.size, "bins"), (taps, min(falling.size, rising.size), "weights"):
        if positions.min() < 0 or positions.max() >= size:
            raise ModelError(f"a band reaches outside the {size} {what}")

    weights, channels = np.concatenate([rising[taps], falling[taps]]), np.concatenate([bands, bands - 1])
    counts = (channels >= 0) & (channels < count) & (weights != 0)
    if not counts.any():
        return np.zeros(checked_shape((count,), np.uint64), np.uint64)
    entries = weights[counts], np.tile(bins, 2)[counts].astype(np.int32), channels[counts].astype(np.int32)
    return filter_bank.FilterBank(count)(energies, *entries)


@converts("SignalFilterBankSquareRoot", custom=True, types="uint64", inputs=2, note="the shift is taken modulo 32")
def square_root(layer: Layer) -> Array:
    return filter_bank.FilterBankSquareRoot()(*layer.inputs)


@converts("SignalFilterBankSpectralSubtraction", custom=True, types="uint32")
def spectral_subtraction(layer: Layer) -> Array:
    def by_parity(name: str) -> tuple[int, int]:
        return integer_option(layer, name), integer_option(layer, f"alternate_{name}")

    signal, count = layer.inputs[0], integer_option(layer, "num_channels")
    require(signal.shape == (count,), f"the input must have num_channels values, {count}, got {list(signal.shape)}")
    operator = filter_bank.SpectralSubtraction(
        by_parity("smoothing"),
        by_parity("one_minus_smoothing"),
        integer_option(layer, "min_signal_remaining"),
        integer_option(layer, "smoothing_bits"),
        integer_option(layer, "spectral_subtraction_bits"),
        bool(integer_option(layer, "clamping")),
    )
    rest, noise = operator(signal, layer.recall("noise", np.zeros(count, np.uint32)))
    layer.remember("noise", noise)
    return rest, noise


@converts("SignalPCAN", custom=True, types="uint32", inputs=3)
def pcan(layer: Layer) -> Array:
    return filter_bank.Pcan(integer_option(layer, "snr_shift"))(*layer.inputs)


@converts("SignalFilterBankLog", custom=True, types="uint32")
def logarithm(layer: Layer) -> Array:
    options = integer_option(layer, "input_correction_bits"), integer_option(layer, "output_scale")
    return filter_bank.FilterBankLog(*options)(*layer.inputs)
