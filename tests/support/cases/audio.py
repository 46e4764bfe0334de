"""AudioSpectrogram and Mfcc."""

from functools import partial

from tests.support.model_builder import Op, Tensor, constant


def spectrogram(rng, window, stride, channels=1, squared=True, samples=None):
    samples = samples or window + int(rng.integers(3 * stride, 9 * stride))
    shape = (channels, max(0, (samples - window) // stride + 1), 2 ** (window - 1).bit_length() // 2 + 1)
    options = {"window_size": window, "stride": stride, "magnitude_squared": squared}
    return Op(
        "AudioSpectrogram", [Tensor("float32", (samples, channels))], Tensor("float32", shape), options, custom=True
    )


def mfcc(rng, window=100, rate=16000, limits=(20, 4000), bands=40, count=13):
    """Without a `rate`, it is computed at run time, and lies from 8000 to 23999."""
    layers = [spectrogram(rng, window, window // 2, channels=2)]
    if rate is None:
        wrapped = Op("FLOOR_MOD", [Tensor("int32", (1,)), constant(16000)], Tensor("int32", (1,)))
        layers += [wrapped, Op("ADD", [wrapped.output, constant(8000)], Tensor("int32", (1,)), {})]
    options = {
        "lower_frequency_limit": limits[0],
        "upper_frequency_limit": limits[1],
        "filterbank_channel_count": bands,
        "dct_coefficient_count": count,
    }
    inputs = [layers[0].output, layers[-1].output if rate is None else constant([rate])]
    return [*layers, Op("Mfcc", inputs, Tensor("float32", (*inputs[0].shape[:2], count)), options, custom=True)]


CASES = {
    "spectrogram_of_two_channels": partial(spectrogram, window=12, stride=17, channels=2, squared=False),
    "mfcc_with_run_time_rate": partial(mfcc, window=30, rate=None, bands=12, count=7),
}

REFUSED = {"mfcc_with_too_many_coefficients": partial(mfcc, bands=10, count=11)}
