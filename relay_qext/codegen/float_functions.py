"""exp, tanh and a few powers for float32, as plain arithmetic. A call into the C library would not vectorize.

All are within a few units in the last place.
"""

import math
from collections.abc import Callable, Sequence

from relay_qext.codegen.builder import Builder
from relay_qext.codegen.value import Value
from relay_qext.graph import Elementwise, Node, is_constant

_ROUNDER = 3 << 22  # adding this rounds a small float to an integer, which is left in the sum's low bits
_LN2_HIGH = 0.693359375  # the leading bits of ln 2: so few that its product with any exponent is exact
_UNDERFLOWS_AT = -88
_OVERFLOWS_AT = 89
_EXPONENTIAL = [
    1,
    1,
    0.49999997,
    0.16666698,
    0.041667152,
    0.008327282,
    0.0013886634,
    0.00022720514,
]  # fitted on [-0.35, 0.7]
_POWER_OF_TWO = [1, 0.69314698, 0.24022242, 0.055507337, 0.0096715128, 0.0013264727]  # fitted on [-1/2, 1/2]
_TANH_SERIES = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925]  # of tanh(x) / x, in x^2
_TANH_SERIES_REACH = 0.35
_SQUARINGS = {4.0: 2, 8.0: 3}  # by the exponent


def exp(builder: Builder, x: Value) -> Value:
    """exp(x) = 2^n * exp(x - n ln 2), where n = round(x / ln 2) and the second factor is a polynomial.

    2^n is built from its exponent bits. n stops at 127, since 2^128 is no float32. At n = -127 the bits are 0, and so
    is the result: subnormals would cost x86 a hundred cycles each.
    """
    # Comparisons, unlike a minimum, let NaN through.
    bounded = builder.bind((x < _UNDERFLOWS_AT).select(x.like(_UNDERFLOWS_AT), x))
    bounded = builder.bind((bounded > _OVERFLOWS_AT).select(x.like(_OVERFLOWS_AT), bounded))
    rounder = x.like(_ROUNDER + 127)  # the sum's low bits are the biased exponent
    shifted = builder.bind(builder.bind(bounded * math.log2(math.e) + rounder).minimum(_ROUNDER + 254))
    whole = builder.bind((shifted.view("int32") - rounder.view("int32")).astype("float32"))
    rest = builder.bind(bounded - whole * _LN2_HIGH - whole * (math.log(2) - _LN2_HIGH))
    return _polynomial(builder, _EXPONENTIAL, rest) * (shifted.view("uint32") << 23).view("float32")


def falling_exp(builder: Builder, x: Value, factor: float) -> Value:
    """exp(factor * x) for x <= 0 < factor, as a softmax needs it, at half the cost of `exp`.

    It is 2^t, split into a power of two and a polynomial in t - round(t). t itself is rounded, so the relative error
    is 2e-7 + 1e-7 * |t|: it grows only where the result no longer counts in a sum. From t = -127 down, that is 0.
    """
    bounded = builder.bind(x.like(-127).maximum(x * (factor * math.log2(math.e))))  # NaN stays
    shifted = builder.bind(bounded + (_ROUNDER + 127))  # its low bits are the power's biased exponent
    rest = builder.bind(bounded - builder.bind(shifted - (_ROUNDER + 127)))
    return _polynomial(builder, _POWER_OF_TWO, rest) * (shifted.view("int32") << 23).view("float32")


def tanh(builder: Builder, x: Value) -> Value:
    """tanh|x| = 1 - 2 / (exp(2|x|) + 1). Near zero that subtraction loses precision, so a series is used there."""
    magnitude = builder.bind(x.call("abs"))
    exponential = builder.bind(exp(builder, builder.bind(magnitude * 2)))
    far = builder.bind(x.like(1) - x.like(2).combine("Div", exponential + 1))
    near = x * _polynomial(builder, _TANH_SERIES, builder.bind(x * x))
    return (magnitude < _TANH_SERIES_REACH).select(near, (x < 0).select(-far, far))


def power(builder: Builder, base: Value, exponent: Value) -> Value:
    if exponent.number not in _SQUARINGS:
        return base.call("power", exponent)
    for _ in range(_SQUARINGS[exponent.number]):
        base = builder.bind(base)
        base = base * base
    return base


def is_approximated(node: Node) -> bool:
    """Whether the node is computed by one of these functions, so that its layer is held to a tolerance."""
    if node.operation == Elementwise("power"):
        exponent = node.operands[1]
        return is_constant(exponent) and exponent.size == 1 and exponent.item() in _SQUARINGS
    return node.operation in (Elementwise("exp"), Elementwise("tanh"))


def _polynomial(builder: Builder, coefficients: Sequence[float], x: Value) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = builder.bind(total * x + coefficient)
    return total


INLINE_FUNCTIONS: dict[str, Callable[..., Value]] = {"exp": exp, "tanh": tanh, "power": power}
