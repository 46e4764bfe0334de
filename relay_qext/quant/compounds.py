"""Steps of int32 arithmetic that some cores do in one instruction. They are named, so that a kernel can find them."""

import numpy as np

from relay_qext.graph import Compound, Graph, TensorType
from relay_qext.quant.fixed_point import shift_ties_up, widen

_WORD = TensorType((), "int32")

# left * right / 2^31 with ties up, for a right operand that is not negative.
MULTIPLY_HIGH = Compound(
    "multiply_high",
    Graph.trace(lambda left, right: shift_ties_up(widen(left) * widen(right), 31).astype(np.int32), _WORD, _WORD),
)
# value / 2^shift with ties up, for a shift of at least 1, where adding the half does not overflow.
ROUNDING_SHIFT = Compound(
    "rounding_shift", Graph.trace(lambda value, shift: (value + (1 << (shift - 1))) >> shift, _WORD, _WORD)
)
