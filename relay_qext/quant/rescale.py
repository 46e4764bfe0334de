"""Multiplying integers by a real number, in each of the ways that a runtime rounds the product."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relay_qext.errors import OperatorError
from relay_qext.graph import Array
from relay_qext.quant.fixed_point import round_ties_away, shift_ties_away, shift_ties_up, widen, wrap_to_int32
from relay_qext.quant.float_functions import round_ties_even


@dataclass(frozen=True, eq=False)
class Multiplier:
    """mantissa * 2^(exponent - 31), where the mantissa is a fraction of 31 bits. Both may be arrays."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: Array) -> "Multiplier":
        """An infinity or NaN gives 0, which is what the runtimes' conversion leaves in the mantissa's 32 bits."""
        fraction, exponent = np.frexp(np.where(np.isfinite(real), np.asarray(real, np.float64), 0))
        mantissa = round_ties_away(fraction * 2.0**31)
        carry = mantissa == 1 << 31
        mantissa = np.where(carry, 1 << 30, mantissa)
        exponent = widen(exponent) + carry
        underflows = exponent < -31
        return cls(np.where(underflows, 0, mantissa), np.where(underflows, 0, exponent))

    @property
    def short_mantissa(self) -> Array:
        """The mantissa as a fraction of 15 bits."""
        return np.minimum(shift_ties_up(self.mantissa, 16), 32767)

    @property
    def left_shift(self) -> Array:
        return np.maximum(self.exponent, 0)

    @property
    def right_shift(self) -> Array:
        return np.maximum(-self.exponent, 0)


def round_twice(value: Array, multiplier: Multiplier) -> Array:
    """Round the 31-bit product with ties up, then the shift with ties away from zero. `value` fits int32."""
    value = widen(value)
    if isinstance(multiplier.exponent, np.ndarray | np.integer | int) and not np.any(multiplier.left_shift):
        shifted = value
    else:
        shifted = wrap_to_int32(value << np.minimum(multiplier.left_shift, 32))
    return shift_ties_away(shift_ties_up(shifted * multiplier.mantissa, 31), multiplier.right_shift)


def rescale_with_headroom(value: Array, real: float, headroom: int) -> Array:
    """DOUBLE of value * 2^headroom by real / 2^headroom. The left shift joins the first rounding, so it is exact."""
    multiplier = Multiplier.of(min(real / 2**headroom, 0.5))  # from there on, any value but 0 saturates
    return shift_ties_away(shift_ties_up(widen(value) * multiplier.mantissa, 31 - headroom), multiplier.right_shift)


def shift_twice(value: Array, shift: int) -> Array:
    """`round_twice` by 2^-shift, whose mantissa only halves, in the value's own type. |value| is at most 2^30."""
    halved = shift_ties_up(value, 1)
    return shift_ties_up(halved + (halved >> 31), shift - 1) if shift > 1 else halved


def round_twice_up(value: Array, multiplier: Multiplier, where: Array = True) -> Array:
    """As `round_twice`, but the shift too rounds ties up, as vector instructions do.

    `where` is a constant mask of the elements that round so. The others round as in `round_twice`: subtracting 1 from
    a negative value before the shift sends its ties away from zero.
    """
    high = round_twice(value, Multiplier(multiplier.mantissa, multiplier.left_shift))
    away = widen(np.logical_not(where) & (multiplier.right_shift > 0))
    return shift_ties_up(high - ((high >> 63) & away), multiplier.right_shift)


def _round_wide(value: Array, real: Array) -> Array:
    """One rounding, ties up. The short mantissa leaves room for a 48-bit value."""
    multiplier = Multiplier.of(real)
    if np.any(multiplier.exponent > 14):
        raise OperatorError(f"WIDE rounding needs a multiplier below 2^14, got {np.max(real)}")
    return wrap_to_int32(shift_ties_up(widen(value) * multiplier.short_mantissa, 15 - multiplier.exponent))


