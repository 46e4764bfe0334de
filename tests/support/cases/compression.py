"""Constants that are compressed for TFLite Micro's DECODE operator."""

from functools import partial

import numpy as np

from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.model_builder import Graph, Op, Tensor, constant

TABLES, HUFFMAN, PRUNING = range(3)


def packed(numbers, bits):
    return np.packbits(np.unpackbits(np.uint8(numbers).reshape(-1, 1), axis=1)[:, 8 - bits :])


def decode(output, encoded, method, parameters, stored):
    header = bytes([method, 1, 0, 0, 1, *parameters]).ljust(16, b"\0")
    ancillary = np.frombuffer(header + stored.tobytes(), np.uint8)
    output.data = None
    return Op("TFLM_DECODE", [constant(encoded, "uint8"), constant(ancillary, "uint8")], output, custom=True)


def random_tables(rng, tensor, bits, axis):
    """Indices, and tables that are drawn from the tensor's own values."""
    shape = 1 if axis is None else tensor.shape[axis], 2**bits - (bits > 2)
    return packed(rng.integers(0, shape[1], tensor.shape), bits), rng.choice(np.ravel(tensor.data), shape).astype(
        tensor.dtype
    )


def by_tables(rng, tensor, bits, axis=None):
    indices, tables = random_tables(rng, tensor, bits, axis)
    return decode(tensor, indices, TABLES, [(15 if axis is None else axis) << 4 | bits, tables.shape[1]], tables)


def by_pruning(rng, tensor):
    mask = rng.integers(0, 2, tensor.shape)
    return decode(tensor, packed(mask, 1), PRUNING, [], tensor.data[mask == 1].astype(tensor.dtype))


def by_huffman_code(rng, tensor, entry_bits):
    """The first table takes two bits. It leads 11 on to a second table, which takes two more."""
    codes = ["0", "10", "110", "1110", "1111"]
    values = rng.choice(np.ravel(tensor.data), len(codes)).astype(f"u{np.dtype(tensor.dtype).itemsize}").tolist()
    leaves = [(16 + count) << entry_bits - 5 | value for count, value in zip([1, 2, 1, 2, 2], values, strict=True)]
    onward = 1 << entry_bits - 5 | 1
    entries = np.array([leaves[0], *leaves[:2], onward, leaves[2], *leaves[2:]], f"uint{entry_bits}")
    stream = "".join(rng.choice(codes, tensor.data.size)) + "0" * 64  # the runtime reads whole words ahead
    return decode(tensor, packed(list(map(int, stream)), 1), HUFFMAN, [1 << 4 | (entry_bits == 32)], entries)


def compressed_dense(rng, bits, axis=None, source="int8", **keywords):
    layer = dense(rng, source, per_channel=axis is not None, **keywords)
    return [by_tables(rng, layer.inputs[1], bits, axis), layer]


def compressed_conv(rng):
    layer = conv(rng, "int8", 3, 8, size=(9, 9), per_channel=True)
    return [by_tables(rng, layer.inputs[1], 3, 0), by_tables(rng, layer.inputs[2], 2, 0), layer]


def every_method(rng):
    """The values themselves are the outputs, and one operator decodes them all."""

    def values(dtype, *quantization, axis=0):
        return Tensor(dtype, (3, 5, 7), *quantization, axis=axis, data=rng.integers(-128, 128, (3, 5, 7)))

    layers = [
        *(by_tables(rng, values("int8"), bits) for bits in range(1, 8)),
        *(by_tables(rng, values(dtype), 5) for dtype in ("int16", "int32", "int64", "float32")),
        *(by_tables(rng, values("int8", np.ones(size), axis=axis), 3, axis) for axis, size in [(0, 3), (2, 7)]),
        by_pruning(rng, values("float32")),
        by_pruning(rng, values("int8", 0.1, -7)),
        by_pruning(rng, values("int8", np.ones(7), np.arange(7), axis=2)),
        *(by_huffman_code(rng, values(dtype), bits) for dtype, bits in [("int8", 16), ("int8", 32), ("int16", 32)]),
    ]
    inputs = [tensor for layer in layers for tensor in layer.inputs]
    return Graph([Op("TFLM_DECODE", inputs, [layer.output for layer in layers], custom=True)])


MICRO_CASES = {
    "every_method": every_method,
    "dense_4_bits": partial(compressed_dense, bits=4, shape=(1, 96), units=40),
    "dense_3_bits_by_channel": partial(compressed_dense, bits=3, axis=0),
    "conv_and_its_bias": compressed_conv,
}
