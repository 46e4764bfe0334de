"""Tells, without emitting them, that two kernels have the same code.

A kernel's code follows from its attributes, so its key is a copy of those, as nested tuples. Whatever the walk does
not understand counts by its identity: two kernels may be taken for different when they are alike, never the reverse.
A class whose code depends on less than all its attributes says so in a method `code_state`.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from relay_qext.codegen.value import Setting
from relay_qext.graph import Array, Graph, Node, Tensor, TensorType

_LARGEST_COPIED_ARRAY = 1 << 18  # bytes
_OUR_PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True)
class Packed:
    """In a `code_state`: an array whose values the code reads from an operand, so that only its type counts."""

    array: Array


class CodeKey(NamedTuple):
    """Kernels of one `form` have the same code, but for the numbers of their `settings`, which correspond in order."""

    form: tuple[Any, ...]
    settings: tuple[Setting, ...]


def code_key(node: Node) -> CodeKey:
    """For a node whose operation is a kernel. The key is valid for as long as the node lives."""
    walk = _Walk()
    operands = tuple((TensorType.of(operand), isinstance(operand, Tensor)) for operand in node.operands)
    form = operands, tuple(result.type for result in node.results), walk.describe(node.operation)
    return CodeKey(form, tuple(walk.settings))


class _Walk:
    def __init__(self) -> None:
        self.settings: list[Setting] = []
        # A number for each object's `id` and each node's origin, in the order in which they are met.
        self._numbers: dict[int | str, int] = {}
        self._met: list[object] = []  # kept alive, so that no other object takes one's `id`

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, int | str | bytes | Enum | type | range):
            return type(value), value
        if isinstance(value, float | np.generic | np.dtype | slice):
            return repr(value)  # which tells -0.0 from 0.0
        if isinstance(value, tuple | list):
            return type(value), *map(self.describe, value)
        if isinstance(value, dict):
            return dict, *((self._member(key), self.describe(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return frozenset(map(self._member, value))
        if isinstance(value, TensorType):
            return value
        if isinstance(value, Packed):
            return self._number(value.array), TensorType.of(value.array)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        return self._number(value), self._contents(value)

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Setting):
            self.settings.append(value)
            return Setting, value.dtype
        if isinstance(value, Tensor):  # its node is described with the graph that holds it, if any does
            return value.type
        if isinstance(value, Graph):
            return self.describe((value.inputs, value.nodes(), value.outputs))
        if isinstance(value, Node):
            origin = value.origin and self._numbers.setdefault(value.origin, len(self._numbers))
            return origin, self.describe((value.operation, value.operands, value.results))
        if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COPIED_ARRAY:
            return value.shape, value.dtype, value.tobytes()
        if type(value).__module__.startswith(_OUR_PACKAGE) and hasattr(value, "__dict__"):
            state = value.code_state() if hasattr(value, "code_state") else vars(value)
            return type(value), tuple(state), *map(self.describe, state.values())
        return id(value)

    def _member(self, key: Any) -> Any:
        """Dictionaries and sets name a tensor by its `id`, and a layer by its origin."""
        return self._numbers[key] if isinstance(key, int | str) and key in self._numbers else self.describe(key)

    def _number(self, value: object) -> int:
        self._met.append(value)
        return self._numbers.setdefault(id(value), len(self._numbers))
