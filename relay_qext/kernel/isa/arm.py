"""AArch64: plain NEON, with `sdot`, and with `smmla`.

A vector here is a pair of registers. Its eight 16-bit operands then fill one register, for `smlal` and `smlal2`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relay_qext.codegen import Builder, Operand, Pointer, Value, intrinsic, join
from relay_qext.kernel.isa.portable import Dot, InstructionSet


@dataclass(frozen=True)
class Neon(InstructionSet):
    def dot(self, builder: Builder, total: Value, data: Value, weights: Value) -> Value:
        if data.dtype != "int8":  # LLVM finds smlal and fmla by itself
            return super().dot(builder, total, data, weights)
        return _by_registers(builder, "sdot", total, data, weights)

    def matrix_product(self, builder: Builder, total: Value, pixels: Value, weights: Value) -> Value:
        return _by_registers(builder, "smmla", total, join([pixels, pixels]), weights)

    def narrow(self, builder: Builder, vectors: Sequence[Value], zero_point: Operand, dtype: str) -> Value:
        narrowed = []
        for vector in vectors:
            words = join([_call("sqxtn", "int16", 4, half) for half in _registers(builder, vector)])
            words = _call("sqadd", "int16", 8, words, words.splat(zero_point)) if zero_point else words
            narrowed.append(_call("sqxtn" if dtype == "int8" else "sqxtun", "int8", 8, words).view(dtype))
        return join(narrowed)

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        """Four registers hold a quarter of the table. `tbx` keeps the bytes whose index lies outside it."""
        results = []
        for index in _registers(builder, indices):
            found: list[Value] = []
            for quarter in range(4):
                rows = [(table + (4 * quarter + row) * 16).load(16) for row in range(4)]
                found = [builder.bind(_call("tbx4" if found else "tbl4", "int8", 16, *found, *rows, index))]
                index = builder.bind(index ^ (64, -64, 64, 0)[quarter])  # the next quarter's indices become 0 to 63
            results += found
        return join(results)

    def multiply_high(self, builder: Builder, left: Value, right: Value) -> Value:
        return _by_registers(builder, "sqrdmulh", left, right)

    def round_to_even(self, builder: Builder, value: Value) -> Value:
        return _by_registers(builder, "fcvtns", value)

    def rounding_shift(self, builder: Builder, value: Value, negated_shift: Value) -> Value:
        return _by_registers(builder, "srshl", value, negated_shift)


def _registers(builder: Builder, vector: Value) -> list[Value]:
    vector, half = builder.bind(vector), vector.lanes // 2
    return [vector.pick(range(half)), vector.pick(range(half, vector.lanes))]


def _by_registers(builder: Builder, name: str, *operands: Value) -> Value:
    halves = zip(*(_registers(builder, operand) for operand in operands), strict=True)
    return join([_call(name, "int32", 4, *half) for half in halves])


def _call(name: str, dtype: str, lanes: int, *operands: Value) -> Value:
    return intrinsic(f"aarch64.neon.{name}", dtype, lanes, *operands)


_WORDS = Dot(depth=1, data_dtype="int16", weight_dtype="int16", instructions=1, steps_per_load=4)  # smlal
_BYTES = Dot(depth=4, data_dtype="int8", weight_dtype="int8", instructions=1, steps_per_load=4)  # sdot
_MATRIX = Dot(depth=8, data_dtype="int8", weight_dtype="int8", instructions=1, pixels=2)  # smmla

NEON = Neon("neon", lanes=8, registers=16, word_dot=_WORDS, has_rounding_multiply=True)
NEON_DOTPROD = replace(NEON, name="neon-dotprod", byte_dot=_BYTES)
NEON_I8MM = replace(NEON_DOTPROD, name="neon-i8mm", matrix_dot=_MATRIX)
