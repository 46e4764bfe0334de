"""STABLEHLO_GATHER and STABLEHLO_SCATTER, which read and write windows of an operand.

Both relate the operand to a tensor of windows: the gather's result, or the scatter's updates. Some of that tensor's
axes run within a window. The others, its batch axes, choose the vector of indices at which the window starts:

    position in the operand = start[batch position] + position in the window
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.movement.moving import checked_shape, index_input, moves, positions_along
from relay_qext.frontend.converters.operands import same_typed
from relay_qext.frontend.converters.stablehlo.combining import (
    EVERY_TYPE,
    TRUE_IF_EITHER,
    body_function,
    check_stored_values,
)
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, Scatter, row_major_strides, take
from relay_qext.op.arguments import require

Sizes = tuple[int, ...]


@moves("STABLEHLO_GATHER", inputs=2)
def gather(layer: Layer) -> Array:
    """A start is clamped so that its whole window lies inside the operand."""
    data, options = layer.inputs[0], layer.options
    sizes, collapsed = options["slice_sizes"], options["collapsed_slice_dims"]
    require(
        len(sizes) == data.ndim and all(0 <= size <= extent for size, extent in zip(sizes, data.shape, strict=True)),
        f"slices of shape {list(sizes)} do not fit {list(data.shape)}",
    )
    windows = _Windows.of(layer, options["offset_dims"], collapsed, options["start_index_map"])
    require(all(sizes[axis] == 1 for axis in collapsed), f"a collapsed axis must have size 1, got {list(sizes)}")
    shape = checked_shape(windows.shape(sizes), data.dtype)
    if not math.prod(shape):
        return np.zeros(shape, data.dtype)
    limits = [(0, extent - size) for extent, size in zip(data.shape, sizes, strict=True)]
    rows, _, width = windows.rows(shape, limits)
    return take(data.reshape(-1, width), rows).reshape(shape)


@converts(
    "STABLEHLO_SCATTER",
    types=EVERY_TYPE,
    inputs=3,
    note="it replaces, adds, multiplies or takes the maximum or minimum; an element outside the operand is skipped",
)
def scatter(layer: Layer) -> Array:
    options = layer.options
    data, updates = same_typed(layer, 0, 2)
    function = body_function(layer, "update_computation_subgraph_index")
    check_stored_values(layer, function, 0, 2)
    axes = (options[name] for name in ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"))
    windows = _Windows.of(layer, *axes)
    misfit = f"updates {list(updates.shape)} do not fit indices {list(layer.inputs[1].shape)} and {list(data.shape)}"
    require(updates.ndim == windows.rank, misfit)
    sizes = [updates.shape[windows.axes[axis]] if axis in windows.axes else 1 for axis in range(data.ndim)]
    require(updates.shape == windows.shape(sizes), misfit)
    if function == "keep":
        layer.note_runtime_fault("the interpreter stores the update, though the body gives the old value")
    if function == "keep" or not data.size or not updates.size:
        return data
    # A start beyond these limits leaves the whole window outside, as the limits themselves do.
    limits = [(-size, extent) for extent, size in zip(data.shape, sizes, strict=True)]
    rows, inside, width = windows.rows(updates.shape, limits)
    result = _combine_rows(function, data.reshape(-1, width), rows, inside, updates.reshape(-1, width))
    return result.reshape(data.shape)


@dataclass(frozen=True)
class _Windows:
    """The dimension numbers of a gather or scatter."""

    operand: Sizes
    indices: Array  # the batch axes, and then one along which a start's coordinates lie
    indexed: Sizes  # the operand's axis for each of those coordinates
    axes: dict[int, int]  # from each axis of the operand that a window keeps, to its axis in the tensor of windows

    @classmethod
    def of(cls, layer: Layer, window_axes: Sizes, dropped: Sizes, indexed: Sizes) -> "_Windows":
        operand, indices = layer.inputs[0].shape, index_input(layer, 1, "indices")
        vector_axis = layer.options["index_vector_dim"]
        require(0 <= vector_axis <= indices.ndim, f"indices {list(indices.shape)} have no axis {vector_axis}")
        indices = indices[..., None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, -1)
        require(len(indexed) == indices.shape[-1], f"{indices.shape[-1]} coordinates cannot index axes {list(indexed)}")
        for axes, rank in (
            (dropped, len(operand)),
            (indexed, len(operand)),
            (window_axes, indices.ndim - 1 + len(window_axes)),
        ):
            require(len({*axes} & {*range(rank)}) == len(axes), f"{list(axes)} must be different axes below {rank}")
        kept = [axis for axis in range(len(operand)) if axis not in dropped]
        require(
            len(kept) == len(window_axes) and list(window_axes) == sorted(window_axes),
            f"a window needs {len(kept)} axes in ascending order, got {list(window_axes)}",
        )
        return cls(operand, indices, indexed, dict(zip(kept, window_axes, strict=True)))

    @property
    def rank(self) -> int:
        return int(self.indices.ndim) - 1 + len(self.axes)

    def shape(self, sizes: Sequence[int]) -> Sizes:
        """The shape of the tensor of windows, given a window's size along each axis of the operand."""
        shape = list(self.indices.shape[:-1])
        for operand_axis, axis in self.axes.items():
            shape.insert(axis, sizes[operand_axis])
        return tuple(shape)

    def rows(self, shape: Sizes, limits: Sequence[tuple[int, int]]) -> tuple[Array, Array, int]:
        """Cut both tensors into rows of the last axes that every window takes whole. Clamp the starts to `limits`.

        Returns the operand's row for each row of the windows, whether it lies inside the operand, and a row's width.
        """
        outer, leading = len(self.operand), len(shape)
        while (
            self.axes.get(outer - 1) == leading - 1
            and outer - 1 not in self.indexed
            and self.operand[outer - 1] == shape[leading - 1]
        ):
            outer, leading = outer - 1, leading - 1
        start_shape = self.shape([1] * len(self.operand))[:leading]
        rows: Array = np.int32(0)
        inside: Array = np.True_
        for axis, stride in enumerate(row_major_strides(self.operand[:outer])):
            position = positions_along(self.axes[axis], shape[:leading]) if axis in self.axes else np.int32(0)
            if axis in self.indexed:
                start = np.clip(self.indices[..., self.indexed.index(axis)], *limits[axis])
                position = start.astype(np.int32).reshape(start_shape) + position
            inside = inside & (position >= 0) & (position < self.operand[axis])
            rows = rows + position * stride
        rows, inside = (np.broadcast_to(value, shape[:leading]).reshape(-1) for value in (rows, inside))
        return rows, inside, math.prod(shape[leading:])


def _combine_rows(function: str, data: Array, rows: Array, inside: Array, updates: Array) -> Array:
    """Scatter into a matrix. One spare row receives the updates that lie outside it."""
    if data.dtype == bool:
        if function != "replace":
            function = "maximum" if function in TRUE_IF_EITHER else "minimum"
        return _combine_rows(function, data.astype(np.int8), rows, inside, updates.astype(np.int8)).astype(bool)
    if function.startswith(("logical", "bitwise")):
        raise UnsupportedError(f"AND or OR of {data.dtype}")
    # In the interpreter, a maximum or minimum with NaN is the old value.
    keeps_old_nan = data.dtype.kind == "f" and function in ("maximum", "minimum")
    if keeps_old_nan:
        updates = np.where(updates == updates, updates, -np.inf if function == "maximum" else np.inf)
    targets = np.where(inside, rows, data.shape[0])
    result = Scatter(function)(np.pad(data, [(0, 1), (0, 0)]), targets, updates)[:-1]
    return np.where(data == data, result, data) if keeps_old_nan else result
