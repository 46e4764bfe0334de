"""Relax has no `qnn` operators. Its own quantize and dequantize are stock operators like any other."""

from collections.abc import Callable
from typing import Any


def rewrite(module: Any, rule: Callable[..., Any]) -> Any:
    return module


def canonicalize(module: Any) -> Any:
    return module
