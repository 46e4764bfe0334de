"""Adds or subtracts 8-bit tensors.

A definition that rounds three times becomes two float32 multiply-adds, proved equal to it on all 65,536 pairs.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Setting, Value
from relay_qext.kernel.elementwise.corrections import corrected
from relay_qext.kernel.epilogue import Saturation
from relay_qext.kernel.epilogue.staircase import exact_multiply_add
from relay_qext.kernel.finishing import Formula
from relay_qext.kernel.isa import InstructionSet
from relay_qext.op.binary import Additive
from relay_qext.quant.fixed_point import every_value, limits
from relay_qext.quant.output_stage import OutputStage

_NEAR_TIE = 2.0**-12  # only pairs this close to a rounding boundary tell candidates apart
_MOST_NEAR_TIES = 256  # the pairs on which every candidate is screened
_MOST_FULL_CHECKS = 4  # the candidates that are then tried on all pairs
_REMEMBERED_PROOFS = 256
_SIGN_BIT = -(2**31)


@dataclass(frozen=True)
class LinearSum:
    """trunc(left * left_factor + float32(right * right_factor + offset)), counted from the zero point of `saturation`.

    Where exact ties occur they must go away from zero: `half`, with the sum's sign, is then added last.
    """

    instructions: InstructionSet
    saturation: Saturation
    left_factor: Setting
    right_factor: Setting
    offset: Setting
    half: Setting | None

    name = "add"

    @classmethod
    @lru_cache(_REMEMBERED_PROOFS)
    def prove(cls, instructions: InstructionSet, layer: Additive, dtype: str) -> Formula | None:
        """Search near the real factors for float32 ones that give every result, or else all but a few."""
        left, right = every_value(dtype), every_value(dtype)[:, None]
        expected, stage = layer.canonicalize(left, right), layer.stage_for(dtype)
        factors = layer.lhs.scale / layer.output.scale, layer.sign * layer.rhs.scale / layer.output.scale
        if max(map(abs, factors)) > 2**16:
            return None
        shift = -factors[0] * layer.lhs.zero_point - factors[1] * layer.rhs.zero_point
        real = left * factors[0] + right * factors[1] + shift
        near = np.flatnonzero(np.abs(real - np.floor(real) - 0.5) < _NEAR_TIE)
        rows, columns = np.unravel_index(near[:: 1 + len(near) // _MOST_NEAR_TIES], real.shape)
        # Counting from the type's minimum makes every result that is not clamped positive, so truncation rounds down.
        floor = limits(dtype)[0]
        rounding_up = floor, shift + stage.zero_point - floor + 0.5, 0.0
        rounding_away = stage.zero_point, shift, 0.5
        attempts = []
        for origin, offset, half in rounding_up, rounding_away:
            counted = OutputStage(dtype, origin, stage.low, stage.high)
            candidates = _neighbours(*factors, offset, half)
            screened = _evaluate(counted, left[columns], left[rows], *candidates.T[..., None])
            misses = (screened != expected[rows, columns]).sum(1)
            for candidate in candidates[misses == misses.min()][:_MOST_FULL_CHECKS]:
                first, second, third, last = (Setting(number, "float32") for number in candidate.tolist())
                formula = cls(instructions, Saturation.of(counted), first, second, third, last if half else None)
                computed = _evaluate(counted, left, right, *candidate)
                if (computed == expected).all():
                    return formula
                attempts.append((formula, computed))
        return corrected(*min(attempts, key=lambda attempt: np.sum(attempt[1] != expected)), expected)

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        """Up to four vectors of each operand, as one vector of results."""
        multiply_add = self.instructions.multiply_add

        def read(setting: Setting, like: Value) -> Value:
            return like.splat(builder.number_of(setting))

        sums = []
        for left, right in zip(lefts, rights, strict=True):
            left, right = left.astype("int32").astype("float32"), right.astype("int32").astype("float32")
            inner = multiply_add(right, read(self.right_factor, right), read(self.offset, right))
            total = builder.bind(multiply_add(left, read(self.left_factor, left), inner))
            if self.half:
                signed_half = (total.view("int32") & _SIGN_BIT) | read(self.half, total).view("int32")
                total = total + signed_half.view("float32")
            sums.append(total.astype("int32"))
        return self.saturation(builder, self.instructions, sums)


@dataclass(frozen=True)
class IntegerSum:
    """(left * left_factor + right * right_factor + offset) >> shift. That is SHARED_SHIFT, and needs no proof."""

    instructions: InstructionSet
    stage: OutputStage
    left_factor: int
    right_factor: int
    offset: int
    shift: int

    name = "add"

    @classmethod
    def of(cls, instructions: InstructionSet, layer: Additive, dtype: str) -> "IntegerSum":
        """The offset holds the half and the operands' zero points, and the output's too where int32 has the room."""
        (left, right), shift = layer.integer_factors()
        offset = (1 << shift >> 1) - left * layer.lhs.zero_point - right * layer.rhs.zero_point
        stage = layer.stage_for(dtype)
        if 255 * (abs(left) + abs(right)) + ((abs(stage.zero_point) + 1) << shift) < 2**31:
            offset, stage = offset + (stage.zero_point << shift), replace(stage, zero_point=0)
        return cls(instructions, stage, left, right, offset, shift)

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        sums = [
            (left.astype("int32") * self.left_factor + right.astype("int32") * self.right_factor + self.offset)
            >> self.shift
            for left, right in zip(lefts, rights, strict=True)
        ]
        return Saturation.of(self.stage)(builder, self.instructions, sums)


def sum_formula(instructions: InstructionSet, layer: Additive, dtype: str) -> Formula | None:
    build = IntegerSum.of if layer.rounding == "SHARED_SHIFT" else LinearSum.prove
    return build(instructions, layer, dtype)


def _neighbours(left_factor: float, right_factor: float, offset: float, half: float) -> NDArray[np.float32]:
    """[candidates, 4]: parameters a few float32 steps from the real ones, the nearest first."""
    moves = _moves()
    centre = np.array([left_factor, right_factor, offset, half])
    steps = np.spacing(np.abs(centre).astype(np.float32)).astype(np.float64)
    steps[2] = max(steps[2], 2.0**-18)  # an offset near zero has steps too fine to change any sum
    if half:  # a little more than a half also carries the ties that rounding errors have left just short
        moves = np.concatenate([moves[::4] + np.array([0, 0, 0, lift]) for lift in (0, 16, 64, 256)])
    return np.asarray(centre + moves * steps, np.float32)


@cache
def _moves() -> NDArray[np.int64]:
    """[moves, 4]: how many steps each parameter takes."""
    return np.array(sorted(itertools.product(range(-3, 4), range(-3, 4), range(-8, 9), (0,)), key=np.linalg.norm))


def _evaluate(
    stage: OutputStage, left: Any, right: Any, left_factor: Any, right_factor: Any, offset: Any, half: Any
) -> Any:
    """What `LinearSum.__call__` computes, in NumPy."""
    inner = exact_multiply_add(right, right_factor, offset).astype(np.float32)
    total = exact_multiply_add(left, left_factor, inner).astype(np.float32)
    return stage(np.trunc(total + np.copysign(half, total)).astype(np.int64))
