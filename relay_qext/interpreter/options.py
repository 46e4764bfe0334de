"""Which arithmetic LiteRT's options ask for, and the options that have no counterpart in compiled code.

A refusal is a ValueError, which is what applications catch when they can do without a delegate.
"""

from enum import Enum
from typing import Any, NoReturn


class OpResolverType(Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


_ARITHMETICS = {"AUTO": "xnnpack", "BUILTIN": "xnnpack", "BUILTIN_REF": "reference"}


def arithmetic_of(resolver: Any) -> str:
    """Members are matched by name, so that those of LiteRT's own enumeration count too."""
    if not isinstance(resolver, Enum) or resolver.name not in OpResolverType.__members__:
        raise ValueError(f"experimental_op_resolver_type must be an OpResolverType, got {resolver!r}")
    if resolver.name not in _ARITHMETICS:
        refuse(f"OpResolverType.{resolver.name}", "no arithmetic gives its bytes; use AUTO or BUILTIN_REF")
    return _ARITHMETICS[resolver.name]


def thread_count(num_threads: Any) -> int:
    if num_threads is None:
        return 1
    if not isinstance(num_threads, int) or num_threads < 1:
        raise ValueError(f"num_threads must be a positive int or None, got {num_threads!r}")
    return int(num_threads)


def load_delegate(library: str, options: Any = None) -> NoReturn:
    refuse(f"load_delegate({library!r})", "the whole model is compiled for this CPU")


def refuse(feature: str, reason: str) -> NoReturn:
    raise ValueError(f"relay_qext does not offer {feature}: {reason}")
