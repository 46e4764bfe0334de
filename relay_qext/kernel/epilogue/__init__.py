"""Epilogues, and the choice of the cheapest one that is exact for a layer."""

import numpy as np

from relay_qext.kernel.epilogue.base import Cell, Epilogue, NarrowingEpilogue
from relay_qext.kernel.epilogue.definition import Definition
from relay_qext.kernel.epilogue.even_float import EvenFloat, FusedEvenFloat
from relay_qext.kernel.epilogue.integer import IntegerDouble, NativeDouble
from relay_qext.kernel.epilogue.rounding_float import RoundingFloat
from relay_qext.kernel.epilogue.saturation import Saturation
from relay_qext.kernel.epilogue.staircase import Integers, Reals, Staircase
from relay_qext.kernel.epilogue.truncating_float import TruncatingFloat
from relay_qext.kernel.isa import InstructionSet
from relay_qext.quant.output_stage import OutputStage

__all__ = ["Cell", "Definition", "Epilogue", "NarrowingEpilogue", "Saturation", "requantizing_epilogue"]


def requantizing_epilogue(
    instructions: InstructionSet,
    slopes: Reals,
    rounding: str,
    stage: OutputStage,
    biases: Integers,
    reach: tuple[Integers, Integers],
    most_gains: Integers,
) -> Epilogue | None:
    """A fast form of `stage(rescale(sum + bias, slope, rounding))`, or None if only the definition will do.

    `reach` bounds each channel's sum of products. `most_gains` is how far each channel's weights may be scaled up.
    The forms are tried from the cheapest on.
    """
    if stage.dtype not in ("int8", "uint8"):
        return None
    saturation = Saturation.of(stage)
    stairs = Staircase.of(slopes, rounding, stage, biases, *reach)
    if rounding == "FLOAT32_EVEN":
        fused = FusedEvenFloat.prove(instructions, saturation, stairs) if stairs else None
        return fused or EvenFloat.of(instructions, saturation, slopes, biases, np.array(reach))
    if stairs is None:
        return None
    truncates, rounds_twice = instructions.has_truncating_multiply_add, rounding in ("DOUBLE", "DOUBLE_UP")
    epilogue: Epilogue | None = None
    if instructions.has_rounding_multiply and rounds_twice:
        epilogue = NativeDouble.of(instructions, saturation, stairs)
    if epilogue is None and not (truncates and stairs.is_signed):
        epilogue = RoundingFloat.prove(instructions, saturation, stairs, most_gains)
    if epilogue is None and truncates:
        epilogue = TruncatingFloat.prove(instructions, saturation, stairs)
    if epilogue is None and rounds_twice and instructions.lanes == 1:
        epilogue = NativeDouble.of(instructions, saturation, stairs)
    elif epilogue is None and rounds_twice:
        epilogue = IntegerDouble.of(instructions, saturation, stairs, bool(most_gains.min() >= 2))
    return epilogue
