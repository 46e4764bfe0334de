"""The elementary rounding steps. Integer operands are int64, so that no step overflows."""

import numpy as np

from relay_qext.graph import Array, is_constant, take


def limits(dtype: str | np.dtype) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def widen(value: Array) -> Array:
    return value.astype(np.int64)


def saturate(value: Array, bits: int) -> Array:
    """Clamp to [-2^bits, 2^bits - 1]. So `bits` does not count the sign: 15 gives the range of int16."""
    return np.clip(value, -(1 << bits), (1 << bits) - 1)


def wrap_to_int32(value: Array) -> Array:
    """Keep the low 32 bits, as the reference kernels' int32 arithmetic does when it overflows."""
    return widen(value.astype(np.int32))


def shift_ties_up(value: Array, shift: Array) -> Array:
    """floor(value / 2^shift + 1/2)."""
    return (value + ((1 << shift) >> 1)) >> shift


def shift_ties_away(value: Array, shift: Array) -> Array:
    """value / 2^shift, with ties away from zero. Add half before the shift, or half less 1 to a negative value."""
    if is_constant(shift) and not np.any(shift):
        return value
    half = (np.int64(1) << shift) >> 1
    return (value + np.where(value < 0, np.maximum(half - 1, 0), half)) >> shift


def shift_int16(value: Array, shift: int) -> Array:
    """`shift_ties_away` of an int16. For a shift of 16 or more the reference's mask overflows, and gives 1 or -1.

    That is one step from the right result, 0, so it is matched like any other rounding.
    """
    return shift_ties_away(value, shift) if shift < 16 else (value >> 15) | 1


def multiply_high(left: Array, right: Array, bits: int) -> Array:
    """left * right / 2^bits with ties up, for numbers with `bits` fraction bits. This is Arm's SQRDMULH.

    Only -1 times -1 saturates.
    """
    return np.minimum(shift_ties_up(left * right, bits), (1 << bits) - 1)


def divide_truncating(dividend: Array, divisor: Array) -> Array:
    """C's division, by a positive divisor."""
    return np.where(dividend < 0, dividend + (divisor - 1), dividend) // divisor


def divide_ties_away(dividend: Array, divisor: Array) -> Array:
    """dividend / divisor, with ties away from zero, by a positive divisor."""
    return (dividend + np.where(dividend < 0, (divisor - 1) // 2, divisor // 2)) // divisor


def round_ties_away(value: Array, dtype: str = "int64") -> Array:
    """The integer nearest to a float, which must fit `dtype`.

    The hosts' own `round` operators disagree on ties. Adding the float just below one half, then truncating, is exact.
    """
    almost_half = np.nextafter(value.dtype.type(0.5), value.dtype.type(0))
    return (value + np.where(value < 0, -almost_half, almost_half)).astype(dtype)


def round_small_ties_even(value: Array) -> Array:
    """The int32 nearest to a float32, with ties to even. It saturates at 2^22, beyond any 16-bit result.

    Floats from 2^23 to 2^24 are whole, so the addition itself rounds.
    """
    middle = 3 << 22
    return (np.clip(value, -(2.0**22), 2.0**22) + np.float32(middle)).astype(np.int32) - middle


def bit_length(value: Array, most: int = 32) -> Array:
    """`int.bit_length` of each element, which must not be negative. The result is at most `most`.

    Each step of the search halves the number of bits that remain.
    """
    value, length = widen(value), np.int64(0)
    for power in reversed(range((most - 1).bit_length())):
        shift = widen(value >= 1 << (1 << power)) << power
        value, length = value >> shift, length + shift
    return np.minimum(length + widen(value > 0), most)


def every_value(dtype: str | np.dtype) -> Array:
    low, high = limits(dtype)
    return np.arange(low, high + 1).astype(dtype)


def look_up(table: Array, value: Array) -> Array:
    """Apply a function whose results for `every_value` of the value's type are in `table`.

    A table that only adds a constant becomes an addition.
    """
    if table.dtype.kind in "iu" and (np.diff(widen(table)) == 1).all():
        return (value.astype(np.int32) + (int(table[0]) - limits(value.dtype)[0])).astype(table.dtype)
    return take(table, value.astype(np.int32) - limits(value.dtype)[0])
