"""Whose bytes a model gives. An arithmetic is a module here, and a row of `ARITHMETICS`."""

from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic.micro import MICRO
from relay_qext.frontend.arithmetic.micro.coverage import runs_only_in_micro
from relay_qext.frontend.arithmetic.table import REFERENCE, Arithmetic
from relay_qext.frontend.arithmetic.xnnpack import XNNPACK
from relay_qext.frontend.reader.records import ModelFile

__all__ = ["ARITHMETICS", "MICRO", "REFERENCE", "Arithmetic", "arithmetic_for", "arithmetic_named"]

ARITHMETICS = {arithmetic.name: arithmetic for arithmetic in (REFERENCE, XNNPACK, MICRO)}


def arithmetic_named(name: str) -> Arithmetic:
    if not isinstance(name, str) or name not in ARITHMETICS:
        raise InputError(f"unknown arithmetic {name!r}; choose from {', '.join(ARITHMETICS)}")
    return ARITHMETICS[name]


def arithmetic_for(model: ModelFile, name: str | None) -> Arithmetic:
    """The one named. By default it is the reference, unless only TFLite Micro runs the file."""
    if name is not None:
        return arithmetic_named(name)
    return MICRO if runs_only_in_micro(model) else REFERENCE
