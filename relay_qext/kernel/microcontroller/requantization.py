"""Requantization in 32-bit integers: the high half of a product, and then a shift with ties up.

    result = shift_right(product(sum << lift, mantissa) - (sum < 0 and ties go away), shift) + zero_point

With the product rounded, that is DOUBLE or DOUBLE_UP by construction. With it truncated, the two steps are one
rounding. That is WIDE by construction, and any other rounding where its staircase proves so.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relay_qext.codegen import Builder, Value
from relay_qext.kernel.epilogue import Cell, Epilogue
from relay_qext.kernel.epilogue.staircase import Integers, Reals, Staircase
from relay_qext.kernel.microcontroller.core import Core
from relay_qext.quant.fixed_point import shift_ties_up
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.rescale import Multiplier, rescale

_CONSTANT_SLOPE = 1 / 256  # given to a channel whose result never changes; every formula is exact for it
_LEAST_SLOPE = 2.0**-22  # below it, the shift leaves no room for the zero point
_MOST_STEPS = 2**20  # that a proof may take


class Formula(NamedTuple):
    lifts: Integers  # 0 but for large multipliers
    mantissas: Integers
    shifts: Integers
    rounds_product: bool
    ties_away: bool

    @classmethod
    def truncating(cls, mantissas: Integers, exponents: Integers, ties_away: bool) -> "Formula":
        """The shift does all the rounding, so the sums are lifted until it is at least 1."""
        lifts = np.maximum(exponents + 2, 0)
        return cls(lifts, mantissas, lifts - 1 - exponents, False, ties_away)

    @property
    def tie_masks(self) -> Integers:
        """All ones for a channel whose ties go away. A shift by 0 has none."""
        return np.where(self.shifts > 0, -int(self.ties_away), 0)

    def evaluate(self, sums: Integers) -> Integers:
        """For [channel, sum], without the zero point."""
        products = (sums << self.lifts[:, None]) * self.mantissas[:, None]
        high = shift_ties_up(products, 31) if self.rounds_product else products >> 32
        result: Integers = shift_ties_up(high + ((sums >> 63) & self.tie_masks[:, None]), self.shifts[:, None])
        return result


@dataclass(frozen=True, eq=False)
class FixedPoint(Epilogue):
    """A parameter that all the channels share is a constant in the code, and has no row in the table."""

    instructions: Core
    formula: Formula
    stage: OutputStage  # with that part of the zero point which the shift leaves out
    parameters: tuple[int | None, ...]  # 2^lift, mantissa, tie mask and the shift's; None for the table's next row
    reach: int  # bounds the results before the clamp

    name = "integer"

    @classmethod
    def of(
        cls, core: Core, slopes: Reals, rounding: str, stage: OutputStage, biases: Integers, reach: Integers
    ) -> "FixedPoint | None":
        """`reach` is [2, channel], the least and greatest sums of products. None if no formula is known to be exact."""
        ends = reach.T + biases[:, None]
        is_unproved = stage.dtype == "int32" and rounding != "DOUBLE"
        if is_unproved or (np.abs(ends) * np.maximum(2 * slopes[:, None], 1)).max() >= 2**31:
            return None
        # Real models have channels with a huge bias or a tiny slope. Nearly all of those give one constant.
        first, last = stage(rescale(ends, slopes[:, None], rounding)).astype(np.int64).T - stage.zero_point
        live = (first != last) | ((np.abs(ends).max(1) < 2**30) & (slopes >= _LEAST_SLOPE))
        slopes = np.where(live, slopes, _CONSTANT_SLOPE)
        starts = np.where(live, biases, np.int64(first / _CONSTANT_SLOPE))
        ends = np.where(live[:, None], ends, starts[:, None])
        formula = _formula(slopes, rounding, stage, ends)
        if formula is None or formula.shifts.max() > 30:
            return None
        if (np.abs(ends).max(1) * 2.0**formula.lifts).max() >= (2**30 if formula.rounds_product else 2**31 - 1):
            return None
        shifting, zero_point = core.shift_parameters(formula.shifts, stage.zero_point)
        rows = [row.astype(np.int32) for row in (1 << formula.lifts, formula.mantissas, formula.tie_masks, *shifting)]
        parameters = tuple(None if np.ptp(row) else int(row[0]) for row in rows)
        varying = tuple(row for row, shared in zip(rows, parameters, strict=True) if shared is None)
        largest = int(np.abs(formula.evaluate(ends) + stage.zero_point).max())
        stage = OutputStage(stage.dtype, zero_point, stage.low, stage.high)
        return cls(core, live.astype(np.int64), starts, varying, formula, stage, parameters, largest)

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        (cell,) = cells
        core, stage, sums = self.instructions, self.stage, builder.bind(cell.sums)
        factor, mantissa, tie_mask, *shifting = self._parameters(builder, cell)
        multiply = core.multiply_high if self.formula.rounds_product else core.high_half
        product = multiply(builder, builder.bind(sums * factor), mantissa)
        shifted = core.shift_right(builder, product + ((sums >> 31) & tie_mask), shifting)
        return core.saturate(builder, shifted + stage.zero_point, stage.low, stage.high, stage.dtype, self.reach)

    def _parameters(self, builder: Builder, cell: Cell) -> list[Value]:
        rows = iter(range(len(self.rows)))
        return [
            self.parameter(builder, cell.table, next(rows)) if shared is None else cell.sums.like(shared)
            for shared in self.parameters
        ]


def _formula(slopes: Reals, rounding: str, stage: OutputStage, ends: Integers) -> Formula | None:
    multiplier = Multiplier.of(slopes)
    if rounding in ("DOUBLE", "DOUBLE_UP"):
        ties_away = rounding == "DOUBLE" and stage.low < stage.zero_point
        return Formula(multiplier.left_shift, multiplier.mantissa, multiplier.right_shift, True, ties_away)
    if rounding == "WIDE":
        return Formula.truncating(multiplier.short_mantissa << 16, multiplier.exponent, False)
    return _proved(slopes, rounding, stage, ends)


def _proved(slopes: Reals, rounding: str, stage: OutputStage, ends: Integers) -> Formula | None:
    """A truncating formula with each mantissa or one of its neighbours. Channels of one slope are proved together."""
    distinct, members = np.unique(slopes, return_inverse=True)
    least, greatest = np.zeros((2, len(distinct)), np.int64)
    np.minimum.at(least, members, ends[:, 0])
    np.maximum.at(greatest, members, ends[:, 1])
    multiplier = Multiplier.of(distinct)
    if len(distinct) * (stage.high - stage.low) > _MOST_STEPS:
        return None
    stairs = Staircase.of(distinct, rounding, stage, np.zeros_like(least), least, greatest)
    if stairs is None:
        return None
    # Where the result never changes, the staircase has a slope and points of its own. The ends then decide.
    points = np.where(stairs.live[:, None], stairs.points, least[:, None])
    points[:, -1] = greatest
    expected = stage(rescale(points, distinct[:, None], rounding))
    candidates = np.minimum(multiplier.mantissa + np.array([0, 1, -1])[:, None], 2**31 - 1)
    for ties_away in False, True:
        formulas = [Formula.truncating(mantissas, multiplier.exponent, ties_away) for mantissas in candidates]
        agrees = np.array([(stage(formula.evaluate(points)) == expected).all(1) for formula in formulas])
        if agrees.any(0).all():
            mantissas = candidates[agrees.argmax(0), np.arange(len(distinct))]
            return Formula.truncating(mantissas[members], multiplier.exponent[members], ties_away)
    return None
