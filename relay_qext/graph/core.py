"""A statically typed dataflow graph that both hosts' modules are read into and written from.

A `Tensor` answers NumPy's protocols, so one function of NumPy calls either computes a result or records a graph.
Constants stay plain arrays, and whatever depends on them alone is folded as it is written.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

# A NumPy array or a Tensor. NumPy's own annotations cannot describe a function over both.
Array: TypeAlias = Any

_INTEGERS = "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"
DTYPES = ("bool", *_INTEGERS, "float16", "float32", "float64")

# What each NumPy function or ufunc does with a Tensor. The modules that define primitives fill this in.
NUMPY_RULES: dict[object, Callable[..., Array]] = {}

_serial_numbers = itertools.count()
_current_origin: ContextVar[str] = ContextVar("origin", default="")


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, value: Array) -> "TensorType":
        return value.type if isinstance(value, Tensor) else cls(tuple(value.shape), _name_of(value.dtype))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


ResultType: TypeAlias = TensorType | tuple[TensorType, ...]


class Operation:
    """What a node computes. Calling it adds a node, or gives the value at once when every operand is constant."""

    def infer(self, *operands: Any, **_: Any) -> ResultType:
        """The type of the result, from the operands' types."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Array:
        """The result for constant operands, or NotImplemented if only generated code can compute it."""
        return NotImplemented

    def __call__(self, *operands: Array) -> Array:
        operands = tuple(operand if isinstance(operand, Tensor) else np.asarray(operand) for operand in operands)
        result_type = self.infer(*map(TensorType.of, operands))
        if isinstance(result_type, TensorType) and result_type.size == 0:
            return np.zeros(result_type.shape, result_type.dtype)
        if not any(isinstance(operand, Tensor) for operand in operands):
            with np.errstate(all="ignore"):
                value = self.evaluate(*operands)
            if value is not NotImplemented:
                return value
        return self._add_node(operands, result_type)

    def record(self, *operands: Array) -> Array:
        """Add a node, whatever the operands are."""
        return self._add_node(operands, self.infer(*map(TensorType.of, operands)))

    def _add_node(self, operands: tuple[Array, ...], result_type: ResultType) -> Array:
        node = Node(self, operands, _current_origin.get())
        types = result_type if isinstance(result_type, tuple) else (result_type,)
        node.results = tuple(Tensor(type, node) for type in types)
        node.returns_tuple = isinstance(result_type, tuple)
        return node.results if node.returns_tuple else node.results[0]


@dataclass(eq=False, repr=False)
class Node:
    operation: Operation
    operands: tuple[Array, ...]
    origin: str  # the layer of the user's model that this node came from
    results: tuple["Tensor", ...] = ()
    returns_tuple: bool = False


class Tensor(NDArrayOperatorsMixin):
    """A graph input, or one result of a node. `==` is elementwise, so dictionaries are keyed by `id`."""

    def __init__(self, type: TensorType, node: Node | None = None, name: str = "") -> None:
        self.type, self.node, self.name, self.serial = type, node, name, next(_serial_numbers)
        self.shape, self.ndim, self.size, self.dtype = type.shape, type.rank, type.size, np.dtype(type.dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.type})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is not known at compile time")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a tensor's value is not known at compile time")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Array:
        options.pop("out", None)  # `x += y` rebinds x
        rule = NUMPY_RULES.get(ufunc)
        return rule(*operands, **options) if rule and method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Array:
        rule = NUMPY_RULES.get(function)
        return rule(*arguments, **options) if rule else NotImplemented

    def __getitem__(self, key: Any) -> Array:
        return NUMPY_RULES[np.ndarray.__getitem__](self, key)

    def astype(self, dtype: DTypeLike) -> Array:
        return NUMPY_RULES[np.ndarray.astype](self, dtype)

    def reshape(self, *shape: Any) -> Array:
        return NUMPY_RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return NUMPY_RULES[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)


@dataclass(eq=False)
class Graph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Array, ...]
    attributes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def trace(cls, function: Callable[..., Array], *types: TensorType) -> "Graph":
        """Record what a function of arrays does to operands of these types."""
        inputs = tuple(Tensor(type) for type in types)
        return cls(inputs, as_tuple(function(*inputs)))

    def nodes(self, operands_of: Callable[[Node], Sequence[Array]] = attrgetter("operands")) -> list[Node]:
        """The nodes between the inputs and the outputs, each after its operands, which `operands_of` may reorder."""
        ordered: list[Node] = []
        seen: set[Node] = set()
        inputs = set(map(id, self.inputs))
        pending = [(node, False) for node in reversed(_producers(self.outputs, inputs))]
        while pending:
            node, operands_done = pending.pop()
            if operands_done:
                ordered.append(node)
            elif node not in seen:
                seen.add(node)
                pending.append((node, True))
                pending.extend((producer, False) for producer in reversed(_producers(operands_of(node), inputs)))
        return ordered

    def consumers(self) -> dict[int, list[Node | None]]:
        """By tensor `id`, the nodes that read it, once per operand. None stands for an output of the graph."""
        readers: dict[int, list[Node | None]] = {}
        for node in self.nodes():
            for operand in node.operands:
                readers.setdefault(id(operand), []).append(node)
        for output in self.outputs:
            readers.setdefault(id(output), []).append(None)
        return readers

    def apply(self, inputs: Sequence[Array], rule: Callable[[Node, list[Array]], Array] | None = None) -> list[Array]:
        """Replay the graph on other inputs. `rule` may give a node's results, or None to keep its operation."""
        values = {id(old): new for old, new in zip(self.inputs, inputs, strict=True)}
        for node in self.nodes():
            operands = [values.get(id(operand), operand) for operand in node.operands]
            with originating(node.origin):
                results = rule(node, operands) if rule else None
                results = node.operation(*operands) if results is None else results
            values.update(zip(map(id, node.results), as_tuple(results), strict=True))
        return [values.get(id(output), output) for output in self.outputs]

    def rewrite(self, rule: Callable[[Node, list[Array]], Array]) -> "Graph":
        return Graph(self.inputs, as_tuple(self.apply(self.inputs, rule)), self.attributes)


def as_tuple(values: Any) -> tuple[Array, ...]:
    values = values if isinstance(values, tuple | list) else (values,)
    return tuple(value if isinstance(value, Tensor) else np.asarray(value) for value in values)


def is_constant(value: Array) -> bool:
    return not isinstance(value, Tensor)


def producer(value: Array) -> Any:
    """The operation that computes a value, or None for an input or a constant."""
    return value.node.operation if isinstance(value, Tensor) and value.node else None


def current_origin() -> str:
    """The layer whose nodes are being made."""
    return _current_origin.get()


@contextmanager
def originating(layer: str) -> Iterator[None]:
    """Label the nodes made inside with the layer that they compute."""
    token = _current_origin.set(layer or _current_origin.get())
    try:
        yield
    finally:
        _current_origin.reset(token)


def numpy_rule(*functions: object) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Make these NumPy functions call the decorated one when they are given a Tensor."""

    def register(rule: Callable[..., Array]) -> Callable[..., Array]:
        NUMPY_RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy spells the name out anew each time, which takes longer than the rest of adding a node."""
    return dtype.name


def _producers(values: Sequence[Array], inputs: set[int]) -> list[Node]:
    return [value.node for value in values if isinstance(value, Tensor) and value.node and id(value) not in inputs]
