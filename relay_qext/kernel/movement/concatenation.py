"""Kernels that fill one part of a concatenation, in a result that they hand on to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_qext.codegen import Builder, Kernel, Part, Pointer, size_of
from relay_qext.graph import TensorType
from relay_qext.kernel.loops import vectors
from relay_qext.kernel.machine import Machine

_VECTOR_BYTES = 32


@dataclass(frozen=True)
class Placement:
    """The result is [runs, pitch], where a run is one position on the axes before the one that is joined."""

    runs: int
    pitch: int
    start: int  # of the part, within each run
    length: int
    continues: bool  # whether the result is partly filled already. It is then the kernel's last operand


class _Placed(Kernel):
    tuned = True

    def __init__(self, placement: Placement, dtype: str) -> None:
        self.placement, self.dtype, self.overwrites_last_operand = placement, dtype, placement.continues

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.placement.runs, self.placement.pitch), self.dtype)


class Insertion(_Placed):
    name = "copy into concatenation"

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        source, placement = operands[0], self.placement
        with builder.loop(placement.runs) as run:
            for offset, width in vectors(builder, placement.length, _VECTOR_BYTES // size_of(source.dtype)):
                part = (source + run * placement.length + offset).load(width)
                (results[0] + run * placement.pitch + placement.start + offset).store(part)


class RunByRun(_Placed):
    """Calls another kernel for each run. `sizes` are those of its operands."""

    def __init__(self, machine: Machine, placement: Placement, dtype: str, part: Part, sizes: Sequence[int]) -> None:
        super().__init__(placement, dtype)
        self.kernel, cuts = part
        self.strides = [size // placement.runs if is_cut else 0 for size, is_cut in zip(sizes, cuts, strict=True)]
        self.name, self.multiply_adds = self.kernel.name, placement.runs * self.kernel.multiply_adds
        self.parallel = placement.runs * placement.length / machine.lanes > machine.parallel_instructions

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        placement = self.placement
        with builder.loop(placement.runs, self.parallel) as run:
            sources = [operand + run * stride for operand, stride in zip(operands, self.strides, strict=False)]
            builder.run(self.kernel, sources, [results[0] + run * placement.pitch + placement.start])