def _round_float(value: Array, real: Array) -> Array:
    """The float64 product, with ties away from zero. As in `Multiplier.of`, an infinity or NaN counts as 0."""
    real = np.where(np.isfinite(real), real, 0)
    return round_ties_away(np.clip(value.astype(np.float64) * real, -(2.0**31), 2.0**31 - 1))


def _round_float32_even(value: Array, real: Array) -> Array:
    """Both factors and their product are rounded to float32, and that to an integer with ties to even."""
    product = value.astype(np.float32) * np.asarray(real, np.float32)
    return widen(round_ties_even(np.clip(product, -(2.0**31), 2.0**31 - 128)).astype(np.int32))


def _round_coarse(value: Array, real: Array) -> Array:
    """The multiplier is rounded to float32 and then to 256ths, and the product once, with ties up."""
    return shift_ties_up(widen(value) * widen(np.rint(np.asarray(real, np.float32) * np.float32(256))), 8)


def shift_then_multiply(value: Array, real: Array) -> Array:
    """For a multiplier below 1. The shift comes first and rounds down, and the 31-bit product has ties up."""
    multiplier = Multiplier.of(real)
    return shift_ties_up(widen(value >> multiplier.right_shift.astype(value.dtype)) * multiplier.mantissa, 31)


def multiply_then_shift(value: Array, real: Array) -> Array:
    """The same two steps as `shift_then_multiply`, in the other order."""
    multiplier = Multiplier.of(real)
    return shift_ties_up(widen(value) * multiplier.mantissa, 31) >> multiplier.right_shift


def shared_shift(*reals: float) -> tuple[list[int], int]:
    """Float32 multipliers as integers over 2^shift, and that shift. The largest of them gets 21 bits."""
    factors = np.array(reals, np.float32)
    shift = 21 - int(np.frexp(np.abs(factors).max())[1])
    return [int(factor) for factor in np.rint(np.ldexp(factors, shift))], shift


def _round_once(shift: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Relay's two modes: the product with the full mantissa, rounded once. It wraps to int32, as in Relay."""

    def rescale_once(value: Array, real: Array) -> Array:
        multiplier = Multiplier.of(real)
        if not np.any(multiplier.left_shift):
            return shift(widen(value) * multiplier.mantissa, 31 + multiplier.right_shift)
        product = (widen(value) << np.minimum(multiplier.left_shift, 32)) * multiplier.mantissa
        return wrap_to_int32(shift(product, 31 + multiplier.right_shift))

    return rescale_once


ROUNDINGS: dict[str, Callable[[Array, Array], Array]] = {
    "DOUBLE": lambda value, real: round_twice(value, Multiplier.of(real)),
    "DOUBLE_UP": lambda value, real: round_twice_up(value, Multiplier.of(real)),
    "WIDE": _round_wide,
    "FLOAT": _round_float,
    "FLOAT32_EVEN": _round_float32_even,
    "COARSE": _round_coarse,
    "UPWARD": _round_once(shift_ties_up),
    "TONEAREST": _round_once(shift_ties_away),
}


def _in_whole_blocks(count: int, block: int) -> Array:
    return np.arange(count) < count - count % block


# Roundings that are DOUBLE_UP in a kernel's vector loop, and DOUBLE in its remainder. Each gives, for a tensor's shape,
# the `where` of `round_twice_up`.
VECTOR_LOOPS: dict[str, Callable[[tuple[int, ...]], Array]] = {
    "DOUBLE_UP_IN_CHANNEL_BLOCKS": lambda shape: _in_whole_blocks(shape[-1], 8),
    "DOUBLE_UP_IN_FLAT_BLOCKS": lambda shape: _in_whole_blocks(math.prod(shape), 16).reshape(shape),
}


def rescale(value: Array, real: Array, rounding: str = "DOUBLE") -> Array:
    """value * real as int64. `real` is a number, or an array that broadcasts against the value."""
    return ROUNDINGS[rounding](value, real)


def float32_ratio(first: float, second: float, divisor: float) -> float:
    """first * second / divisor, for the kernels that work a multiplier out in float32."""
    with np.errstate(all="ignore"):
        return float(np.float32(first) * np.float32(second) / np.float32(divisor))
