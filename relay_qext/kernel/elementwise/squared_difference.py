"""The squared difference of an 8-bit tensor and a smaller one, in float32 steps proved on all 65,536 pairs.

The definition rescales both operands before it subtracts them. That is exact for the one with the larger scale, as a
tensor has beside its means. The smaller tensor's rounded values come from a table.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Packed, Setting, Value
from relay_qext.kernel.epilogue import Saturation
from relay_qext.kernel.epilogue.staircase import exact_multiply_add
from relay_qext.kernel.isa import InstructionSet
from relay_qext.op.binary import SquaredDifference
from relay_qext.quant.fixed_point import every_value
from relay_qext.quant.output_stage import OutputStage

_NEAR_TIE = 2.0**-12  # only pairs this close to a rounding boundary tell candidates apart
_MOST_NEAR_TIES = 256  # the pairs on which every candidate is screened
_MOST_FULL_CHECKS = 4  # the candidates that are then tried on all pairs
_MOST_FACTOR = 2**10  # which keeps every result within int32
_LEFT_STEP = 64  # the definition's term for one step of the operand with the larger scale


@dataclass(frozen=True, eq=False)
class Square:
    """trunc(float32(d * factor) * d + offset), where d = left - centre. The right operand holds the centres."""

    instructions: InstructionSet
    saturation: Saturation
    centres: NDArray[np.float32]  # for each value of the layer's right operand, in the left one's steps
    factor: Setting
    offset: Setting

    name = "squared difference"

    @classmethod
    def prove(cls, instructions: InstructionSet, layer: SquaredDifference, dtype: str) -> "Square | None":
        """Search near the real factor and offset for float32 ones that give every result. None if there are none."""
        values, stage = every_value(dtype), layer.stage_for(dtype)
        factor = layer.lhs.scale**2 / layer.output.scale
        if layer.lhs.scale < layer.rhs.scale or not 0 < factor < _MOST_FACTOR:
            return None
        centres = (layer.terms(values, values)[1] / _LEFT_STEP + layer.lhs.zero_point).astype(np.float32)
        distances = (values[:, None] - centres).ravel()
        expected = layer.canonicalize(values[:, None], values).ravel()
        real = distances.astype(np.float64) ** 2 * factor
        near = np.flatnonzero((np.abs(real - np.floor(real) - 0.5) < _NEAR_TIE) & (real < 256))
        near = near[:: 1 + len(near) // _MOST_NEAR_TIES]
        # The first of the definition's two roundings lifts every result by half of its last bit.
        offset = 0.5 + 2.0 ** (np.frexp(factor / _LEFT_STEP**2)[1] - 1)
        moves = np.array(sorted(itertools.product(range(-4, 5), range(-16, 17)), key=np.linalg.norm))
        candidates = np.asarray([factor, offset] + moves * [np.spacing(np.float32(factor)), 2.0**-20], np.float32)
        passing = (_evaluate(stage, distances[near], *candidates.T[..., None]) == expected[near]).all(1)
        for candidate in candidates[passing][:_MOST_FULL_CHECKS]:
            if (_evaluate(stage, distances, *candidate) == expected).all():
                settings = (Setting(number, "float32") for number in candidate.tolist())
                return cls(instructions, Saturation.of(stage), centres, *settings)
        return None

    def code_state(self) -> dict[str, Any]:
        return vars(self) | {"centres": Packed(self.centres)}

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        factor, offset = (builder.number_of(setting) for setting in (self.factor, self.offset))
        squares = []
        for left, centre in zip(lefts, rights, strict=True):
            distance = builder.bind(left.astype("int32").astype("float32") - centre)
            square = self.instructions.multiply_add(distance * distance.splat(factor), distance, distance.splat(offset))
            squares.append(square.astype("int32"))
        return self.saturation(builder, self.instructions, squares)


def _evaluate(stage: OutputStage, distances: Any, factor: Any, offset: Any) -> Any:
    """What `Square.__call__` computes, in NumPy."""
    squares = exact_multiply_add(distances * factor, distances, offset).astype(np.float32)
    return stage(squares.astype(np.int64))
