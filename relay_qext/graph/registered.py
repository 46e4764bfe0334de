"""Operations that the host knows by name, as `qext.*` operators."""

from functools import lru_cache
from typing import Any, ClassVar, Self

from relay_qext.graph import Array, Operation
from relay_qext.graph.layouts import LayoutRules

PREFIX = "qext."
REGISTERED: dict[str, type["RegisteredOperation"]] = {}


class RegisteredOperation(Operation, LayoutRules):
    """A call's parameters travel as one string, since Relay's own attributes lose int64 and blur near floats."""

    name: ClassVar[str]
    arity: ClassVar[int | None]  # None: any number of operands, passed as one tuple
    survives_canonicalize: ClassVar[bool] = False  # if so, only a build lowers it

    def encode(self) -> str:
        raise NotImplementedError

    @classmethod
    def decode(cls, text: str) -> Self:
        raise NotImplementedError

    def canonicalize(self, *operands: Any, **_: Any) -> Array:
        """The definition, in primitives."""
        raise NotImplementedError

    def result_range(self, *operands: Any) -> tuple[int, int] | None:
        """The least and greatest value of an integer result, where the canonical form does not show them."""
        return None


@lru_cache(maxsize=256)
def decode(name: str, text: str) -> RegisteredOperation:
    return REGISTERED[name].decode(text)
