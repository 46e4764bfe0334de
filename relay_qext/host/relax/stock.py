"""Primitives as Relax's stock operators, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm.ir import PrimType
from tvm.relax import op

from relay_qext import graph
from relay_qext.graph import Array, Node, ResultType, TensorType
from relay_qext.host import forms, stock_common
from relay_qext.host.relax.expressions import constant
from relay_qext.host.stock_common import ELEMENTWISE_NAMES, REDUCTION_NAMES, SCATTER_NAMES, integers


def write(node: Node, arguments: Sequence[Any]) -> Any:
    first = arguments[0]
    shape = node.operands[0].shape
    match node.operation:
        case graph.Elementwise(function):
            return getattr(op, ELEMENTWISE_NAMES[function])(*arguments)
        case graph.Cast(dtype):
            return op.astype(first, dtype)
        case graph.Reshape(new_shape):
            return op.reshape(first, new_shape)
        case graph.Transpose(axes):
            return op.permute_dims(first, list(axes))
        case graph.Slice() as kept:
            return op.strided_slice(first, list(range(len(shape))), *stock_common.slice_bounds(kept, shape))
        case graph.Broadcast(new_shape):
            return op.broadcast_to(first, new_shape)
        case graph.Take(axis):
            return op.take(*arguments, axis, mode="clip")
        case graph.Scatter(function):
            return op.scatter_nd(first, op.expand_dims(arguments[1], 1), arguments[2], SCATTER_NAMES[function])
        case graph.Concatenate(axis):
            return op.concat(list(arguments), axis)
        case graph.Pad(widths, fill):
            sides = [width for pair in widths for width in pair]
            if isinstance(fill, int) and float(fill) != fill:
                # The attribute is a double, which cannot hold this fill. So use pad(x ^ fill, 0) ^ fill.
                bits = constant(np.array(fill, node.results[0].dtype))
                return op.bitwise_xor(op.nn.pad(op.bitwise_xor(first, bits), sides), bits)
            return op.nn.pad(first, sides, pad_value=float(fill))
        case graph.Reduce(function, axes):
            return getattr(op, REDUCTION_NAMES[function])(first, list(axes), keepdims=True)
        case graph.MatrixProduct():
            swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            return op.matmul(first, op.permute_dims(arguments[1], swapped))
        case graph.Convolution(strides, dilation):
            groups = shape[3] // node.operands[1].shape[3]
            return op.nn.conv2d(*arguments, strides, (0, 0), dilation, groups, "NHWC", "OHWI")
        case graph.WindowMaximum(size, strides, dilation):
            return op.nn.max_pool2d(first, size, strides, (0, 0), dilation, layout="NHWC")
    raise TypeError(f"{node.operation} is no primitive")


def read(call: forms.OperatorCall, operands: Sequence[Array], result: ResultType) -> Array:
    name = call.name.removeprefix("relax.")
    if any(isinstance(argument.ty, PrimType) for argument in call.arguments):  # an operand is a number, not a tensor
        return None
    if name == "strided_slice":
        axes, starts, stops, *steps = (integers(argument.fields) for argument in call.arguments[1:])
        return stock_common.read_slice(operands[0], axes, starts, stops, *steps)
    return _READERS[name](call.attributes, result, *operands) if name in _READERS else None


def _read_pad(attributes: Any, result: TensorType, value: Array) -> Array:
    if attributes.pad_mode != "constant":
        return None
    return np.pad(value, np.reshape(integers(attributes.pad_width), (-1, 2)), constant_values=attributes.pad_value)


def _read_scatter(attributes: Any, result: TensorType, base: Array, indices: Array, updates: Array) -> Array:
    return stock_common.read_scatter(attributes.reduction, base, indices, updates)


def _read_matmul(attributes: Any, result: TensorType, left: Array, right: Array) -> Array:
    return left.astype(result.dtype) @ right.astype(result.dtype) if min(left.ndim, right.ndim) >= 2 else None


_READERS: dict[str, stock_common.Reader] = {
    **stock_common.READERS,
    "astype": stock_common.read_cast,
    "permute_dims": stock_common.read_transpose,
    "concat": stock_common.read_concatenation,
    "nn.pad": _read_pad,
    "scatter_nd": _read_scatter,
    "matmul": _read_matmul,
}
