"""An output stage of 8 bits, as code on vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_qext.codegen import Builder, Setting, Value
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage


@dataclass(frozen=True)
class Saturation:
    """None stands for a limit of the type. That saves an instruction, and so makes for other code."""

    dtype: str
    zero_point: Setting | None  # None for the lower limit
    low: Setting | None
    high: Setting | None

    @classmethod
    def of(cls, stage: OutputStage) -> "Saturation":
        least, greatest = limits(stage.dtype)
        pairs = (stage.zero_point, least), (stage.low, least), (stage.high, greatest)
        return cls(stage.dtype, *(None if number == limit else Setting(number) for number, limit in pairs))

    def __call__(self, builder: Builder, instructions: InstructionSet, vectors: Sequence[Value]) -> Value:
        """Add the zero point to int32 vectors, clamp them, and join them as bytes."""
        zero_point = builder.number_of(self.zero_point) if self.zero_point else limits(self.dtype)[0]
        narrowed = instructions.narrow(builder, vectors, zero_point, self.dtype)
        narrowed = narrowed.maximum(narrowed.splat(builder.number_of(self.low))) if self.low else narrowed
        return narrowed.minimum(narrowed.splat(builder.number_of(self.high))) if self.high else narrowed
