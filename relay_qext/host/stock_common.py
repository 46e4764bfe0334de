"""Names and readers for the stock operators that Relax and Relay define alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_qext import graph
from relay_qext.graph import Array, TensorType
from relay_qext.graph.elementwise import FUNCTIONS, LOGICAL, UNARY
from relay_qext.host.safeguards import without_nan_guard

# A reader takes a call's attributes, the result's type and the operands. It gives the result in primitives, or None.
Reader = Callable[..., Array]

# From the name of a function in our graph to its name in the hosts.
ELEMENTWISE_NAMES = {name: name for name in (*FUNCTIONS, "where")} | {"remainder": "floor_mod", "absolute": "abs"}
REDUCTION_NAMES = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}
SCATTER_NAMES = {"add": "add", "multiply": "mul", "minimum": "min", "maximum": "max", "replace": "update"}

_FLOAT_ONLY = {"divide", "power", *UNARY} - {"negative"}


def integers(values: Any) -> tuple[Any, ...]:
    """An attribute's integers, which TVM may have boxed, as Python's."""
    return tuple(int(getattr(value, "value", value)) for value in values)


def slice_bounds(operation: graph.Slice, shape: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """Starts, stops and steps. A stop before the first element counts back from the end, as in Python."""
    stops = [kept[-1] + (1 if kept.step > 0 else -1) for kept in operation.ranges]
    stops = [stop if stop >= 0 else -size - 1 for stop, size in zip(stops, shape, strict=True)]
    return [kept.start for kept in operation.ranges], stops, [kept.step for kept in operation.ranges]


def read_slice(value: Array, axes: Sequence[int], *bounds: Sequence[int]) -> Array:
    """`bounds` are the starts, the stops and optionally the steps, each with an entry for every axis in `axes`."""
    key = [slice(None)] * value.ndim
    for axis, *entry in zip(axes, *bounds, strict=False):
        key[axis] = slice(*entry)
    return value[tuple(key)]


def read_convolution(attributes: Any, result: TensorType, data: Array, weights: Array) -> Array:
    data_layout = str(attributes.data_layout)
    kernel_layout = str(attributes.kernel_layout)
    if sorted(data_layout + kernel_layout) != sorted("NHWCOHWI") or str(attributes.out_layout) not in ("", data_layout):
        return None
    data = data.transpose([data_layout.index(axis) for axis in "NHWC"]).astype(result.dtype)
    weights = weights.transpose([kernel_layout.index(axis) for axis in "OHWI"]).astype(result.dtype)
    filters = result.shape[data_layout.index("C")]
    depth = data.shape[3] // int(attributes.groups)
    if weights.shape[0] != filters:  # Relay may hold a depthwise multiplier in the input axis
        weights = weights.transpose(0, 3, 1, 2).reshape(filters, *weights.shape[1:3], depth)
    top, left, bottom, right = (integers(attributes.padding) * 4)[:4]  # given as one, two or four numbers
    padded = np.pad(data, [(0, 0), (top, bottom), (left, right), (0, 0)])
    sums = graph.Convolution(integers(attributes.strides), integers(attributes.dilation))(padded, weights)
    return sums.transpose(["NHWC".index(axis) for axis in data_layout])


def _read_max_pool(attributes: Any, result: TensorType, data: Array) -> Array:
    if attributes.layout != "NHWC" or any(integers(attributes.padding)) or attributes.ceil_mode:
        return None
    size, strides, dilation = map(integers, (attributes.pool_size, attributes.strides, attributes.dilation))
    return without_nan_guard(graph.WindowMaximum(size, strides, dilation), data)


def _elementwise_reader(function: str) -> Reader:
    def read(attributes: Any, result: TensorType, *operands: Array) -> Array:
        kind = operands[-1].dtype.kind
        if function == "divide" and kind in "iu":
            return _truncated_quotient(*operands)
        if (function in _FLOAT_ONLY and kind != "f") or (function in LOGICAL and kind != "b"):
            return None
        if result.dtype not in graph.DTYPES:
            return None
        if function == "where":  # Relay takes a condition of any type
            operands = operands[0].astype(bool), *operands[1:]
        if len({operand.dtype for operand in operands[-2:]}) != 1:
            return None
        return graph.Elementwise(function)(*operands)

    return read


def _truncated_quotient(dividend: Array, divisor: Array) -> Array:
    """Rounded toward zero: the floor, plus one where that is negative and inexact."""
    quotient = graph.Elementwise("floor_divide")(dividend, divisor)
    was_rounded_away = np.logical_and(quotient < 0, quotient * divisor != dividend)
    return quotient + was_rounded_away.astype(quotient.dtype)


def _reduction_reader(function: str) -> Reader:
    def read(attributes: Any, result: TensorType, value: Array) -> Array:
        if getattr(attributes, "exclude", False) or result.dtype == "bool":
            return None
        named = range(value.ndim) if attributes.axis is None else integers(attributes.axis)
        axes = tuple(sorted(axis % value.ndim for axis in named))
        return without_nan_guard(graph.Reduce(function, axes), value).reshape(result.shape) if axes else value

    return read


def _read_reshape(attributes: Any, result: TensorType, value: Array) -> Array:
    return value.reshape(result.shape)


def _read_take(attributes: Any, result: TensorType, source: Array, indices: Array) -> Array:
    if attributes.mode != "clip" or attributes.axis is None or getattr(attributes, "batch_dims", 0):
        return None
    return graph.take(source, indices, int(attributes.axis))


def read_scatter(mode: str, base: Array, indices: Array, updates: Array) -> Array:
    """Reads only a scatter of whole rows into a matrix, where `indices` has the shape (updates, 1)."""
    function = next((function for function, name in SCATTER_NAMES.items() if name == mode), None)
    if function is None or base.ndim != 2 or indices.shape[1:] != (1,) or indices.dtype != "int32":
        return None
    return graph.Scatter(function)(base, indices.reshape(-1), updates)


def read_transpose(attributes: Any, result: TensorType, value: Array) -> Array:
    return np.transpose(value, None if attributes.axes is None else integers(attributes.axes))


def read_concatenation(attributes: Any, result: TensorType, *parts: Array) -> Array:
    return None if attributes.axis is None else np.concatenate(parts, int(attributes.axis))


def read_cast(attributes: Any, result: TensorType, value: Array) -> Array:
    return value.astype(result.dtype)


READERS: dict[str, Reader] = {
    **{name: _elementwise_reader(function) for function, name in ELEMENTWISE_NAMES.items()},
    **{name: _reduction_reader(function) for function, name in REDUCTION_NAMES.items()},
    **dict.fromkeys(("reshape", "squeeze", "expand_dims"), _read_reshape),
    "broadcast_to": lambda attributes, result, value: np.broadcast_to(value, result.shape),
    **dict.fromkeys(("zeros", "zeros_like"), lambda attributes, result, *_: np.zeros(result.shape, result.dtype)),
    **dict.fromkeys(("ones", "ones_like"), lambda attributes, result, *_: np.ones(result.shape, result.dtype)),
    "take": _read_take,
    "nn.relu": lambda attributes, result, value: np.maximum(value, 0),
    "nn.conv2d": read_convolution,
    "nn.max_pool2d": _read_max_pool,
}
