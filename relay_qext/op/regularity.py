"""Regular quantization: finite scales that are not negative, nor 0 in an output, and zero points within their type.

A canonical form takes whatever a file holds. A user's call must be regular, since anything else is a slip there, and so
must one that a tuned kernel takes, since its proofs assume that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from relay_qext.errors import OperatorError
from relay_qext.graph import Array, Operation, TensorType
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.parameters import Quantization

_is_required: ContextVar[bool] = ContextVar("is_required", default=False)


@contextmanager
def only_regular() -> Iterator[None]:
    """Within this, type rules refuse irregular quantization."""
    token = _is_required.set(True)
    try:
        yield
    finally:
        _is_required.reset(token)


def is_regular(operation: Operation, operands: Sequence[Array]) -> bool:
    try:
        with only_regular():
            operation.infer(*map(TensorType.of, operands))
    except OperatorError:
        return False
    return True


def check_regularity(quantization: Quantization, dtype: str, what: str, is_output: bool = False) -> None:
    """A type rule's check, which applies within `only_regular`."""
    if not _is_required.get():
        return
    for scale in quantization.scales:
        if not (math.isfinite(scale) and scale >= 0):
            raise OperatorError(f"{what}'s scale must be finite and not negative, got {scale}")
        if is_output and not scale:
            raise OperatorError(f"{what}'s scale must be positive, got 0")
    if np.dtype(dtype).kind in "iu":
        low, high = limits(dtype)
        for zero_point in min(quantization.zero_points), max(quantization.zero_points):
            if not low <= zero_point <= high:
                raise OperatorError(f"{what} has zero point {zero_point}, outside {dtype}")
