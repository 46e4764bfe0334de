"""Reading the bytes of one integer type as another."""

import numpy as np

from relay_qext.graph import Array
from relay_qext.quant.fixed_point import widen


def regroup_bytes(value: Array, dtype: str) -> Array:
    """Read little-endian integers as another integer type.

    A narrower type adds a last axis for the pieces of each element, and a wider type joins the last axis into one.
    """
    if value.dtype == dtype:
        return value
    words = widen(value)
    source_bits = 8 * value.dtype.itemsize
    result_bits = 8 * np.dtype(dtype).itemsize
    if source_bits > result_bits:
        words = words[..., None] >> np.arange(0, source_bits, result_bits)
    elif source_bits < result_bits:
        words = np.sum((words & ((1 << source_bits) - 1)) << np.arange(0, result_bits, source_bits), -1)
    return words.astype(dtype)
