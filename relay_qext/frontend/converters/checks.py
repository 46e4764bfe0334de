"""The conditions on a layer's values under which the interpreter stops, or would leave a tensor's memory."""

from collections.abc import Sequence

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array, is_conditional, is_constant
from relay_qext.graph.core import current_origin
from relay_qext.graph.names import printable
from relay_qext.graph.ranges import value_range
from relay_qext.op.check import Check


def checked(layer: Layer, value: Array, valid: Array, cause: str) -> Array:
    """`value`, behind a check that fails the run unless `valid` is true throughout. There is none if it cannot fail."""
    if not value.size or value_range(valid).low:
        return value
    if is_constant(valid) and not is_conditional():
        raise ModelError(cause)
    return Check(f"{printable(current_origin())}: {cause}", next(layer.context.check_numbers))(value, valid)


def checked_indices(layer: Layer, indices: Array, size: int) -> Array:
    """Indices into an axis of this size."""
    valid = (indices >= 0) & (indices < size)
    which = f"the index {indices[~valid][0]}" if is_constant(valid) and not valid.all() else "an index"
    return checked(layer, indices, valid, f"{which} is out of range for size {size}")


def checked_coordinates(layer: Layer, coordinates: Array, shape: Sequence[int]) -> Array:
    """Positions in a tensor of this shape, with one coordinate for each of its axes along their last axis."""
    valid = (coordinates >= 0) & (coordinates < np.array(shape, coordinates.dtype))
    return checked(layer, coordinates, valid, f"an index is out of range for shape {list(shape)}")


def checked_divisor(layer: Layer, divisor: Array, zero: int = 0) -> Array:
    """`zero` is the stored value that stands for 0."""
    widened = divisor.astype(np.int32) if divisor.dtype.itemsize < 4 else divisor  # to hold any zero point
    return checked(layer, divisor, widened != zero, "division by zero")
