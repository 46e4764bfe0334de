"""Primitives that work element by element, with NumPy's names, broadcasting and type promotion."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from relay_qext.errors import OperatorError
from relay_qext.graph.core import NUMPY_RULES, Array, Graph, Operation, Tensor, TensorType, numpy_rule

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
ARITHMETIC = ("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "minimum", "maximum")
BITWISE = ("left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor")
LOGICAL = ("logical_and", "logical_or", "logical_not")
UNARY = ("negative", "absolute", "floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tanh")
FUNCTIONS = COMPARISONS + ARITHMETIC + BITWISE + LOGICAL + UNARY

_RIGHT_IDENTITIES = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1, "left_shift": 0, "right_shift": 0}


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    if len(distinct := set(map(tuple, shapes)) - {()}) == 1:
        return tuple(map(int, distinct.pop()))
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise OperatorError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


@dataclass(frozen=True)
class Elementwise(Operation):
    """One of `FUNCTIONS`, or `where`, over operands of one type. `divide` is for floats alone."""

    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = "bool" if self.function in COMPARISONS else operands[-1].dtype
        return TensorType(broadcast_shape(*(operand.shape for operand in operands)), dtype)

    def evaluate(self, *operands: Array) -> Array:
        if self.function in ("minimum", "maximum"):  # generated code gives the second operand if either is NaN
            return np.where((np.less if self.function == "minimum" else np.greater)(*operands), *operands)
        return getattr(np, self.function)(*operands)


@dataclass(frozen=True)
class Compound(Elementwise):
    """A function of scalars, given as a graph. However long that is, nothing within it is stored.

    Only a build's own rewrites make these, so the hosts need no stock operator for them.
    """

    body: Graph

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(broadcast_shape(*(operand.shape for operand in operands)), self.body.outputs[0].dtype.name)

    def evaluate(self, *operands: Array) -> Array:
        return self.body.apply(operands)[0]


@dataclass(frozen=True)
class Cast(Operation):
    """Integers wrap. Floats truncate, and must fit."""

    dtype: str

    def infer(self, operand: TensorType) -> TensorType:
        return TensorType(operand.shape, self.dtype)

    def evaluate(self, operand: Array) -> Array:
        return operand.astype(self.dtype)


@dataclass(frozen=True)
class Reinterpret(Cast):
    """The same bits as another type of their size. Relax has no such stock operator."""

    def evaluate(self, operand: Array) -> Array:
        return operand.view(self.dtype)


@numpy_rule(np.ndarray.astype)
def _astype(value: Tensor, dtype: DTypeLike) -> Array:
    name = np.dtype(dtype).name
    if name == value.type.dtype:
        return value
    return np.not_equal(value, value.dtype.type(0)) if name == "bool" else Cast(name)(value)


@numpy_rule(np.where)
def _where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return Elementwise("where")(condition.astype(bool), *_promote(chosen, otherwise))


@numpy_rule(np.clip)
def _clip(value: Array, low: Array, high: Array) -> Array:
    # Relay's own clip holds its bounds as doubles, which cannot name every int64.
    return np.minimum(np.maximum(value, low), high)


def _apply(function: str, *operands: Array) -> Array:
    operands = _promote(*operands)
    first, last = operands[0], operands[-1]
    if _is_right_identity(function, last) and broadcast_shape(first.shape, last.shape) == first.shape:
        return first
    if first.dtype == bool:
        function = function.replace("bitwise_and", "logical_and").replace("bitwise_or", "logical_or")
    return Elementwise(function)(*operands)


def _is_right_identity(function: str, operand: Array) -> bool:
    if function not in _RIGHT_IDENTITIES or isinstance(operand, Tensor) or operand.dtype.kind not in "iu":
        return False
    return bool((operand == _RIGHT_IDENTITIES[function]).all())


def _promote(*operands: Any) -> tuple[Array, ...]:
    """Python numbers adopt the other operand's type, as in NumPy 2."""
    dtype = np.result_type(*(getattr(operand, "dtype", operand) for operand in operands))
    return tuple(
        operand.astype(dtype) if isinstance(operand, Tensor) else np.asarray(operand, dtype) for operand in operands
    )


NUMPY_RULES.update({getattr(np, function): partial(_apply, function) for function in FUNCTIONS})
