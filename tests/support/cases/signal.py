"""TFLite Micro's signal operators and its circular buffer."""

from functools import partial

import numpy as np

from tests.support.cases.dense import dense
from tests.support.model_builder import Graph, Op, Tensor, constant

_TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}


def signal(name, inputs, outputs, **options):
    return Op(f"Signal{name}", inputs, outputs, options, custom=True)


def samples(*shape):
    return Tensor("int16", shape)


def channels(count):
    return Tensor("uint32", (count,))


def window(rng, x=None, shift=12):
    x = x or samples(3, 40)
    return signal("Window", [x, constant(rng.integers(-500, 4500, x.shape[-1]), "int16")], x.like(), shift=shift)


def auto_scale(x):
    return signal("FftAutoScale", [x], [x.like(), Tensor("int32", ())])


def rfft(x, length):
    return signal("Rfft", [x], x.like((*x.shape[:-1], length + 2)), T=_TYPE_CODES[x.dtype], fft_length=length)


def irfft(x):
    length = x.shape[-1] - 2
    return signal("Irfft", [x], x.like((*x.shape[:-1], length)), T=_TYPE_CODES[x.dtype], fft_length=length)


def transforms(rng, dtype, length):
    return [rfft(Tensor(dtype, (2, length - length // 8)), length), irfft(Tensor(dtype, (2, length + 2)))]


def energy(x, start, end):
    return signal("Energy", [x], channels(x.shape[0] // 2), start_index=start, end_index=end)


def filter_bank(rng, x, count, least=0):
    widths = rng.integers(0, 6, count + 1)
    weights = [constant(rng.integers(least, 4096, widths.sum()), "int16") for _ in range(2)]
    bands = rng.integers(0, x.shape[0] - 5, count + 1), np.cumsum(widths) - widths, widths
    inputs = [x, *weights, *(constant(table, "int16") for table in bands)]
    return signal("FilterBank", inputs, Tensor("uint64", (count,)), num_channels=count)


def square_root(x, shift):
    return signal("FilterBankSquareRoot", [x, shift], channels(*x.shape))


def spectral_subtraction(x, clamping=False):
    return signal(
        "FilterBankSpectralSubtraction",
        [x],
        [x.like(), x.like()],
        num_channels=x.shape[0],
        smoothing=4090,
        one_minus_smoothing=12294,
        alternate_smoothing=9830,
        alternate_one_minus_smoothing=6554,
        smoothing_bits=7,
        spectral_subtraction_bits=14,
        min_signal_remaining=819,
        clamping=clamping,
    )


def pcan(rng, x, noise, least=0, shift=6):
    return signal("PCAN", [x, noise, constant(rng.integers(least, 2**15, 125), "int16")], x.like(), snr_shift=shift)


def logarithm(x, scale=64, shift=3):
    return signal("FilterBankLog", [x], samples(*x.shape), input_correction_bits=shift, output_scale=scale)


def front_end(rng):
    """From a frame to features, as in keyword spotting."""
    windowed = window(rng, samples(60), shift=16)
    scaled = auto_scale(windowed.output)
    spectrum = rfft(scaled.outputs[0], 64)
    energies = energy(spectrum.output, 2, 30)
    bank = filter_bank(rng, energies.output, 12)
    roots = square_root(bank.output, scaled.outputs[1])
    denoised = spectral_subtraction(roots.output)
    normalized = pcan(rng, *denoised.outputs, shift=16)
    return [windowed, scaled, spectrum, energies, bank, roots, denoised, normalized, logarithm(normalized.output)]


def delay(x, length):
    return signal("Delay", [x], x.like(), delay_length=length)


def framer(x, size, step, prefill):
    outputs = [samples(*x.shape[:-1], x.shape[-1] // step, size), Tensor("bool", ())]
    return signal("Framer", [x], outputs, frame_size=size, frame_step=step, prefill=prefill)


def stacker(x, left, right, step):
    outputs = [samples((left + right + 1) * x.shape[0]), Tensor("bool", ())]
    contexts = {"stacker_left_context": left, "stacker_right_context": right}
    return signal("Stacker", [x], outputs, num_channels=x.shape[0], stacker_step=step, **contexts)


def overlap_add(x, step):
    output = x.like((*x.shape[:-2], x.shape[-2] * step))
    return signal("OverlapAdd", [x], output, T=_TYPE_CODES[x.dtype], frame_step=step)


def circular_buffer(x, slots, cycles=None, variable=False):
    output = x.like((x.shape[0], slots, *x.shape[2:]), variable)
    return Op("CIRCULAR_BUFFER", [x], output, None if cycles is None else {"cycles_max": cycles}, custom=True)


def newest():
    return Tensor("int8", (1, 1, 2, 6), 0.05, 9)


def strided_stream(rng):
    """The second buffer moves every second run, and the output every sixth."""
    first = circular_buffer(newest(), 3)
    hidden = dense(rng, first.output, units=4, keep_num_dims=True)
    row = Op("RESHAPE", [hidden.output, constant([1, 1, 1, 24])], hidden.output.like((1, 1, 1, 24)))
    second = circular_buffer(row.output, 4, cycles=3)
    last = dense(rng, second.output)
    return Graph([first, hidden, row, second, last], outputs=[first.output, last.output])


def delays_in_branches(rng):
    """Each branch has a history of its own, which moves only when that branch runs."""
    x, number = samples(8), Tensor("int32", (1,))
    is_negative = Op("LESS", [number, constant([0])], Tensor("bool", (1,)))
    choice = Op("IF", [is_negative.output, x], x.like(), {"then_subgraph_index": 1, "else_subgraph_index": 2})
    return [is_negative, choice], delay(samples(8), 3), delay(samples(8), 11)


MICRO_CASES = {
    "front_end": front_end,
    "windows": lambda rng: [window(rng), window(rng, samples(2, 2, 9), shift=0)],
    "transforms_int16": partial(transforms, dtype="int16", length=240),
    "transforms_int32": partial(transforms, dtype="int32", length=16),
    "transforms_float32": partial(transforms, dtype="float32", length=24),
    "filter_bank_with_negative_weights": lambda rng: [
        bank := filter_bank(rng, channels(40), 30, least=-4096),
        square_root(bank.output, constant(1)),
    ],
    "clamped_noise": lambda rng: spectral_subtraction(channels(9), clamping=True),
    "delays": lambda rng: [delay(samples(2, 3, 5), 12), delay(samples(9), 4), delay(samples(4), 0)],
    "delays_in_branches": delays_in_branches,
    "framers": lambda rng: [
        framer(samples(2, 12), 10, 4, prefill=True),
        framer(samples(2, 6), 14, 3, prefill=False),
        framer(samples(5), 12, 5, prefill=False),
        framer(samples(10), 3, 5, prefill=False),
    ],
    "stackers": lambda rng: [stacker(samples(4), *sizes) for sizes in [(2, 1, 1), (1, 2, 3), (3, 0, 2), (0, 0, 1)]],
    "overlap_adds": lambda rng: [
        overlap_add(samples(2, 3, 10), 4),
        overlap_add(samples(1, 6), 6),
        overlap_add(Tensor("float32", (4, 9)), 2),
    ],
    "circular_buffers": lambda rng: [circular_buffer(newest(), 5), circular_buffer(newest(), 1, cycles=1)],
    "circular_buffer_in_a_variable": lambda rng: circular_buffer(newest(), 4, cycles=1, variable=True),
    "strided_stream": strided_stream,
}
