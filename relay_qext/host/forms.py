"""The forms that an expression of either host can take, so that code which walks a module is written once.

`dissect` gives an expression's form. The parts of a form are expressions of the host.
"""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from relay_qext.graph import TensorType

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


@dataclass(frozen=True, eq=False)
class Definition:
    """One value that a function computes. Definitions of one `scope` may run in any order that their data allows."""

    name: Any  # the expression by which others refer to the value: a variable, or on Relay the value itself
    value: Any
    scope: Hashable
    is_fixed: bool = False  # it has effects, or defines sizes for later ones, so no region may take it


@dataclass(frozen=True, eq=False)
class RegionCall:
    """A call of native code that takes the place of some definitions of one scope."""

    symbol: str
    library: Any  # TVM's LLVM module, which defines the symbol
    body: Callable[[Sequence[Any]], Any]  # stands for that code, as an expression of the given parameters
    members: Sequence[Definition]
    arguments: Sequence[Any]  # tensors
    result_types: tuple[TensorType, ...]
    # The members that are read elsewhere, each with the position of its result, or a tuple of positions.
    outputs: Sequence[tuple[Definition, int | tuple[int, ...]]]
