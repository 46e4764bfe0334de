"""The Fourier transform of real rows in float64, with one row in each lane.

Even and odd samples are the two parts of n complex numbers, whose transform Z is computed in place by decimation in
frequency. That leaves Z in bit-reversed order. With A = Z[k] and B = conj(Z[n - k]), the rows' own transform is

    X[k] = (A + B) / 2 - i * exp(-pi i k / n) * (A - B) / 2
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Offset, Pointer, Value
from relay_qext.graph import Array, TensorType
from relay_qext.kernel.loops import tiles
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.movement.transposition import transposed

_Complex: TypeAlias = tuple[Value, Value]

_STAGES_PER_PASS = 2  # four numbers then stay in registers
_INSTRUCTIONS_PER_SAMPLE = 24  # roughly; it only decides whether to use threads


class RowTransform(Kernel):
    """[rows, length] to [rows, length / 2 + 1, 2]. Half of `machine.lanes` rows, or all, are transformed together."""

    tuned = True

    def __init__(self, machine: Machine, rows: int, length: int) -> None:
        self.name, self.machine, self.rows, self.length = f"Fourier transform {machine.name}", machine, rows, length
        self.side, self.count = machine.lanes // 2, length // 2
        self.stack_bytes = 8 * length * self.side

    def apply(self, data: Array) -> Array:
        """The tables hold exp(-pi i k / n) for k up to n, and the place of each Z[k]."""
        frequencies, bits = np.arange(self.count + 1), self.count.bit_length() - 1
        sines = np.sin(np.pi * np.minimum(frequencies, self.count - frequencies) / self.count)  # exactly 0 at both ends
        turns = np.stack([np.cos(np.pi * frequencies / self.count), -sines], 1)
        places = sum((frequencies >> bit & 1) << (bits - 1 - bit) for bit in range(bits))
        return self(data, turns, np.asarray(places, np.int32))

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.rows, self.count + 1, 2), "float32")

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, turns, places = operands
        side, height, pitch = self.side, min(self.side, self.rows), 2 * (self.count + 1)
        parallel = self.rows / side * self.length * _INSTRUCTIONS_PER_SAMPLE > self.machine.parallel_instructions
        with tiles(builder, self.rows, side, parallel) as (_, top):
            numbers = builder.stack("float64", self.length * side)
            with tiles(builder, self.length, side) as (_, first):
                rows = [data + (top + min(row, height - 1)) * self.length + first for row in range(side)]
                for sample, column in enumerate(transposed(builder, [row.load(side) for row in rows])):
                    (numbers + (first + sample) * side).store(column.astype("float64"))
            span = self.count
            while span > 1:
                size = min(span, 2**_STAGES_PER_PASS)
                self._emit_pass(builder, numbers, turns, span, size)
                span //= size
            with tiles(builder, self.count + 1, side // 2) as (_, first):
                parts = [
                    part.astype("float32")
                    for frequency in range(side // 2)
                    for part in self._unmixed(builder, numbers, turns, places, first + frequency)
                ]
                for row, vector in enumerate(transposed(builder, parts)[:height]):
                    (results[0] + (top + row) * pitch + first * 2).store(vector)

    def _emit_pass(self, builder: Builder, numbers: Pointer, turns: Pointer, span: int, size: int) -> None:
        """Cuts each transform of `span` numbers into `size` shorter ones."""
        stride = span // size
        with builder.loop(self.count // span) as block, builder.loop(stride) as position:
            where = [block * span + position + member * stride for member in range(size)]
            members, half = [self._load(builder, numbers, place) for place in where], size // 2
            while half:
                for upper in (member for member in range(size) if not member & half):
                    (a, b), (c, d) = members[upper], members[upper + half]
                    turn = (position + upper % half * stride) * (self.count // (half * stride))
                    members[upper] = builder.bind(a + c), builder.bind(b + d)
                    members[upper + half] = self._turned(builder, (a - c, b - d), turns, turn)
                half //= 2
            for place, number in zip(where, members, strict=True):
                for part, value in enumerate(number):
                    (numbers + (place * 2 + part) * self.side).store(value)

    def _unmixed(self, builder: Builder, numbers: Pointer, turns: Pointer, places: Pointer, k: Index) -> _Complex:
        (a, b), (c, d) = (
            self._load(builder, numbers, builder.index((places + frequency).load(), self.count))
            for frequency in (k, self.count - k)
        )
        real, imaginary = self._turned(builder, (b + d, c - a), turns, k)
        return (a + c + real) * 0.5, (b - d + imaginary) * 0.5

    def _load(self, builder: Builder, numbers: Pointer, place: Offset) -> _Complex:
        first = numbers + place * (2 * self.side)
        return builder.bind(first.load(self.side)), builder.bind((first + self.side).load(self.side))

    def _turned(self, builder: Builder, number: _Complex, turns: Pointer, k: Index) -> _Complex:
        """The number times exp(-pi i k / n)."""
        real, imaginary = map(builder.bind, number)
        if k == Index():
            return real, imaginary
        cosine, sine = (builder.bind((turns + k * 2 + part).load().broadcast(self.side)) for part in range(2))
        return builder.bind(real * cosine - imaginary * sine), builder.bind(real * sine + imaginary * cosine)
