"""Makes a formula exact that is wrong for a few of the 65,536 pairs of bytes, by testing for those pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Setting, Value, join
from relay_qext.kernel.finishing import Formula
from relay_qext.quant.fixed_point import every_value

MOST_CORRECTIONS = 8  # each costs three instructions for a whole vector of bytes


@dataclass(frozen=True)
class Corrected:
    formula: Formula
    corrections: tuple[tuple[Setting, ...], ...]  # the left operand, the right one, and their result

    @property
    def name(self) -> str:
        return self.formula.name

    def __call__(self, builder: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        results = builder.bind(self.formula(builder, lefts, rights))
        left, right = builder.bind(join(lefts)), builder.bind(join(rights))
        for correction in self.corrections:
            first, second, result = map(builder.number_of, correction)
            is_pair = left.equals(left.splat(first)) & right.equals(right.splat(second))
            results = builder.bind(is_pair.select(results.splat(result), results))
        return results


def corrected(formula: Formula, computed: NDArray[Any], expected: NDArray[Any]) -> Formula | None:
    """Given the formula's results and the right ones, as [right operand, left operand]. None if too many differ."""
    rows, columns = np.nonzero(computed != expected)
    if len(rows) > MOST_CORRECTIONS:
        return None
    values = every_value(expected.dtype.name)
    triples = np.stack([values[columns], values[rows], expected[rows, columns]], 1).tolist()
    return Corrected(formula, tuple(tuple(map(Setting, triple)) for triple in triples)) if triples else formula
