"""Ends a run that meets a value for which a layer has no result."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from relay_qext.codegen.assertion import Assertion
from relay_qext.graph import Array, TensorType, is_constant
from relay_qext.graph.ranges import value_range
from relay_qext.op.arguments import check_dtype
from relay_qext.op.operator import Operator


@dataclass(frozen=True)
class Check(Operator, name="check"):
    """Passes its first operand on, and fails the run with `message` unless the second is true throughout.

    `SelectKernels` gathers all checks into one status. The canonical form is for TVM's own builds.
    """

    message: str
    order: int = 0  # of several that fail, the one with the lowest is reported

    survives_canonicalize: ClassVar[bool] = True

    def result_type(self, value: TensorType, valid: TensorType) -> TensorType:
        check_dtype(valid.dtype, ("bool",), "the condition")
        return value

    def evaluate(self, value: Array, valid: Array) -> Array:
        """A failure is left to the run, which may never reach it."""
        return value if valid.all() else NotImplemented

    def result_range(self, *operands: Array) -> tuple[int, int]:
        return value_range(operands[0])

    def canonicalize(self, value: Array, valid: Array) -> Array:
        return Assertion(self.message, value.size).record(value, holds_throughout(valid))


def holds_throughout(valid: Array) -> Array:
    return np.asarray(valid.all()) if is_constant(valid) else np.min(valid.astype(np.int8)) > 0
