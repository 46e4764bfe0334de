"""The operators that only TFLite Micro has, against its wheel."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import relay_qext as qext
from tests.support.cases import MICRO_CASES, compression, draw, signal
from tests.support.cases.dense import dense
from tests.support.cases.signal import channels, newest, samples
from tests.support.evaluation import evaluator
from tests.support.exactness import assert_same, seeded_feeds
from tests.support.hosts import IS_RELAY
from tests.support.micro_oracle import run_micro
from tests.support.model_builder import Graph, Op, Tensor, build_model, constant, pack, serialize
from tests.support.real_models import EXHAUSTIVE

RUNS = 14
# These take long to compile, and the tests of their definitions and `make conformance` cover them.
_SPARED = ("signal__transforms_int16", "signal__transforms_float32", "compression__dense_3_bits_by_channel")
NAMES = list(MICRO_CASES) if EXHAUSTIVE else [name for name in MICRO_CASES if name not in _SPARED][:: 1 + IS_RELAY]


def generator():
    return np.random.default_rng(0)


def assert_defined_like_micro(layers, feeds):
    content = serialize(layers)
    run = evaluator(content, "micro")
    for feed, expected in zip(feeds, run_micro(content, feeds), strict=True):
        assert_same(run(*feed), expected)


def of_every_magnitude(rng, count):
    edges = [(1 << bit) + offset for bit in range(33) for offset in (-1, 0, 1)][:-2]
    return np.uint32([*edges, *rng.integers(0, 2**32, count - len(edges)) >> rng.integers(0, 32, count - len(edges))])


@pytest.mark.parametrize("name", NAMES)
def test_case_equals_the_wheel_without_naming_it(name):
    content = draw(name)
    feeds = [list(feed) for feed in seeded_feeds(content, RUNS)]
    report = qext.verify(content, inputs=feeds if feeds[0] else None)
    assert report.ok, report
    assert report.arithmetic == "micro"


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_transforms_of_each_mixture_of_radices_and_at_full_scale(dtype):
    rng = generator()
    for length in 4, 6, 8, 10, 12, 18, 30, 32, 50, 400, 480, 512, 1024:
        layers = signal.transforms(rng, dtype, length)
        feeds = seeded_feeds(serialize(layers))
        if dtype == "int16":
            feeds.append([rng.choice(np.int16([-32768, 32767]), array.shape) for array in feeds[0]])
            feeds.append([np.full_like(array, -32768) for array in feeds[0]])
        assert_defined_like_micro(layers, feeds)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_auto_scale_of_every_peak_and_after_the_least_sample(size):
    rng = generator()
    feeds = [[np.int16(rng.integers(-32768, 32768, size) >> shift)] for shift in range(17)]
    feeds += [[rng.choice(np.int16([-32768, -32768, -900, -70, -3, 0, 2, 5000]), size)] for _ in range(300)]
    assert_defined_like_micro(signal.auto_scale(samples(size)), feeds)


def test_compiled_code_takes_both_ways_to_the_peak():
    feeds = [[np.int16(row)] for row in ([900, -3, 7, 0, 2], [900, -32768, -70, -3, 2], [0, 0, 0, 0, 0])]
    report = qext.verify(serialize(signal.auto_scale(samples(5))), inputs=feeds)
    assert report.ok, report


def test_the_channels_functions_at_every_magnitude():
    rng, x = generator(), channels(5000)
    layers = [
        *(signal.logarithm(x, scale, shift) for scale, shift in [(64, 3), (1400, 0), (32768, 5)]),
        *(signal.pcan(rng, x, channels(5000), least, shift) for least, shift in [(0, 6), (-(2**15), 0), (0, 35)]),
        signal.spectral_subtraction(x),
    ]
    feeds = [[rng.permutation(of_every_magnitude(rng, 5000)) for _ in range(4)] for _ in range(3)]
    assert_defined_like_micro(layers, feeds)


def test_square_roots_round_to_nearest_and_saturate():
    roots = np.uint64(of_every_magnitude(generator(), 300))
    values = np.concatenate([roots * roots + extra for extra in (0 * roots, roots, roots + (roots > 0), 2 * roots)])
    layer = signal.square_root(constant(values, "uint64"), Tensor("int32", ()))
    assert_defined_like_micro(layer, [[np.array(shift, np.int32)] for shift in (0, 3, 31)])


def test_reset_starts_a_stream_again():
    content = draw("signal__strided_stream")
    model, feeds = qext.compile(content), seeded_feeds(content, 8)
    first = [model.run(*feed) for feed in feeds]
    model.reset()
    for feed, expected in zip(feeds, first, strict=True):
        assert_same(model.run(*feed), expected)
    assert [bool(outputs[1].any()) for outputs in first] == [False] * 5 + [True] * 3


def test_the_default_is_micro_only_for_its_own_files():
    own, ordinary = draw("compression__dense_4_bits"), serialize(dense(generator(), "int8"))
    assert [qext.inspect(content).arithmetic for content in (own, ordinary)] == ["micro", "reference"]
    assert qext.compile(own).arithmetic == "micro"
    assert qext.compile(own, arithmetic="reference").arithmetic == "reference"
    assert "try the arithmetic 'micro'" in qext.verify(own, arithmetic="reference").no_reference


@pytest.mark.parametrize(("scales", "axis"), [(np.ones(3), None), (0.1, 0), (0.1, 1)])
def test_tables_lie_along_the_axis_that_the_file_names_although_the_wheel_ignores_it(scales, axis):
    tensor = Tensor("int8", (3, 5), scales, data=np.arange(15).reshape(3, 5))
    indices, tables = generator().integers(0, 4, (3, 5)), np.int8(np.arange(20).reshape(5, 4))
    parameters = [(15 if axis is None else axis) << 4 | 2, 4]
    content = serialize(compression.decode(tensor, compression.packed(indices, 2), 0, parameters, tables))
    rows = 0 if axis is None else np.indices((3, 5))[axis]
    assert_same(evaluator(content)(), [tables[rows, indices]])
    assert "whatever axis" in qext.verify(content).difference.interpreter_fault


@pytest.mark.parametrize(("scales", "axis"), [(0.1, None), (np.ones(5), 1)])
def test_an_older_file_names_no_axis_for_its_tables(scales, axis):
    layer = compression.by_tables(generator(), Tensor("int8", (3, 5), scales, axis=axis or 0, data=range(15)), 3, axis)
    assert_defined_like_micro(with_constant(layer, 1, lambda x: np.where(np.arange(x.size) == 5, 3, x)), [[]])


def with_compression_metadata(per_channel, bits=3, tensor=1):
    """A dense layer in the older format, in which the metadata lists the compressed tensors."""
    rng = generator()
    layer = dense(rng, "int8", per_channel=per_channel)
    indices, tables = compression.random_tables(rng, layer.inputs[1], 3, 0 if per_channel else None)
    model = build_model(layer)
    model.buffers[model.subgraphs[0].tensors[1].buffer].data = indices

    builder = flatbuffers.Builder(0)
    builder.StartObject(3)
    builder.PrependInt32Slot(0, tensor, 0)
    builder.PrependUint32Slot(1, len(model.buffers), 0)
    builder.PrependUint8Slot(2, bits, 0)
    table = builder.EndObject()
    for field in 0, 1:  # the subgraph's list of tensors, and the list of subgraphs
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        table = builder.EndObject()
    builder.Finish(table)
    model.buffers += [schema.BufferT(tables.ravel().view(np.uint8)), schema.BufferT(np.uint8(builder.Output()))]
    model.metadata = [schema.MetadataT("COMPRESSION_METADATA", len(model.buffers) - 1)]
    return pack(model)


@pytest.mark.parametrize("per_channel", [False, True])
def test_weights_that_the_metadata_lists_as_compressed(per_channel):
    report = qext.verify(with_compression_metadata(per_channel))
    assert report.ok, report


@pytest.mark.parametrize(
    ("keywords", "message"), [({"bits": 8}, "1 to 7 bits"), ({"bits": 4}, "too short"), ({"tensor": 9}, "tensor")]
)
def test_malformed_compression_metadata(keywords, message):
    with pytest.raises(qext.ModelError, match=message):
        qext.frontend.from_tflite(with_compression_metadata(False, **keywords))


def changed(layer, **options):
    layer.options = {name: value for name, value in (layer.options | options).items() if value is not None}
    return layer


def with_constant(layer, index, change):
    layer.inputs[index] = constant(change(layer.inputs[index].data.copy()), layer.inputs[index].dtype)
    return layer


def with_header(position, value):
    def change(ancillary):
        ancillary[position] = value
        return ancillary

    return with_constant(tables(), 1, change)


def weights():
    return Tensor("int8", (4, 8), data=np.arange(32).reshape(4, 8))


def tables():
    return compression.by_tables(generator(), weights(), 3)


def bank():
    return signal.filter_bank(generator(), channels(20), 6)


def huffman():
    return compression.by_huffman_code(generator(), weights(), 16)


MALFORMED = {
    "lacks the option shift": lambda: changed(signal.window(generator()), shift=None),
    "shift must be an integer, got 'high'": lambda: changed(signal.window(generator()), shift="high"),
    "shift must be from 0 to 31, got 40": lambda: signal.window(generator(), shift=40),
    "does not divide into windows of 7": lambda: with_constant(signal.window(generator()), 1, lambda x: x[:7]),
    "no prime factor above 5, got 28": lambda: signal.rfft(samples(28), 28),
    "fft_length must be even.*got 0": lambda: signal.rfft(samples(28), 0),
    "longer than fft_length": lambda: signal.rfft(samples(28), 16),
    "must end in fft_length \\+ 2": lambda: changed(signal.irfft(samples(18)), fft_length=32),
    "end_index must be from 0 to 9": lambda: signal.energy(samples(18), 0, 10),
    "7 channels need 8 bands": lambda: changed(bank(), num_channels=7),
    "reaches outside the 20 bins": lambda: with_constant(bank(), 3, lambda x: x + 18),
    "needs 125 entries": lambda: with_constant(signal.pcan(generator(), channels(4), channels(4)), 2, lambda x: x[:9]),
    "num_channels values, 5": lambda: changed(signal.spectral_subtraction(channels(4)), num_channels=5),
    "delay_length must be from 0": lambda: signal.delay(samples(4), -1),
    "is too large": lambda: signal.delay(samples(4), 2**31 - 1),
    "do not divide into steps of 4": lambda: signal.framer(samples(10), 8, 4, False),
    "stacker_step must be from 1 to 3": lambda: signal.stacker(samples(4), 1, 1, 4),
    "frame_step must be from 1 to 6": lambda: signal.overlap_add(samples(2, 6), 7),
    "it takes \\[batch, 1, width, depth\\]": lambda: signal.circular_buffer(newest().like((1, 2, 2, 6)), 4),
    "it has no output": lambda: Graph(
        [Op("SignalDelay", [x := samples(4)], [], {"delay_length": 2}, custom=True)], [x], [x]
    ),
    "a batch of several": lambda: signal.circular_buffer(newest().like((2, 1, 2, 6)), 4),
    "compression method 200": lambda: with_header(0, 200),
    "version 1.2 of its compression": lambda: with_header(4, 2),
    "along axis 3": lambda: with_header(5, 0x33),
    "outside the 2 values": lambda: with_constant(tables(), 1, lambda x: x[:18]),
    "needs 96 bits, got 16": lambda: with_constant(tables(), 0, lambda x: x[:2]),
    "ends too soon": lambda: with_constant(huffman(), 0, lambda x: x[:2]),
    "compiled for Ethos-U; use the original": lambda: Op("ethos-u", [samples(4)], samples(4), custom=True),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_layer_is_refused_with_its_cause(message):
    with pytest.raises(qext.Error, match=message):
        qext.frontend.from_tflite(serialize(MALFORMED[message]()))
