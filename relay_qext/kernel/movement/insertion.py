"""Copies one part of a concatenation along the last axis into the result that other kernels are filling."""

import math
from collections.abc import Sequence

from relay_qext.codegen import Builder, Kernel, Pointer, size_of
from relay_qext.graph import TensorType
from relay_qext.kernel.loops import vectors

_VECTOR_BYTES = 32


class Insertion(Kernel):
    """`pitch`, `first_channel` and `continues` mean what they do in `FusibleKernel.writing_into`."""

    name = "copy into concatenation"
    tuned = True

    def __init__(self, shape: tuple[int, ...], pitch: int, first_channel: int, continues: bool) -> None:
        self.shape, self.pitch, self.first_channel = shape, pitch, first_channel
        self.overwrites_last_operand = continues

    def infer(self, part: TensorType, *whole: TensorType) -> TensorType:
        return TensorType((*self.shape[:-1], self.pitch), part.dtype)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        source, channels = operands[0], self.shape[-1]
        with builder.loop(math.prod(self.shape[:-1])) as pixel:
            for offset, width in vectors(builder, channels, _VECTOR_BYTES // size_of(source.dtype)):
                part = (source + pixel * channels + offset).load(width)
                (results[0] + pixel * self.pitch + self.first_channel + offset).store(part)
