"""The operator that stands for a kernel between `SelectKernels` and `Link`."""

from dataclasses import dataclass

from relay_qext.errors import ModelError
from relay_qext.graph import Array, ResultType, TensorType
from relay_qext.op.operator import Operator


@dataclass(frozen=True)
class KernelCall(Operator, name="kernel", canonical=False):
    """Calls a TIR function of the module with a pointer for each operand, and then for each result."""

    function: str
    results: tuple[tuple[tuple[int, ...], str], ...]
    kernel: str
    tuned: bool
    multiply_adds: int
    overwrites_last_operand: bool
    leads: tuple[tuple[int, int], ...]  # the items of `Kernel.leads`, if the function was written to allow for them

    def result_type(self, *operands: TensorType) -> ResultType:
        types = tuple(TensorType(shape, dtype) for shape, dtype in self.results)
        return types[0] if len(types) == 1 else types

    def canonicalize(self, *operands: Array) -> Array:
        raise ModelError("the module has already been through SelectKernels")

    def evaluate(self, *operands: Array) -> Array:
        return NotImplemented
