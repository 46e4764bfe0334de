"""Whose bytes a model gives. An arithmetic is a module here, and a row of `ARITHMETICS`."""

from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic.micro import MICRO
from relay_qext.frontend.arithmetic.table import REFERENCE, Arithmetic
from relay_qext.frontend.arithmetic.xnnpack import XNNPACK

__all__ = ["ARITHMETICS", "REFERENCE", "Arithmetic", "arithmetic_named"]

ARITHMETICS = {arithmetic.name: arithmetic for arithmetic in (REFERENCE, XNNPACK, MICRO)}


def arithmetic_named(name: str) -> Arithmetic:
    if not isinstance(name, str) or name not in ARITHMETICS:
        raise InputError(f"unknown arithmetic {name!r}; choose from {', '.join(ARITHMETICS)}")
    return ARITHMETICS[name]
