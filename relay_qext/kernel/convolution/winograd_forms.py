"""Winograd's F(m x m, 3x3) in integers: (m + 2)^2 products for m^2 outputs, in place of 9 m^2.

    scale * outputs = A [(G g G') * (B d B')] A'

G is enlarged so that it holds integers, hence the scale. Bytes and weights, once transformed, fit 16 bits. The other
steps are exact modulo 2^32. There the scale's odd part has an inverse, and its power of two costs as many high bits.
Floats take the same steps, with the scale divided out of their weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Value
from relay_qext.kernel.convolution.filters import Needs


@dataclass(frozen=True)
class _Word:
    """A vector whose arithmetic wraps round, and is computed once."""

    builder: Builder
    value: Value

    def __add__(self, other: "_Word") -> "_Word":
        return _Word(self.builder, self.builder.bind(self.value.wrapping("Add", other.value)))

    def __sub__(self, other: "_Word") -> "_Word":
        return _Word(self.builder, self.builder.bind(self.value.wrapping("Sub", other.value)))

    def __mul__(self, factor: int) -> "_Word":
        return _Word(self.builder, self.builder.bind(self.value.wrapping("Mul", factor)))


Transform = Callable[..., Sequence[_Word]]  # of one row or column


@dataclass(frozen=True, eq=False)
class Form:
    outputs: int  # along each axis of a patch
    weights: NDArray[np.int64]  # G
    data: Transform  # B
    sums: Transform  # A
    odd_scale: int
    scale_bits: int
    # For one vector of channels of a patch, in instructions.
    data_cost: int
    sums_cost: int

    @property
    def side(self) -> int:
        return self.outputs + 2

    @property
    def points(self) -> int:
        return self.side**2

    @property
    def needs(self) -> Needs:
        return Needs(weights=int(np.abs(self.weights).sum(1).max()) ** 2, sums=1 << self.scale_bits, takes_words=True)

    def transform_weights(self, weights: NDArray[Any]) -> NDArray[Any]:
        """From OHWI to [output channel, point, input channel], in 64 bits."""
        rows = np.einsum("ai,oijc->oajc", self.weights, weights)
        points: NDArray[Any] = np.einsum("bj,oajc->oabc", self.weights, rows).reshape(len(weights), self.points, -1)
        return points / (self.odd_scale << self.scale_bits) if weights.dtype == "float32" else points

    def transform_data(self, builder: Builder, square: Sequence[Sequence[Value]]) -> list[Value]:
        return _on_both_axes(builder, self.data, square)

    def transform_sums(self, builder: Builder, square: Sequence[Sequence[Value]]) -> list[Value]:
        """The outputs' sums."""
        scaled = _on_both_axes(builder, self.sums, square)
        if scaled[0].dtype == "float32":
            return scaled
        inverse = pow(self.odd_scale, -1, 2**32)
        return [value.wrapping("Mul", inverse) >> self.scale_bits for value in scaled]


def _on_both_axes(builder: Builder, transform: Transform, square: Sequence[Sequence[Value]]) -> list[Value]:
    """Transform the rows and then the columns. The result is flat, row by row."""
    words: Sequence[Sequence[_Word]] = [[_Word(builder, builder.bind(value)) for value in row] for row in square]
    for _ in range(2):
        words = list(zip(*(transform(*row) for row in words), strict=True))
    return [word.value for row in words for word in row]


def _six_data(a: _Word, b: _Word, c: _Word, d: _Word, e: _Word, f: _Word) -> list[_Word]:
    """At the points 0, 1, -1, 2, -2 and infinity."""
    even, odd, near, far = e - c * 4, d - b * 4, e - c, (d - b) * 2
    return [(a - c) * 4 + near, even + odd, even - odd, near + far, near - far, f - d - far * 2]


def _six_sums(a: _Word, b: _Word, c: _Word, d: _Word, e: _Word, f: _Word) -> list[_Word]:
    """The last row of G is a quarter of its usual size, so that it fits 16 bits, and f makes up for that."""
    near, near_odd, far, far_odd = b + c, b - c, d + e, (d - e) * 2
    return [a + near + far, near_odd + far_odd, near + far * 4, near_odd + (far_odd + f) * 4]


FORMS = (
    Form(
        outputs=2,
        weights=np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
        data=lambda a, b, c, d: (a - c, b + c, c - b, b - d),
        sums=lambda a, b, c, d: (a + b + c, b - c - d),
        odd_scale=1,
        scale_bits=2,
        data_cost=80,
        sums_cost=60,
    ),
    Form(
        outputs=4,
        weights=np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]),
        data=_six_data,
        sums=_six_sums,
        odd_scale=9,
        scale_bits=6,
        data_cost=300,
        sums_cost=240,
    ),
)
