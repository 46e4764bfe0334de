"""The forms that an expression of either host can take, so that code which walks a module is written once.

`dissect` gives an expression's form. The parts of a form are expressions of the host.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

BindingPairs: TypeAlias = Sequence[tuple[Any, Any]]  # each is a variable and its value


@dataclass(frozen=True)
class Constant:
    value: Any  # a NumPy array


@dataclass(frozen=True)
class Variable:
    pass


@dataclass(frozen=True)
class Global:
    """A reference to a function of the module."""

    name: str


@dataclass(frozen=True)
class Tuple:
    fields: Sequence[Any]


@dataclass(frozen=True)
class Item:
    """One field of a tuple."""

    source: Any
    index: int


@dataclass(frozen=True)
class OperatorCall:
    name: str
    arguments: Sequence[Any]
    attributes: Any
    origin: str  # the layer of the model that the call comes from, or ""


@dataclass(frozen=True)
class FunctionCall:
    function: Any
    arguments: Sequence[Any]


@dataclass(frozen=True)
class Function:
    parameters: Sequence[Any]
    body: Any


@dataclass(frozen=True)
class If:
    condition: Any
    then_branch: Any
    else_branch: Any


@dataclass(frozen=True)
class Bindings:
    """Variables that are given their values in order, and then an expression that uses them."""

    pairs: BindingPairs
    body: Any


@dataclass(frozen=True)
class Other:
    """Something that is no tensor, such as a shape, or that the plugin does not compile, such as a reference."""

    parts: Sequence[Any] = ()


def unused_name(hint: str, taken: Sequence[str]) -> str:
    """A name for a new global function."""
    stem = re.sub(r"\W", "_", hint, flags=re.ASCII)
    candidates = (f"{stem}_{number}" if number else stem for number in itertools.count())
    return next(name for name in candidates if name and name not in (*taken, "main"))


Form: TypeAlias = (
    Constant | Variable | Global | Tuple | Item | OperatorCall | FunctionCall | Function | If | Bindings | Other
)
