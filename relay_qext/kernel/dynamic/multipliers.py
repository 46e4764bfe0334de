"""The ways to multiply data by packed weights.

A word is one load of weights: a byte for each place of a dot instruction. Each byte holds 8 / bits fields, lowest
first, and each field is the weight of one step, which is one dot instruction.
"""

import math
from dataclasses import dataclass

from relay_qext.codegen import Builder, Value
from relay_qext.kernel.isa import FLOAT_DOT, Dot, InstructionSet
from relay_qext.kernel.machine import Machine


@dataclass(frozen=True)
class Multiplier:
    """Widens each signed field to the type of the dot instruction. That serves 16-bit and float data."""

    instructions: InstructionSet
    dot: Dot
    bits: int

    unpacking_cost = 0.5  # of a step's weights, relative to their products with one row

    @property
    def fields(self) -> int:
        return 8 // self.bits

    @property
    def word_bytes(self) -> int:
        return self.instructions.lanes * self.dot.depth

    @property
    def data_dtype(self) -> str:
        return self.dot.data_dtype

    @property
    def sum_dtype(self) -> str:
        return "float32" if self.data_dtype == "float32" else "int32"

    @property
    def offset(self) -> int:
        """What is added to each weight as it is packed."""
        return 0

    @property
    def factor_dtype(self) -> str:
        return self.dot.weight_dtype

    def unpacking_delays(self, machine: Machine) -> bool:
        """Whether unpacking takes instruction slots that the products could have used."""
        return True

    def run_words(self, words: int) -> int:
        """How many of a sum's words go into one partial sum."""
        return words

    def factor(self, word: Value, field: int) -> Value:
        """One step's weights, from an int8 word."""
        width = 8 * (4 if self.data_dtype == "float32" else 2)
        wide = word.astype(f"int{width}")
        if self.bits < 8:
            wide = wide << (width - self.bits * (field + 1)) >> (width - self.bits)
        return wide.astype(self.factor_dtype)

    def begin_run(self, total: Value) -> Value:
        return total

    def accumulate(self, builder: Builder, partial: Value, data: Value, factor: Value) -> Value:
        return self.instructions.dot(builder, partial, data, factor)

    def end_run(self, builder: Builder, total: Value, partial: Value) -> Value:
        return partial


class ByteMultiplier(Multiplier):
    """Int8 data by fields that are stored unsigned, so that a mask unpacks them:

        q . w = q . (w + offset) - offset * sum(q)

    The correction depends on the data alone, so blockwise weights need no table of their sums.
    """

    unpacking_cost = 0.125

    @property
    def data_dtype(self) -> str:
        return "int8"

    @property
    def offset(self) -> int:
        return 1 << (self.bits - 1) if self.bits < 8 or self.dot.data_dtype == "uint8" else 0

    @property
    def factor_dtype(self) -> str:
        return self.dot.data_dtype

    def unpacking_delays(self, machine: Machine) -> bool:
        has_spare_pipes = self.dot.instructions == 1 and machine.simple_per_cycle > 2
        return self.bits < 8 and not has_spare_pipes

    def factor(self, word: Value, field: int) -> Value:
        if self.bits < 8:  # not every set can shift bytes
            word = (word.view("uint16") >> field * self.bits) & 0x101 * (2**self.bits - 1)
        return word.view(self.factor_dtype)

    def accumulate(self, builder: Builder, partial: Value, data: Value, factor: Value) -> Value:
        """The weights take the place of the dot's data, which is the operand that may be unsigned."""
        return self.instructions.dot(builder, partial, factor, data)


class PairMultiplier(ByteMultiplier):
    """Without a byte dot: narrow fields' products are so small that a run of them can be added in 16 bits."""

    def run_words(self, words: int) -> int:
        largest_pair = 2 * 128 * (2**self.bits - 1)
        return math.gcd(words, 2**15 // largest_pair // self.fields)

    def begin_run(self, total: Value) -> Value:
        return Value.constant(0, "int16", 2 * total.lanes)

    def accumulate(self, builder: Builder, partial: Value, data: Value, factor: Value) -> Value:
        return partial + self.instructions.pair_products(builder, factor, data)

    def end_run(self, builder: Builder, total: Value, partial: Value) -> Value:
        return self.instructions.dot(builder, total, partial, partial.like(1))


_PAIRS = Dot(depth=4, data_dtype="uint8", weight_dtype="int8", instructions=2)


def choose_multiplier(instructions: InstructionSet, data_dtype: str, bits: int) -> Multiplier:
    if data_dtype == "float32":
        return Multiplier(instructions, FLOAT_DOT, bits)
    if instructions.byte_dot:
        return ByteMultiplier(instructions, instructions.byte_dot, bits)
    if instructions.has_pair_products and bits < 8:
        return PairMultiplier(instructions, _PAIRS, bits)
    return Multiplier(instructions, instructions.word_dot, bits)
