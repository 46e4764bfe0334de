"""STABLEHLO_RNG_BIT_GENERATOR, by the generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

The state is a key and a counter. Block n of the result is a cipher of counter + n, so all are computed side by side.
"""

import math
from itertools import cycle

import numpy as np

from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.arguments import check_dtype, require

Words = tuple[Array, ...]  # of uint32

_THREEFRY_PARITY = np.uint32(0x1BD11BDA)
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PHILOX_FACTORS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_PHILOX_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


@converts("STABLEHLO_RNG_BIT_GENERATOR", types="uint64", note="Threefry, and Philox, which is the default")
def random_bits(layer: Layer) -> Array:
    state, is_threefry = layer.inputs[0], layer.options["algorithm"] == "THREEFRY"
    require(len(layer.record.outputs) == 2, f"it gives a state and bits, got {len(layer.record.outputs)} outputs")
    lengths = [(2,)] if is_threefry else [(2,), (3,)]
    require(
        state.shape in lengths, f"its state must be {' or '.join(str([*n]) for n in lengths)}, got {[*state.shape]}"
    )
    dtype = layer.record.outputs[1].dtype
    check_dtype(dtype, ("int32", "uint32", "int64", "uint64"), "the bits")
    shape = checked_shape(layer.record.outputs[1].shape, dtype)
    count = math.prod(shape) * np.dtype(dtype).itemsize // 4
    blocks = -(-count // (2 if is_threefry else 4))
    if not blocks:
        return state, np.zeros(shape, dtype)
    key, counters = _halves(state[:1]), _halves(state[1:2] + np.arange(blocks, dtype=np.uint64))
    if is_threefry:
        block = _threefry(key, counters)
    else:  # the counter's upper half never changes. A state of two has the key in its place
        block = _philox(key, (*counters, *(_halves(state[2:]) if state.size == 3 else key)))
    words = np.stack(block, -1).reshape(-1)[:count]
    if np.dtype(dtype).itemsize == 8:
        words = words[::2].astype(np.uint64) | words[1::2].astype(np.uint64) << np.uint64(32)
    return state + np.array([0, blocks, 0][: state.size], np.uint64), words.astype(dtype).reshape(shape)


def _halves(value: Array) -> Words:
    """The low and the high word of a uint64."""
    return value.astype(np.uint32), (value >> np.uint64(32)).astype(np.uint32)


def _threefry(key: Words, counter: Words) -> Words:
    """Threefry 2x32, of 20 rounds. The key is added at the start, and again after every fourth round."""
    keys = *key, key[0] ^ key[1] ^ _THREEFRY_PARITY
    left, right = counter[0] + keys[0], counter[1] + keys[1]
    for group, rotations in zip(range(1, 6), cycle(_THREEFRY_ROTATIONS)):
        for bits in rotations:
            left = left + right
            right = (right << np.uint32(bits) | right >> np.uint32(32 - bits)) ^ left
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + np.uint32(group)
    return left, right


def _philox(key: Words, counter: Words) -> Words:
    """Philox 4x32, of 10 rounds."""
    for _ in range(10):
        (first_low, first_high), (second_low, second_high) = (
            _halves(word.astype(np.uint64) * factor) for word, factor in zip(counter[::2], _PHILOX_FACTORS, strict=True)
        )
        counter = second_high ^ counter[1] ^ key[0], second_low, first_high ^ counter[3] ^ key[1], first_low
        key = tuple(word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True))
    return counter
