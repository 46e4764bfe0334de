"""Operations that the host knows by name, as `qext.*` operators."""

from functools import lru_cache
from typing import Any, ClassVar, Self

from relay_qext.graph import Array, Operation
from relay_qext.graph.layouts import LayoutRules

PREFIX = "qext."
FUNCTION_PREFIX = "qext_"  # of our attributes on functions, where Relay's parser takes no dot
REGISTERED: dict[str, type["RegisteredOperation"]] = {}


class RegisteredOperation(Operation, LayoutRules):
    """A call's attributes are the only record of its operation, so a pass that changes one changes the result."""

    name: ClassVar[str]
    arity: ClassVar[int | None]  # None: any number of operands, passed as one tuple
    survives_canonicalize: ClassVar[bool] = False  # if so, only a build lowers it

    def encode(self) -> dict[str, Any]:
        """The attributes of a call, in forms that the host keeps without loss."""
        raise NotImplementedError

    @classmethod
    def decode(cls, attributes: Any) -> Self:
        """The inverse of `encode`. A name that starts with `PREFIX` is a pass's note, and is skipped."""
        raise NotImplementedError

    def canonicalize(self, *operands: Any, **_: Any) -> Array:
        """The definition, in primitives."""
        raise NotImplementedError

    def result_range(self, *operands: Any) -> tuple[int, int] | None:
        """The least and greatest value of an integer result, where the canonical form does not show them."""
        return None


@lru_cache(maxsize=4096)
def decode(name: str, attributes: Any) -> RegisteredOperation:
    """The host's attributes are immutable and hash by address, and passes hand them on from call to call."""
    return REGISTERED[name].decode({} if attributes is None else attributes)
