"""What a kernel needs of an instruction set: a few numbers, and a few primitives.

The primitives here are plain TIR, and are the definitions. A real set overrides those that it has instructions for.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Index, Operand, Pointer, Value, intrinsic, join, shuffle, size_of
from relay_qext.quant.fixed_point import limits


@dataclass(frozen=True)
class Dot:
    """A multiply-accumulate: each 32-bit lane gains the products of `depth` data elements and as many weights."""

    depth: int
    data_dtype: str
    weight_dtype: str
    instructions: int  # per vector
    steps_per_load: int = 1  # above 1 if the instruction can take its data from any one lane of a register
    pixels: int = 1  # 2 for `matrix_product`
    in_order: bool = False  # round each product and add them in order, which rules out a fused multiply-add

    @property
    def broadcasts_integers(self) -> bool:
        """Whether each step loads 32 bits of one pixel's integers into every lane."""
        is_one_lane = self.depth * size_of(self.data_dtype) == 4 and self.steps_per_load == self.pixels == 1
        return is_one_lane and self.data_dtype != "float32"


FLOAT_DOT = Dot(depth=1, data_dtype="float32", weight_dtype="float32", instructions=1)
ORDERED_FLOAT_DOT = Dot(depth=1, data_dtype="float32", weight_dtype="float32", instructions=2, in_order=True)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int  # of 32 bits
    registers: int
    word_dot: Dot  # of 16-bit operands
    byte_dot: Dot | None = None  # of 8-bit operands
    matrix_dot: Dot | None = None  # of 8-bit operands, for two pixels at once
    has_truncating_multiply_add: bool = False
    has_rounding_multiply: bool = False  # `multiply_high` and `rounding_shift` are instructions
    has_pair_products: bool = False  # `pair_products` is an instruction
    shuffled_lanes: int = 0  # the 32-bit lanes within which shuffles are cheap, or 0 to leave `transpose` unused
    narrowed_vectors: int = 4  # how many vectors of 32-bit lanes narrow into one vector of bytes
    quotient_bits: int = 8  # for which `divide` is exact

    def twin(self) -> "InstructionSet":
        """The same shapes with plain primitives, which any CPU can run."""
        return InstructionSet(**{field.name: getattr(self, field.name) for field in fields(InstructionSet)})

    def dot(self, builder: Builder, total: Value, data: Value, weights: Value) -> Value:
        """`total`, with each lane increased by the products of the data and the weights that lie in that lane."""
        if total.dtype == "float32":
            return self.multiply_add(data, weights, total)
        products = builder.bind(data.astype(total.dtype) * weights.astype(total.dtype))
        depth = data.lanes // total.lanes
        for step in range(depth):
            total = total + products.pick(range(step, data.lanes, depth))
        return total

    def pair_products(self, builder: Builder, unsigned: Value, signed: Value) -> Value:
        """Int16 sums of the products of adjacent bytes. The caller knows that they fit."""
        products = builder.bind(unsigned.astype("int16") * signed.astype("int16"))
        return products.pick(range(0, products.lanes, 2)) + products.pick(range(1, products.lanes, 2))

    def short_product(self, left: Value, right: Value) -> Value:
        """Of int32 lanes whose values fit int16."""
        return left * right

    def matrix_product(self, builder: Builder, total: Value, pixels: Value, weights: Value) -> Value:
        """Add the products of two pixels' data with each channel's weights. `total` is [channel pair, pixel, 2]."""
        depth = pixels.lanes // 2
        pair, pixel, channel, step = np.indices((total.lanes // 4, 2, 2, depth)).reshape(4, -1)
        data, factors = builder.bind(pixels).pick(pixel * depth + step), builder.bind(weights)
        return InstructionSet.dot(self, builder, total, data, factors.pick((2 * pair + channel) * depth + step))

    def interleave(self, builder: Builder, rows: Sequence[Value], dot: Dot) -> Value:
        """A data operand for `dot`, whose lane i holds element i of each row. Unused places hold any value."""
        rows = [builder.bind(row) for row in rows]
        rows += rows[-1:] * (dot.depth - len(rows))
        order = np.arange(dot.depth * self.lanes).reshape(dot.depth, -1).T.ravel()
        return convert(shuffle(rows, order), dot.data_dtype)

    def transpose(self, builder: Builder, rows: Sequence[Value], count: int) -> list[Value]:
        """Up to `count` whole vectors as `count` interleaved ones, with their elements in `transposed_order`.

        Each round zips the lower and the upper halves of every part of two vectors, in units of twice the size.
        """
        vectors = [builder.bind(row) for row in rows]
        groups = [[vector] for vector in vectors + vectors[-1:] * (count - len(rows))]
        dtype, size = rows[0].dtype, size_of(rows[0].dtype)
        while len(groups) > 1:
            units = np.arange(8 * self.lanes // size).reshape(2, -1, 2, 2 * self.shuffled_lanes // size)
            halves = units.transpose(2, 1, 3, 0).reshape(2, -1)
            groups = [
                [
                    builder.bind(shuffle([vector.view(f"int{8 * size}") for vector in pair], half))
                    for pair in zip(first, second, strict=True)
                    for half in halves
                ]
                for first, second in zip(groups[::2], groups[1::2], strict=True)
            ]
            size *= 2
        return [vector.view(dtype) for vector in groups[0]]

    def transposed_order(self, count: int) -> NDArray[np.int64]:
        """[vector, lane]: which element of the rows each lane holds after `transpose`."""
        parts = np.arange(count * self.lanes).reshape(-1, count, self.shuffled_lanes)
        return parts.transpose(1, 0, 2).reshape(count, -1)

    def narrow(self, builder: Builder, vectors: Sequence[Value], zero_point: Operand, dtype: str) -> Value:
        """Up to four int32 vectors, plus the zero point, saturated to 8 bits and joined."""
        low, high = limits(dtype)
        joined = join(vectors)
        bounds = (joined.splat(zero_point * -1 + limit) for limit in (low, high))
        return (joined.clamp(*bounds) + joined.splat(zero_point)).astype(dtype)

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        """A whole vector of bytes, each replaced by the entry at its unsigned value."""
        return table.gather(indices.view("uint8").astype("int32"))

    def multiply_high(self, builder: Builder, left: Value, right: Value) -> Value:
        """left * right / 2^31 with ties up, for a `right` that is not negative."""
        return ((left.astype("int64") * right.astype("int64") + 2**30) >> 31).astype("int32")

    def window_loop(self, builder: Builder, extent: Index) -> AbstractContextManager[Index]:
        """A loop over the rows or the columns of a window."""
        return builder.loop(extent)

    def rounding_shift(self, builder: Builder, value: Value, negated_shift: Value) -> Value:
        """value * 2^negated_shift with ties up, for a shift to the right or by 0."""
        shift = builder.bind(-negated_shift.astype("int64"))
        return ((value.astype("int64") + ((shift.like(1) << shift) >> 1)) >> shift).astype("int32")

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        """left * right + addend in float32, rounded once."""
        return intrinsic("fma", "float32", left.lanes, left, right, addend)

    def truncating_multiply_add(self, builder: Builder, left: Value, right: Value, addend: Value) -> Value:
        """The integer part of the exact left * right + addend."""
        product, wide = builder.bind(left.astype("float64") * right.astype("float64")), addend.astype("float64")
        whole = builder.bind((product + wide).astype("int32"))
        # If the float64 sum has rounded up to an integer, the exact one lies on the near side of it.
        rest = builder.bind((product - whole.astype("float64")) + wide)
        return ((whole > 0) & (rest < 0)).select(whole - 1, ((whole < 0) & (rest > 0)).select(whole + 1, whole))

    def round_to_even(self, builder: Builder, value: Value) -> Value:
        """The int32 nearest to a float32 within its range, with ties to even."""
        return intrinsic("rint", "float32", value.lanes, value).astype("int32")

    def divide(self, dividend: Value, divisor: Value) -> Value:
        """Int32 lanes over one positive int32, truncated. Dividends lie within 2^24, and quotients within 2^8.

        Within those bounds, a float32 quotient cannot round up to the next integer.
        """
        divisors = divisor.astype("float32").broadcast(dividend.lanes)
        return dividend.astype("float32").combine("Div", divisors).astype("int32")

    def with_sign(self, builder: Builder, magnitude: Value, sign: Value) -> Value:
        """The magnitude, negated where `sign` is negative. Where `sign` is 0 the magnitude must be too."""
        magnitude = builder.bind(magnitude)
        return (sign < 0).select(-magnitude, magnitude)


def conversion_offset(source: str, destination: str) -> int:
    """What `convert` adds to every element."""
    return limits(destination)[0] - limits(source)[0] if destination in ("int8", "uint8") else 0


def convert(value: Value, dtype: str) -> Value:
    """Widen, or move between the two 8-bit types by flipping the top bit."""
    if value.dtype != dtype and dtype in ("int8", "uint8"):
        return (value.view("int8") ^ -128).view(dtype)
    return value.astype(dtype)


# For a processor that has no tuned kernels.
SCALAR = InstructionSet("scalar", lanes=1, registers=16, word_dot=Dot(1, "int16", "int16", 1), narrowed_vectors=1)
