"""A graph as text, in Python's syntax. `parser` reads it back.

    def graph(x: int8[1, 4]):
        t0 = Cast(dtype='int32')(x)  # int32[1, 4]
        c0 = constant(int32[4], [1, 2, 3, 4])
        t1 = Elementwise(function='add')(t0, c0)  # int32[1, 4]
        return t1

An operation is its class with its fields, and the graph inside a loop or a branch is a nested function. A kernel is
code and has no fields, so only its name is shown.
"""

import keyword
import re
from collections import Counter
from dataclasses import fields, is_dataclass
from typing import Any

from relay_qext.graph.core import Array, Graph, Tensor, TensorType
from relay_qext.graph.names import printable

_GENERATED_NAME = re.compile(r"(?:t|c|x|body)\d+")


def print_graph(graph: Graph, most_values: int | None = None) -> str:
    """A constant of more than `most_values` elements is shown by its type alone, and then cannot be read back."""
    return "\n".join(_Printer(most_values).function("graph", graph)) + "\n"


class _Printer:
    def __init__(self, most_values: int | None) -> None:
        self._most_values = most_values
        self._counts: Counter[str] = Counter()

    def function(self, name: str, graph: Graph) -> list[str]:
        names: dict[int, str] = {}
        lines: list[str] = []
        for tensor in graph.inputs:
            names[id(tensor)] = tensor.name if _is_usable_name(tensor, names) else self._new_name("x")

        def name_of(value: Array) -> str:
            if id(value) not in names:
                names[id(value)] = self._new_name("c")
                lines.append(f"{names[id(value)]} = {self._constant(value)}")
            return names[id(value)]

        for node in graph.nodes():
            call = f"{self._field(node.operation, lines)}({', '.join(map(name_of, node.operands))})"
            names.update({id(result): self._new_name("t") for result in node.results})
            results = ", ".join(names[id(result)] for result in node.results)
            types = ", ".join(str(result.type) for result in node.results)
            origin = f" from {printable(node.origin)}" if node.origin else ""
            lines.append(f"{results} = {call}  # {types}{origin}")
        lines.append(f"return {', '.join(map(name_of, graph.outputs)) or '()'}")
        parameters = ", ".join(f"{names[id(tensor)]}: {_type(tensor.type)}" for tensor in graph.inputs)
        return [f"def {name}({parameters}):", *(f"    {line}" for line in lines)]

    def _field(self, value: Any, lines: list[str]) -> str:
        """A graph among the fields is first defined in `lines`."""
        if isinstance(value, Graph):
            lines += self.function(name := self._new_name("body"), value)
            return name
        if isinstance(value, tuple):
            items = [self._field(item, lines) for item in value]
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if is_dataclass(value):
            shown = (field.name for field in fields(value) if field.repr)
            arguments = ", ".join(f"{name}={self._field(getattr(value, name), lines)}" for name in shown)
            return f"{type(value).__name__}({arguments})"
        return f"kernel({value.name!r})" if hasattr(value, "emit") else repr(value)

    def _constant(self, value: Array) -> str:
        is_shown = self._most_values is None or value.size <= self._most_values
        return f"constant({_type(TensorType.of(value))}, {value.ravel().tolist() if is_shown else '...'})"

    def _new_name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"


def _is_usable_name(tensor: Tensor, taken: dict[int, str]) -> bool:
    name = tensor.name
    is_identifier = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return is_identifier and not _GENERATED_NAME.fullmatch(name) and name not in taken.values()


def _type(tensor_type: TensorType) -> str:
    return str(tensor_type) if tensor_type.shape else tensor_type.dtype
