"""Integer index arithmetic, simplified in Python.

Addresses are nearly all affine in the loop variables. Keeping them in that form lets a reshape cancel against the
flattening that follows it, and spares TVM's simplifier, which would otherwise dominate the build.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, eq=False)
class Unknown:
    """An int32 TIR expression that lies in [0, limit)."""

    expression: Any
    limit: int


@dataclass(frozen=True)
class Division:
    """The quotient or remainder of an index that is never negative."""

    dividend: "Index"
    divisor: int
    is_remainder: bool

    @property
    def limit(self) -> int:
        return self.divisor if self.is_remainder else self.dividend.bounds()[1] // self.divisor + 1


Atom: TypeAlias = Unknown | Division
Offset: TypeAlias = "Index | int"


class Index:
    """constant + sum(factor * atom). `terms` maps each atom to its factor."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.constant = int(constant)
        self.terms = {atom: int(factor) for atom, factor in (terms or {}).items() if factor}

    @classmethod
    def of(cls, value: Offset) -> "Index":
        return value if isinstance(value, Index) else cls(value)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Offset) -> "Index":
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(self.constant + other.constant, terms)

    def __mul__(self, scale: int) -> "Index":
        return Index(self.constant * scale, {atom: factor * scale for atom, factor in self.terms.items()})

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Offset) -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        """Terms that the divisor divides go straight into the quotient. Only the rest may need a `Division`."""
        whole, rest = self._split(divisor)
        low, high = rest.bounds()
        if low >= 0 and high < divisor:
            return whole, rest
        # (unit * coarse + fine) / (unit * n) is coarse / n if 0 <= fine < unit, so a row's column stays affine.
        for unit in sorted({math.gcd(factor, divisor) for factor in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(unit)
            if low >= 0 and fine.bounds()[0] >= 0 and fine.bounds()[1] < unit:
                groups, member = divmod(coarse, divisor // unit)
                return whole + groups, member * unit + fine
        if low < 0:  # a `Division` needs a dividend that is never negative
            whole, rest = Index(), self
        quotient = Division(rest, divisor, is_remainder=False)
        remainder = Division(rest, divisor, is_remainder=True)
        return whole + Index(0, {quotient: 1}), Index(0, {remainder: 1})

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """The terms that the divisor divides, over it, and the rest."""
        terms = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        whole = Index(self.constant // divisor, terms)
        return whole, self - whole * divisor

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [factor * (atom.limit - 1) for atom, factor in self.terms.items()]
        least = self.constant + sum(min(reach, 0) for reach in reaches)
        greatest = self.constant + sum(max(reach, 0) for reach in reaches)
        return least, greatest

    def recombined(self) -> "Index":
        """Replace n * (x // n) + x % n by x, wherever it occurs."""
        for atom, factor in self.terms.items():
            if isinstance(atom, Division) and atom.is_remainder:
                quotient = Division(atom.dividend, atom.divisor, is_remainder=False)
                if self.terms.get(quotient) == factor * atom.divisor:
                    pair = Index(0, {atom: factor, quotient: factor * atom.divisor})
                    return (self - pair + atom.dividend * factor).recombined()
        return self


def flatten(position: Sequence[Offset], shape: Sequence[int]) -> Index:
    """The row-major offset of a position."""
    offset = Index()
    for coordinate, size in zip(position, shape, strict=True):
        offset = offset * size + coordinate
    return offset.recombined()


def unflatten(offset: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The position at a row-major offset that is known to lie inside the shape."""
    position = [Index()] * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(long_axes[1:]):
        offset, position[axis] = divmod(offset, shape[axis])
    if long_axes:
        position[long_axes[0]] = offset
    return tuple(position)
