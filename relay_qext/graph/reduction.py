"""Primitives that combine many elements into one. They accumulate in their operands' own type."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relay_qext.errors import OperatorError
from relay_qext.graph.core import NUMPY_RULES, Array, Operation, TensorType, numpy_rule
from relay_qext.graph.elementwise import broadcast_shape
from relay_qext.graph.movement import normalize_axis

Pair = tuple[int, int]


def identity(function: str, dtype: str) -> int | float:
    """The value that a reduction by this elementwise function starts from."""
    if function in ("add", "multiply"):
        return int(function == "multiply")
    limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    result: int | float = np.array(limits.min if function == "maximum" else limits.max).item()
    return result


@dataclass(frozen=True)
class Reduce(Operation):
    """Folds `axes` with add, multiply, minimum or maximum, and keeps them with size 1. The last two skip NaN."""

    function: str
    axes: tuple[int, ...]

    def infer(self, operand: TensorType) -> TensorType:
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(operand.shape))
        return TensorType(shape, operand.dtype)

    def evaluate(self, operand: Array) -> Array:
        start = identity(self.function, operand.dtype.name)
        function = {"minimum": np.fmin, "maximum": np.fmax}.get(self.function) or getattr(np, self.function)
        return function.reduce(operand, self.axes, operand.dtype, keepdims=True, initial=start)


@dataclass(frozen=True)
class OrderedSum(Reduce):
    """A float sum along the last axis that adds its terms one by one. No stock operator promises that order."""

    @classmethod
    def of_rows(cls, value: Array) -> Array:
        return cls("add", (value.ndim - 1,))(value) if value.shape[-1] > 1 else value

    def evaluate(self, operand: Array) -> Array:
        return np.add.accumulate(operand, -1)[..., -1:].copy()  # a view would keep every partial sum


@dataclass(frozen=True)
class MatrixProduct(Operation):
    """[..., rows, depth] by [..., columns, depth], with equal leading axes: both operands are read along rows."""

    in_order: bool = False  # for floats: each product is rounded, and they are added one by one, starting from 0

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        if left.shape[:-2] != right.shape[:-2] or left.shape[-1] != right.shape[-1] or left.dtype != right.dtype:
            raise OperatorError(f"cannot multiply the rows of {left} and {right}")
        return TensorType((*left.shape[:-1], right.shape[-2]), left.dtype)

    def evaluate(self, left: Array, right: Array) -> Array:
        return left @ np.swapaxes(right, -1, -2)


@dataclass(frozen=True)
class Convolution(Operation):
    """NHWC data by OHWI weights, without padding. The groups follow from the two channel counts."""

    strides: Pair
    dilation: Pair
    in_order: bool = False  # as in `MatrixProduct`, and that order is the weights'

    def infer(self, data: TensorType, weights: TensorType) -> TensorType:
        channels, depth = data.shape[3], weights.shape[3]
        if not depth or channels % depth or weights.shape[0] % (channels // depth) or data.dtype != weights.dtype:
            raise OperatorError(f"cannot convolve {data} with {weights}")
        size = window_positions(data.shape[1:3], weights.shape[1:3], self.strides, self.dilation)
        return TensorType((data.shape[0], *size, weights.shape[0]), data.dtype)

    def evaluate(self, data: Array, weights: Array) -> Array:
        groups = data.shape[3] // weights.shape[3]
        windows = _windows(data, weights.shape[1:3], self.strides, self.dilation)
        windows = windows.reshape(*windows.shape[:3], groups, -1, *windows.shape[4:])
        sums = np.einsum("nyxgihw,gohwi->nyxgo", windows, weights.reshape(groups, -1, *weights.shape[1:]))
        return sums.reshape(*sums.shape[:3], -1)


@dataclass(frozen=True)
class WindowMaximum(Operation):
    """The largest element of each window of NHWC data, without padding. It skips NaN."""

    size: Pair
    strides: Pair
    dilation: Pair

    def infer(self, data: TensorType) -> TensorType:
        size = window_positions(data.shape[1:3], self.size, self.strides, self.dilation)
        return TensorType((data.shape[0], *size, data.shape[3]), data.dtype)

    def evaluate(self, data: Array) -> Array:
        windows = _windows(data, self.size, self.strides, self.dilation)
        return Reduce("maximum", (4, 5)).evaluate(windows)[..., 0, 0]


def window_positions(extent: tuple[int, ...], size: tuple[int, ...], strides: Pair, dilation: Pair) -> Pair:
    """How many windows fit along each of two axes."""
    height, width = (
        max(0, (extent[axis] - (size[axis] - 1) * dilation[axis] - 1) // strides[axis] + 1) for axis in range(2)
    )
    return height, width


def multiply_rows(left: Array, right: Array) -> Array:
    """`left @ swapaxes(right, -1, -2)`, for operands of rank 2 or more whose leading axes broadcast."""
    if all(size == 1 for size in right.shape[:-2]):
        leading = broadcast_shape(left.shape[:-2], right.shape[:-2])
        rows = left.reshape(int(np.prod(left.shape[:-1])), left.shape[-1])
        product = MatrixProduct()(rows, right.reshape(right.shape[-2:]))
        return product.reshape(*leading, left.shape[-2], right.shape[-2])
    leading = broadcast_shape(left.shape[:-2], right.shape[:-2])
    batches = (np.broadcast_to(side, leading + side.shape[-2:]).reshape(-1, *side.shape[-2:]) for side in (left, right))
    return MatrixProduct()(*batches).reshape(*leading, left.shape[-2], right.shape[-2])


@numpy_rule(np.matmul)
def _matmul(left: Array, right: Array) -> Array:
    return multiply_rows(left, np.swapaxes(right, -1, -2))


def _reduce(function: str, value: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    if dtype is not None:
        value = value.astype(dtype)
    elif function in ("add", "multiply") and value.dtype.kind in "biu":
        value = value.astype(np.int64)  # as NumPy does
    named = range(value.ndim) if axis is None else np.atleast_1d(axis).tolist()
    axes = sorted({normalize_axis(entry, value.ndim) for entry in named})
    folded = tuple(entry for entry in axes if value.shape[entry] != 1)
    result = Reduce(function, folded)(value) if folded else value
    return result if keepdims else result.reshape([size for i, size in enumerate(value.shape) if i not in axes])


def _windows(data: Array, size: tuple[int, ...], strides: Pair, dilation: Pair) -> Array:
    reach = [(size[axis] - 1) * dilation[axis] + 1 for axis in range(2)]
    windows = sliding_window_view(data, reach, (1, 2))
    return windows[:, :: strides[0], :: strides[1], :, :: dilation[0], :: dilation[1]]


_REDUCTIONS = {np.sum: "add", np.prod: "multiply", np.min: "minimum", np.max: "maximum"}
NUMPY_RULES.update({numpy_function: partial(_reduce, function) for numpy_function, function in _REDUCTIONS.items()})
