"""Primitives as Relay's stock operators, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relay

from relay_qext import graph
from relay_qext.graph import Array, Node, ResultType, TensorType, is_constant
from relay_qext.host import forms, stock_common
from relay_qext.host.relay.expressions import constant
from relay_qext.host.stock_common import ELEMENTWISE_NAMES, REDUCTION_NAMES, SCATTER_NAMES, integers


def write(node: Node, arguments: Sequence[Any]) -> Any:
    first = arguments[0]
    shape = node.operands[0].shape
    match node.operation:
        case graph.Elementwise("floor_divide") if _is_positive_tensor(node.operands[1]):
            # Relay cannot see a stored tensor's signs, and its vectorized floor division by unknown signs is invalid in
            # LLVM 21. `divide` truncates, so a quotient that it rounded up is lowered by one.
            quotient = relay.divide(*arguments)
            rounded_up = relay.greater(relay.multiply(quotient, arguments[1]), first)
            return relay.subtract(quotient, relay.cast(rounded_up, node.results[0].type.dtype))
        case graph.Elementwise(function):
            return getattr(relay, ELEMENTWISE_NAMES[function])(*arguments)
        case graph.Cast(dtype):
            cast = relay.cast(first, dtype)
            return relay.copy(cast) if _only_seems_to_widen(node.operands[0].dtype, np.dtype(dtype)) else cast
        case graph.Reshape(new_shape):
            return relay.reshape(first, new_shape)
        case graph.Transpose(axes):
            return relay.transpose(first, axes)
        case graph.Slice() as kept:
            return relay.strided_slice(first, *stock_common.slice_bounds(kept, shape))
        case graph.Broadcast(new_shape):
            return relay.broadcast_to(first, new_shape)
        case graph.Take(axis):
            return relay.take(*arguments, axis=axis, mode="clip")
        case graph.Scatter(function):
            return relay.scatter_nd(first, relay.expand_dims(arguments[1], 0), arguments[2], SCATTER_NAMES[function])
        case graph.Concatenate(axis):
            return relay.concatenate(list(arguments), axis)
        case graph.Pad(widths, fill):
            return relay.nn.pad(first, widths, constant(np.array(fill, node.results[0].dtype)))
        case graph.Reduce(function, axes):
            return getattr(relay, REDUCTION_NAMES[function])(first, list(axes), keepdims=True)
        case graph.MatrixProduct():
            return relay.nn.dense(*arguments) if len(shape) == 2 else relay.nn.batch_matmul(*arguments)
        case graph.Convolution(strides, dilation):
            filters, *size, depth = node.operands[1].shape
            groups = shape[3] // depth
            layout = "HWOI" if filters == groups > 1 and depth == 1 else "HWIO"  # Relay has schedules for these
            weights = relay.transpose(arguments[1], ["OHWI".index(axis) for axis in layout])
            return relay.nn.conv2d(first, weights, strides, (0, 0), dilation, groups, filters, size, "NHWC", layout)
        case graph.WindowMaximum(size, strides, dilation):
            return relay.nn.max_pool2d(first, size, strides, dilation, layout="NHWC")
    raise TypeError(f"{node.operation} is no primitive")


def _only_seems_to_widen(source: np.dtype[Any], result: np.dtype[Any]) -> bool:
    """Whether SimplifyExpr would drop this cast when another follows, although it can wrap or round."""
    if source.kind == "i" and result.kind == "u":
        return source.itemsize <= result.itemsize
    return source.kind in "iu" and result.kind == "f" and source.itemsize == result.itemsize


def _is_positive_tensor(value: Array) -> bool:
    """A table of positive integers, or a maximum with a positive one."""
    if graph.producer(value) == graph.Elementwise("maximum"):
        value = value.node.operands[1].reshape(-1)
    return is_constant(value) and value.ndim > 0 and value.dtype.kind == "i" and bool((value > 0).all())


def read(call: forms.OperatorCall, operands: Sequence[Array], result: ResultType) -> Array:
    return _READERS[call.name](call.attributes, result, *operands) if call.name in _READERS else None


def _read_slice(attributes: Any, result: TensorType, value: Array) -> Array:
    if attributes.slice_mode != "end":
        return None
    axes = range(value.ndim) if attributes.axes is None else integers(attributes.axes)
    steps = integers(attributes.strides) + (1,) * value.ndim
    return stock_common.read_slice(value, axes, integers(attributes.begin), integers(attributes.end), steps)


def _read_pad(attributes: Any, result: TensorType, value: Array, fill: Array) -> Array:
    widths = [integers(pair) for pair in attributes.pad_width]
    if attributes.pad_mode != "constant" or not is_constant(fill) or np.min(widths) < 0:
        return None
    return np.pad(value, widths, constant_values=fill)


def _read_scatter(attributes: Any, result: TensorType, base: Array, indices: Array, updates: Array) -> Array:
    return stock_common.read_scatter(attributes.mode, base, indices.transpose(), updates)


def _read_product(attributes: Any, result: TensorType, left: Array, right: Array) -> Array:
    if getattr(attributes, "transpose_a", False) or not getattr(attributes, "transpose_b", True) or left.ndim < 2:
        return None
    return graph.multiply_rows(left.astype(result.dtype), right.astype(result.dtype))


def _read_layout_transform(attributes: Any, result: TensorType, value: Array) -> Array:
    source, destination = str(attributes.src_layout), str(attributes.dst_layout)
    if not source.isupper() or not source.isalpha() or sorted(source) != sorted(destination):
        return None
    return value.transpose([source.index(axis) for axis in destination])


def _read_identity(attributes: Any, result: TensorType, value: Array) -> Array:
    return value


def _read_bias_add(attributes: Any, result: TensorType, value: Array, bias: Array) -> Array:
    trailing_axes = value.ndim - 1 - int(attributes.axis) % value.ndim
    return value + bias.reshape([-1] + [1] * trailing_axes)


_READERS: dict[str, stock_common.Reader] = {
    **stock_common.READERS,
    "annotation.stop_fusion": _read_identity,
    "copy": _read_identity,
    "cast": stock_common.read_cast,
    "transpose": stock_common.read_transpose,
    "concatenate": stock_common.read_concatenation,
    "strided_slice": _read_slice,
    "layout_transform": _read_layout_transform,
    "nn.pad": _read_pad,
    "scatter_nd": _read_scatter,
    "nn.dense": _read_product,
    "nn.batch_matmul": _read_product,
    "nn.bias_add": _read_bias_add,
}
