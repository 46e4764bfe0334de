"""PAD."""

import numpy as np

from tests.support.model_builder import Op, constant
from tests.support.random_tensors import operand, random_shape


def pad(rng, source, *, shape=None, amounts=None):
    """`amounts` has a pair for each axis: how much goes in front, and how much behind."""
    x = operand(rng, source, shape, random_shape(rng, 4, 7, 11))
    if amounts is None:
        amounts = rng.integers(0, 2, (len(x.shape), 2))
        amounts[min(1, len(x.shape) - 1)] = 1, 2  # Uneven, so that exchanging the two sides shows.
    return Op("PAD", [x, constant(amounts)], x.like((x.shape + np.sum(amounts, axis=1)).tolist()), {})


CASES = {
    "int8": lambda rng: pad(rng, "int8"),
    "uint8": lambda rng: pad(rng, "uint8"),
}
