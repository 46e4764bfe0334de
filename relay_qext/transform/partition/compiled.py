"""The operator that stands for a region's native code, where a host wants a body for the region's function."""

from dataclasses import dataclass

from relay_qext.errors import ModelError
from relay_qext.graph import Array, TensorType
from relay_qext.op.operator import Operator


@dataclass(frozen=True)
class CompiledRegion(Operator, name="compiled_region", canonical=False):
    """It has a type and no definition, so whatever would compute it in place of the native code fails."""

    results: tuple[tuple[tuple[int, ...], str], ...]

    def result_type(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(TensorType(shape, dtype) for shape, dtype in self.results)

    def canonicalize(self, *operands: Array) -> Array:
        raise ModelError("the module has already been through Partition, so only TVM's own build can take it")
