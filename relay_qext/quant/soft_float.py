"""IEEE 754 arithmetic spelled in integers. A float is held as the signed integer with the same bits.

Results round to nearest with ties to even. Subnormals, infinities and signed zeros are kept; NaNs lose their payload.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array
from relay_qext.quant.fixed_point import bit_length, limits, widen


@dataclass(frozen=True)
class SoftFloat:
    """One format. Its methods are named as the graph's elementwise functions are.

    Within them, a finite magnitude is an int64 `significand` times 2^`exponent`. Where low bits have been dropped from
    a significand, its lowest bit is "sticky": it is set if any of them was, which is all that rounding needs to know.
    """

    dtype: str  # the integer type that holds the bits
    fraction_bits: int
    least_exponent: int  # of a subnormal's lowest bit

    def from_integer(self, value: Array) -> Array:
        magnitude = np.absolute(widen(value))
        if value.dtype != "int64":
            return self._rounded(value < 0, magnitude, np.int64(0))
        is_huge = (magnitude >> 61) != 0  # also true of -2^63, whose magnitude wraps
        quarter = _shift_sticky(magnitude, 2) & (2**62 - 1)
        return self._rounded(value < 0, np.where(is_huge, quarter, magnitude), 2 * widen(is_huge))

    def to_integer(self, value: Array, dtype: str) -> Array:
        """Truncates. The result must fit."""
        significand, exponent = self._split(value)
        magnitude = (significand << np.clip(exponent, 0, 63)) >> np.clip(-exponent, 0, 63)
        return np.where(value < 0, -magnitude, magnitude).astype(dtype)

    def negative(self, value: Array) -> Array:
        return value ^ limits(self.dtype)[0]

    def absolute(self, value: Array) -> Array:
        return value & limits(self.dtype)[1]

    def less(self, left: Array, right: Array) -> Array:
        return (self._rank(left) < self._rank(right)) & self._are_numbers(left, right)

    def equal(self, left: Array, right: Array) -> Array:
        return (self._rank(left) == self._rank(right)) & self._are_numbers(left, right)

    def minimum(self, left: Array, right: Array) -> Array:
        return np.where(self.less(left, right), left, right)

    def maximum(self, left: Array, right: Array) -> Array:
        return np.where(self.less(right, left), left, right)

    def add(self, left: Array, right: Array) -> Array:
        """The smaller operand is aligned with the larger, below which three more bits are kept."""
        is_left_smaller = self.absolute(left) < self.absolute(right)
        large, small = np.where(is_left_smaller, right, left), np.where(is_left_smaller, left, right)
        (high, exponent), (low, low_exponent) = self._split(large), self._split(small)
        aligned = _shift_sticky(low << 3, np.clip(exponent - low_exponent, 0, 62))
        subtracts = (left ^ right) < 0
        total = np.maximum((high << 3) + np.where(subtracts, -aligned, aligned), 0)
        result = self._rounded(np.where(total == 0, left & right, large) < 0, total, exponent - 3)
        special = np.where(subtracts & (self.absolute(small) == self._infinity), self._nan, large)
        return np.where(self.absolute(large) < self._infinity, result, special)

    def subtract(self, left: Array, right: Array) -> Array:
        return self.add(left, self.negative(right))

    def multiply(self, left: Array, right: Array) -> Array:
        if self.dtype == "int32":
            (first, first_exponent), (second, second_exponent) = self._split(left), self._split(right)
            product, exponent = first * second, first_exponent + second_exponent
        else:
            (first, first_exponent), (second, second_exponent) = self._normalized(left), self._normalized(right)
            product, exponent = _product_without_46_bits(first, second), first_exponent + second_exponent + 46
        magnitudes = self.absolute(left), self.absolute(right)
        least, greatest = np.minimum(*magnitudes), np.maximum(*magnitudes)
        special = np.where(least == 0, self._nan, greatest) | self._sign((left ^ right) < 0)
        return np.where(greatest < self._infinity, self._rounded((left ^ right) < 0, product, exponent), special)

    def divide(self, left: Array, right: Array) -> Array:
        """For float32."""
        (dividend, exponent), (divisor, divisor_exponent) = self._normalized(left), self._normalized(right)
        dividend, divisor = dividend << 27, np.maximum(divisor, 1)
        quotient = dividend // divisor
        quotient = quotient | widen(quotient * divisor != dividend)
        above, below, is_negative = self.absolute(left), self.absolute(right), (left ^ right) < 0
        result = self._rounded(is_negative, quotient, exponent - divisor_exponent - 27)
        result = np.where(below == self._infinity, self._sign(is_negative), result)
        result = np.where((below == 0) | (above == self._infinity), self._sign(is_negative) | self._infinity, result)
        is_undefined = (above == below) & ((above == 0) | (above == self._infinity))
        return np.where(is_undefined, self._nan, np.where(self._are_numbers(left, right), result, self._nan))

    def sqrt(self, value: Array) -> Array:
        """For float32. The root of a significand of 53 or 54 bits is found bit by bit, from the top."""
        significand, exponent = self._normalized(value)
        shift = 30 - (exponent & 1)
        square, root = significand << shift, np.zeros((), np.int64)
        for bit in reversed(range(27)):
            trial = root + (1 << bit)
            root = np.where(trial * trial <= square, trial, root)
        result = self._rounded(value < 0, root | widen(root * root != square), (exponent - shift) >> 1)
        return np.where(self._rank(value) < 0, self._nan, np.where(value < self._infinity, result, value))

    @property
    def _infinity(self) -> int:
        return limits(self.dtype)[1] >> self.fraction_bits << self.fraction_bits

    @property
    def _nan(self) -> Array:
        return np.array(limits(self.dtype)[1], self.dtype)

    def _sign(self, is_negative: Array) -> Array:
        return np.where(is_negative, np.array(limits(self.dtype)[0], self.dtype), np.zeros((), self.dtype))

    def _are_numbers(self, left: Array, right: Array) -> Array:
        return np.maximum(self.absolute(left), self.absolute(right)) <= self._infinity

    def _rank(self, value: Array) -> Array:
        """An integer that is ordered as the float is."""
        return np.where(value < 0, -self.absolute(value), value)

    def _split(self, value: Array) -> tuple[Array, Array]:
        """The significand and the exponent."""
        field = widen(self.absolute(value) >> self.fraction_bits)
        fraction = widen(value & ((1 << self.fraction_bits) - 1))
        return fraction + (np.minimum(field, 1) << self.fraction_bits), np.maximum(field, 1) + (self.least_exponent - 1)

    def _normalized(self, value: Array) -> tuple[Array, Array]:
        """As `_split`, but a subnormal's significand is as long as any other."""
        significand, exponent = self._split(value)
        shift = self.fraction_bits + 1 - bit_length(significand, self.fraction_bits + 1)
        return (significand << shift) & ((2 << self.fraction_bits) - 1), exponent - shift

    def _rounded(self, is_negative: Array, significand: Array, exponent: Array) -> Array:
        """The nearest float, for a significand below 2^62. Its leading bit and any carry add to the exponent."""
        shift = np.maximum(bit_length(significand, 62) - (self.fraction_bits + 1), self.least_exponent - exponent)
        quarters = _shift_sticky(significand << np.clip(2 - shift, 0, 62), np.clip(shift - 2, 0, 62))
        nearest = (quarters + 1 + ((quarters >> 2) & 1)) >> 2
        field, largest_field = exponent + shift - self.least_exponent, (self._infinity >> self.fraction_bits) - 2
        finite = (np.clip(field, 0, largest_field) << self.fraction_bits) + nearest
        magnitude = np.where(significand == 0, 0, np.where(field > largest_field, self._infinity, finite))
        return magnitude.astype(self.dtype) | self._sign(is_negative)


