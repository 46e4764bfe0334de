"""The kernel by which a check fails in TVM's own builds, whose functions can return an error."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.kernel import Kernel
from relay_qext.graph import TensorType
from relay_qext.host.dialect import statements


@dataclass(eq=False)
class Assertion(Kernel):
    """Copies its first operand, of `size` elements, if the second is true."""

    message: str
    size: int
    name = "assertion"

    def infer(self, value: TensorType, holds: TensorType) -> TensorType:
        return value

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        value, holds = operands
        builder.append(statements.assertion(holds.load().expression, self.message))
        builder.copy(value, results[0], self.size)
