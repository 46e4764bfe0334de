"""A row of data as the dot instruction takes it: converted, and with each block padded to whole words.

Each block also has a few int32 notes. The first are what the sums of its digits start from, to cancel the weights'
offset.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Pointer, Value, size_of
from relay_qext.kernel.dynamic.packing import Panels
from relay_qext.kernel.loops import count_tiles, counted_vectors, fill, fold_lanes, widest_vector, without_repeats
from relay_qext.kernel.machine import Machine
from relay_qext.quant.packed_matrix import Matrix, pieces

_FRACTION_BITS = 21  # of a fixed-point element, whose magnitude is below 2
_ROUNDER = 3 << 22  # adding this rounds a float within 2^22 to an integer, which is left in the sum's low bits
_EXPONENT_MASK, _EXPONENT_BIAS = 0xFF << 23, 127
_LEAST_UNIT = 2.0 ** (_FRACTION_BITS - 126)  # whose steps are still normal floats
_DEEPEST_BLOCK = 2**16  # whose sums cannot overflow
_LARGEST_GAIN = 512  # see `digits_suffice`


class Staging:
    """Each element is one digit."""

    digits = 1
    block_notes = 1

    def __init__(self, machine: Machine, panels: Panels) -> None:
        self.machine, self.panels = machine, panels
        self.lanes = widest_vector(panels.block_depth, machine.lanes)
        # An odd number of cache lines for each digit's row, so that those of a tile fall into different cache sets.
        element, line = size_of(panels.multiplier.data_dtype), machine.cache_line_bytes
        self.pitch = (count_tiles(panels.blocks * panels.padded_block_depth * element, line) | 1) * line // element
        self.row_elements, self.row_notes = self.digits * self.pitch, self.block_notes * panels.blocks
        self.row_bytes = self.row_elements * element + 4 * self.row_notes

    def stage(self, builder: Builder, source: Pointer, staged: Pointer, notes: Pointer) -> None:
        panels, offset = self.panels, self.panels.multiplier.offset
        zeros = Value.constant(0, "int32", self.lanes)
        with builder.loop(panels.blocks) as block:
            source, notes = source + block * panels.block_depth, notes + block * self.block_notes
            targets = [staged + digit * self.pitch + block * panels.padded_block_depth for digit in range(self.digits)]
            totals = [builder.variable(zeros) for _ in targets]
            factor = self._measure(builder, source, notes)
            for column, repeated in counted_vectors(builder, panels.block_depth, self.lanes):
                digits = self._split(builder, builder.bind((source + column).load(self.lanes)), factor)
                for target, total, digit in zip(targets, totals, digits, strict=True):
                    (target + column).store(digit.astype(target.dtype))
                    if offset:
                        total.assign(total.value + without_repeats(digit.astype("int32"), repeated, zeros))
            for number, (target, total) in enumerate(zip(targets, totals, strict=True)):
                fill(
                    builder, target + panels.block_depth, panels.padded_block_depth - panels.block_depth, 0, self.lanes
                )
                if offset:
                    (notes + number).store(fold_lanes(builder, add, total.value) * -offset)

    def join(self, sums: Sequence[Value], notes: Pointer) -> Value:
        """A block's sum, from those of its digits."""
        return sums[0]

    def _measure(self, builder: Builder, source: Pointer, notes: Pointer) -> Value | None:
        """The factor that `_split` needs for this block."""
        return None

    def _split(self, builder: Builder, elements: Value, factor: Value | None) -> list[Value]:
        return [elements]


class DigitStaging(Staging):
    """Floats as three int8 digits, since a byte dot instruction makes four products in the time of a float's one.

        x = step * (d0 + 2^8 d1 + 2^16 d2)

    `step` is 2^-21 of the block's unit, the largest power of two that an element reaches. It is the block's last note.
    If an element is not finite, neither is the step, and so no result of that row is.
    """

    digits = 3
    block_notes = 4

    def join(self, sums: Sequence[Value], notes: Pointer) -> Value:
        whole = reduce(lambda high, low: high * 256 + low, (total.astype("float32") for total in reversed(sums)))
        return whole * (notes + self.digits).view("float32").load().broadcast(whole.lanes)

    def _measure(self, builder: Builder, source: Pointer, notes: Pointer) -> Value:
        """The inverse of the step, made from the unit's exponent so that it is never 0."""
        largest = builder.variable(Value.constant(_LEAST_UNIT, "float32", self.lanes).view("int32"))
        for column, _ in counted_vectors(builder, self.panels.block_depth, self.lanes):
            largest.assign(largest.value.maximum((source + column).view("int32").load(self.lanes) & (2**31 - 1)))
        bits = fold_lanes(builder, Value.maximum, largest.value)
        unit = builder.bind((bits > _EXPONENT_MASK).select(bits, bits & _EXPONENT_MASK))  # NaN stays
        (notes + self.digits).store(unit.view("float32") * 2.0**-_FRACTION_BITS)
        exponent = bits.like(2 * _EXPONENT_BIAS + _FRACTION_BITS) - (bits >> 23)
        return builder.bind((exponent << 23).view("float32").broadcast(self.lanes))

    def _split(self, builder: Builder, elements: Value, factor: Value | None) -> list[Value]:
        """With 128 added to each lower digit, they are the bytes of one integer."""
        assert factor
        reach = 2 << _FRACTION_BITS  # only an infinity is clamped, and keeps its sign
        shifted = builder.bind((elements * factor).clamp(-reach, reach)) + _ROUNDER
        fixed = builder.bind(shifted.view("int32") - (shifted.like(_ROUNDER).view("int32") - 0x8080))
        return [builder.bind(digit) for digit in ((fixed & 255) - 128, (fixed >> 8 & 255) - 128, fixed >> 16)]


def digits_suffice(weights: Matrix, scales: NDArray[np.float32]) -> bool:
    """Whether `DigitStaging` keeps any row's relative error below 1e-4. `scales` is [units, blocks].

    Each element is off by about step / √12, at most 1.4e-7 of the largest. That error passes through all the block's
    weights, and the largest element perhaps only through its weakest column. The gain is the ratio of their norms.
    """
    squares = np.zeros((scales.shape[1], weights.shape[1] // scales.shape[1]))
    if squares.shape[1] > _DEEPEST_BLOCK or not np.isfinite(scales).all():
        return False
    for units in pieces(len(weights), weights.size):
        blocks = weights[units].reshape(-1, *squares.shape)
        squares += np.einsum("ubd,ubd,ub->bd", blocks, blocks, np.square(scales[units], dtype=np.float64))
    return bool((squares.sum(1) <= _LARGEST_GAIN**2 * squares.min(1)).all())
