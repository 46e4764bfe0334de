"""An output stage of 8 bits, as code on vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_qext.codegen import Builder, Setting, Value
from relay_qext.codegen.value import Operand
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
        return self._clamp(builder, instructions.narrow(builder, vectors, self._zero_point(builder), self.dtype))

    def unnarrowed(self, builder: Builder, value: Value) -> Value:
        """The same in int32, for a caller that saturates to the type itself. The sum must not overflow."""
        return self._clamp(builder, value + value.splat(self._zero_point(builder)))

    def _zero_point(self, builder: Builder) -> Operand:
        return builder.number_of(self.zero_point) if self.zero_point else limits(self.dtype)[0]

    def _clamp(self, builder: Builder, value: Value) -> Value:
        value = value.maximum(value.splat(builder.number_of(self.low))) if self.low else value
        return value.minimum(value.splat(builder.number_of(self.high))) if self.high else value