SOFT_FLOATS = {"float32": SoftFloat("int32", 23, -149), "float64": SoftFloat("int64", 52, -1074)}
# The elementwise functions that each format has.
_SHARED_FUNCTIONS = {"negative", "absolute", "less", "equal", "minimum", "maximum", "add", "subtract", "multiply"}
SOFT_FUNCTIONS = {"float32": _SHARED_FUNCTIONS | {"divide", "sqrt"}, "float64": _SHARED_FUNCTIONS}


def can_round_in_integers(largest: int, real: Array) -> bool:
    """Whether `round_float_product` takes values up to this magnitude, with these multipliers."""
    return largest < 2**35 and bool(((real == 0) | ((real >= 2.0**-35) & (real < 2.0**20))).all())


def round_float_product(value: Array, real: Array) -> Array:
    """The FLOAT rounding of an int64 value, without its clip, in far fewer steps than its floats would take.

    The exact product P of the magnitude and the multiplier's significand is `top` * 2^26 + `low`. Rounding P to 53 bits
    changes the result only by lifting it onto a tie, which happens if the gap is at most P's half unit in the last
    place. That unit is the leading bit of P >> 53, and g has a lower leading bit than t just if g < t and g < g ^ t.
    """
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    significand, shift, mask = widen(np.ldexp(fraction, 53)), 27 - widen(exponent), 2**26 - 1
    magnitude = np.absolute(value)
    low = magnitude * (significand & mask)
    top = magnitude * (significand >> 26) + (low >> 26)
    halfway = top + (1 << (shift - 1))
    below_gap = (np.minimum((halfway ^ -1) & ((1 << shift) - 1), 2**11) << 26) + ((low ^ -1) & mask)
    is_lifted = (below_gap < (top >> 27)) & (below_gap < (below_gap ^ (top >> 27)))
    rounded = (halfway >> shift) + widen(is_lifted)
    return np.where(value < 0, -rounded, rounded)


def _shift_sticky(value: Array, shift: Array) -> Array:
    kept = value >> shift
    return kept | widen((kept << shift) != value)


def _product_without_46_bits(left: Array, right: Array) -> Array:
    """The sticky top of the product of two significands of 53 bits, from the products of their halves."""
    mask = (1 << 26) - 1
    low = (left & mask) * (right & mask)
    middle = (left >> 26) * (right & mask) + (left & mask) * (right >> 26) + (low >> 26)
    return ((((left >> 26) * (right >> 26)) << 6) + _shift_sticky(middle, 20)) | widen((low & mask) != 0)
