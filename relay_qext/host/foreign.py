"""Stock operators that primitives cannot express. They pass through our graphs as they are, for the host to lower."""

from dataclasses import dataclass
from typing import Any

from relay_qext.graph import Operation, ResultType, TensorType


@dataclass(frozen=True, eq=False)
class Foreign(Operation):
    """One call of a stock operator. The operands stand for the call's tensor arguments, with tuples flattened."""

    name: str
    call: Any
    module: Any  # holds the TIR functions that the call may name
    result_type: ResultType

    def infer(self, *operands: TensorType) -> ResultType:
        return self.result_type
