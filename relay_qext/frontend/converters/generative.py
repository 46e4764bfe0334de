"""LiteRT's custom operators for language models. Tensors are [batch, tokens, heads, size of a head].

The `odml.*` composites need nothing here: each comes with its decomposition, which LiteRT's own kernels also run.
"""

import math

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.checks import checked, checked_indices
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.state import Memory
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Scatter, TensorType, take
from relay_qext.op.arguments import check_dtype, require
from relay_qext.op.update import SlideRows, UpdateSlice

_DEFAULT_CACHE_TOKENS = 2048


@converts("odml.scaled_dot_product_attention", custom=True, types="float32", inputs=4, note="also with grouped heads")
def attention(layer: Layer) -> Array:
    """softmax(scale * Q K^T + mask) V, where consecutive heads of Q share a head of K and V."""
    queries, keys, values, mask = _floats(layer, 0, 1, 2, 3)
    batch, rows, heads, depth = queries.shape
    _, columns, groups, _ = keys.shape
    fits = keys.shape == (batch, columns, groups, depth) and values.shape[:3] == keys.shape[:3]
    require(fits and 0 not in keys.shape and heads % groups == 0, f"{_types(queries, keys, values)} do not fit")
    shape = checked_shape((batch, heads, rows, columns), "float32")
    require(all(size in (1, full) for size, full in zip(mask.shape, shape, strict=True)), f"the mask must fit {shape}")
    if rows > 1 and groups > 1:
        layer.note_runtime_fault("with several tokens and key heads, the runtime's own kernel reads Q transposed")
    scale = _positive_option(layer, "scale", 1 / math.sqrt(depth))
    stacked = (batch, groups, heads // groups * rows)  # a group's heads are more rows of one product
    scaled = (queries * np.float32(scale)).transpose(0, 2, 1, 3).reshape(*stacked, depth)
    scores = (scaled @ keys.transpose(0, 2, 3, 1)).reshape(shape) + mask
    powers = np.exp(scores - np.max(scores, -1, keepdims=True))
    weights = powers / np.sum(powers, -1, keepdims=True)
    result = weights.reshape(*stacked, columns) @ values.transpose(0, 2, 1, 3)
    return result.reshape(batch, heads, rows, values.shape[3]).transpose(0, 2, 1, 3)


@converts("odml.update_external_kv_cache", custom=True, types="float32", inputs=5, note="a negative position fails")
def update_external_cache(layer: Layer) -> Array:
    """Each token goes to its position. The first position that is lower than the one before it ends the tokens."""
    keys, values, new_keys, new_values = _floats(layer, 0, 1, 3, 4)
    positions = _positions(layer, 2, "int32", new_keys, new_values)
    fits = keys.shape == values.shape and keys.shape[0] == 1 and keys.shape[2:] == new_keys.shape[2:]
    require(fits and keys.size > 0, f"cannot put {_types(new_keys)} into {_types(keys, values)}")
    tokens = np.arange(positions.size, dtype=np.int32)
    if positions.size > 1:  # an unused token repeats the last one that is used
        last = np.min(np.where(positions[1:] < positions[:-1], tokens[:-1], tokens[-1]))
        tokens = np.minimum(tokens, last)
    rows = checked_indices(layer, take(positions, tokens), keys.shape[1])

    def updated(cache: Array, new: Array) -> Array:
        matrix, updates = cache.reshape(cache.shape[1], -1), take(new.reshape(positions.size, -1), tokens)
        return Scatter("replace")(matrix, np.clip(rows, 0, cache.shape[1] - 1), updates).reshape(cache.shape)

    return [updated(keys, new_keys), updated(values, new_values)]


@converts(
    "odml.update_kv_cache",
    custom=True,
    types="float32",
    inputs=3,
    data_input=1,
    note="the cache is state, and its tokens move only once it is full",
)
def update_cache(layer: Layer) -> Array:
    """The cache holds a window of positions, which slides forward just far enough to hold the new tokens."""
    new_keys, new_values = _floats(layer, 1, 2)
    position, count = _positions(layer, 0, "int64", new_keys, new_values)[0], new_keys.shape[1]
    length = int(_positive_option(layer, "kv_cache_max", _DEFAULT_CACHE_TOKENS))
    require(count <= length, f"{count} tokens do not fit a cache of {length}")
    shape = checked_shape((1, length, *new_keys.shape[2:]), "float32")
    window = layer.recall("first_position", np.zeros((), np.int64))
    is_near = (position >= window) & (position <= window + (2 * length - count))
    slot = checked(layer, position - window, is_near, "a position lies before the cache's window, or far beyond it")
    slot = np.clip(slot, 0, 2 * length - count).astype(np.int32)
    shift = np.maximum(slot + (count - length), 0)
    layer.remember("first_position", window + shift.astype(np.int64))
    start = (slot - shift) * np.array([0, 1, 0, 0], np.int32)

    def updated(role: str, new: Array) -> Array:
        state, key = layer.context.state, Memory(layer.record, role, is_shared=True)
        name = f"kv_cache_{int(_positive_option(layer, 'layer_index', 0))}"
        cache = state.memory(key, name, np.zeros(shape, np.float32))
        slid = SlideRows()(cache.reshape(length, -1), shift).reshape(shape)
        state.values[key] = UpdateSlice()(slid, start, new)
        return state.values[key]

    return [updated("keys", new_keys), updated("values", new_values)]


def _floats(layer: Layer, *indices: int) -> list[Array]:
    for index in indices:
        check_dtype(layer.tensor(index).dtype, ("float32",), f"input {index}")
        require(layer.inputs[index].ndim == 4, f"input {index} must have rank 4, got {_types(layer.inputs[index])}")
    return [layer.inputs[index] for index in indices]


def _positions(layer: Layer, index: int, dtype: str, keys: Array, values: Array) -> Array:
    positions = layer.inputs[index]
    check_dtype(layer.tensor(index).dtype, (dtype,), "the positions")
    fits = keys.shape == values.shape and keys.shape[:2] == (1, *positions.shape) and keys.size > 0
    require(fits, f"it needs one batch, and a position for each token, got {_types(keys, values, positions)}")
    return positions


def _positive_option(layer: Layer, name: str, default: float) -> float:
    value = layer.options.get(name, 0)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ModelError(f"its option {name} must be a number, got {value!r}")
    return value if value > 0 else default


def _types(*values: Array) -> str:
    return ", ".join(str(TensorType.of(value)) for value in values)
