"""AVX2 and AVX-512, with and without VNNI, and with VBMI's byte permutations.

Without VNNI products go through `vpmaddwd` on 16-bit words. `vpmaddubsw` saturates, unless the weights are narrower
than a byte.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

import numpy as np

from relay_qext.codegen import Builder, Operand, Pointer, Value, intrinsic, size_of
from relay_qext.kernel.isa.portable import Dot, InstructionSet, convert
from relay_qext.quant.fixed_point import limits
from relay_qext.target.parsing import LLVM_VERSION

_TOWARD_ZERO = 11  # AVX-512's embedded rounding control: truncate, and raise no exception
_TO_NEAREST = 8  # likewise, with ties to even
_ZERO_BYTE = -128  # the index for which vpshufb writes zero


@dataclass(frozen=True)
class X86(InstructionSet):
    def dot(self, builder: Builder, total: Value, data: Value, weights: Value) -> Value:
        if total.dtype == "float32":
            return super().dot(builder, total, data, weights)
        if self.byte_dot is None:
            return total + self._word_products(data, weights)
        name = "vpdpwssd" if data.dtype == "int16" else "vpdpbusd"
        operands = [value.view(weights.dtype if LLVM_VERSION >= 22 else "int32") for value in (data, weights)]
        return intrinsic(f"x86.avx512.{name}.{32 * self.lanes}", "int32", self.lanes, total, *operands)

    def pair_products(self, builder: Builder, unsigned: Value, signed: Value) -> Value:
        return self._call("pmaddubs.w" if self.lanes == 16 else "pmadd.ub.sw", "int16", unsigned, signed)

    def short_product(self, left: Value, right: Value) -> Value:
        """With one operand's high words cleared, each pair of products is the one of the low words."""
        return self._word_products(left.view("int16"), (right & 0xFFFF).view("int16"))

    def interleave(self, builder: Builder, rows: Sequence[Value], dot: Dot) -> Value:
        """A load can repeat a row in every 128-bit part of a vector for free, and `vpshufb` picks within parts."""
        source = rows[0].dtype
        if size_of(source) > 1:
            return super().interleave(builder, rows, dot)
        if len(rows) == 1:
            spread = rows[0].astype("int32")
            return spread.view("int16") if dot.depth == 2 else convert(spread.view(source), dot.data_dtype)
        # An int8 goes into the high byte of its word, so that an arithmetic shift extends its sign.
        sign_extends = dot.depth == 2 and source == "int8"
        slots = [index * 4 // dot.depth + int(sign_extends) for index in range(len(rows))]
        merged = self._spread(builder, rows, slots)
        if dot.depth == 2:
            return merged.view("int16") >> 8 if sign_extends else merged.view("int16")
        return convert(merged.view(source), dot.data_dtype)

    def narrow(self, builder: Builder, vectors: Sequence[Value], zero_point: Operand, dtype: str) -> Value:
        """The pack instructions work within 128-bit parts, so a permutation afterwards restores the order."""
        bound = [builder.bind(vector) for vector in vectors]
        pairs = [(bound[index], bound[min(index + 1, len(bound) - 1)]) for index in range(0, len(bound), 2)]
        words = [self._call("packssdw", "int16", *pair) for pair in pairs]
        if zero_point == limits(dtype)[0]:  # unsigned saturation is then the whole clamp
            packed = "uint8"
        else:
            packed = dtype
            words = [intrinsic("sadd.sat", "int16", word.lanes, word, word.splat(zero_point)) for word in words]
        words = [builder.bind(word) for word in words]
        mixed = self._call("packuswb" if packed == "uint8" else "packsswb", "int8", words[0], words[-1])
        ordered = mixed.view("int32").pick(np.arange(self.lanes).reshape(-1, 4).T.ravel())
        return convert(ordered.view(packed), dtype).pick(range(len(vectors) * self.lanes))

    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        if self.lanes == 16:
            return self._look_up_words(builder, builder.bind(indices.view("int16")), table.view("int16"))
        # vpshufb reads a row of 16 entries, and gives zero for a negative index. Of four selectors, one for each value
        # of bits 7 and 4, only one is not negative. So an OR chooses by those bits, and blends by bits 5 and 6.
        indices = builder.bind(indices)
        selectors = {}
        for half, index in enumerate((indices & ~0x60, (indices & ~0x60) ^ -128)):
            selectors[8 * half] = builder.bind(intrinsic("uadd.sat", "int8", 32, index, index.like(0x70)))
            selectors[8 * half + 1] = builder.bind(intrinsic("ssub.sat", "int8", 32, index, index.like(16)))

        def found(first: int) -> Value:
            rows = [builder.bind((table + 16 * (first + row)).load(16)).pick(np.arange(32) % 16) for row in selectors]
            return builder.bind(reduce(or_, map(partial(self._call, "pshuf.b", "int8"), rows, selectors.values())))

        def by_bit(bit: int, clear: Value, set_: Value) -> Value:
            at_top = (indices.view("int16") << (7 - bit)).view("int8")
            return builder.bind(intrinsic("x86.avx2.pblendvb", "int8", 32, clear, set_, at_top))

        return by_bit(6, by_bit(5, found(0), found(2)), by_bit(5, found(4), found(6)))

    def _look_up_words(self, builder: Builder, pairs: Value, table: Pointer) -> Value:
        """AVX-512 permutes words, not bytes, so the table is read as 128 words in four vectors.

        Bit 7 of an index picks two of the vectors, bits 1 to 6 a word in them, and bit 0 a byte of that word.
        """
        quarters = [builder.bind((table + 32 * quarter).load(32)) for quarter in range(4)]

        def word(shift: int) -> Value:
            index = builder.bind(pairs >> (shift + 1))
            low, high = (self._call("vpermi2var.hi", "int16", quarters[i], index, quarters[i + 1]) for i in (0, 2))
            return builder.bind((index & 64).equals(0).select(low, high))

        even, odd = word(0), word(8)
        even = (pairs & 1).equals(0).select(even, even >> 8)
        odd = (pairs & 256).equals(0).select(odd << 8, odd)
        return ((even & 255) | (odd & -256)).view("int8")

    def truncating_multiply_add(self, builder: Builder, left: Value, right: Value, addend: Value) -> Value:
        rounding = Value.constant(_TOWARD_ZERO, "int32")
        total = intrinsic("x86.avx512.vfmadd.ps.512", "float32", 16, left, right, addend, rounding)
        return total.astype("int32")

    def round_to_even(self, builder: Builder, value: Value) -> Value:
        if self.lanes == 8:
            return intrinsic("x86.avx.cvt.ps2dq.256", "int32", 8, value)
        unused, every_lane = Value.constant(0, "int32", 16), Value.constant(-1, "int16")
        rounding = Value.constant(_TO_NEAREST, "int32")
        return intrinsic("x86.avx512.mask.cvtps2dq.512", "int32", 16, value, unused, every_lane, rounding)

    def with_sign(self, builder: Builder, magnitude: Value, sign: Value) -> Value:
        if self.lanes == 16:
            return super().with_sign(builder, magnitude, sign)
        return intrinsic("x86.avx2.psign.d", "int32", 8, magnitude, sign)

    def _word_products(self, left: Value, right: Value) -> Value:
        return self._call("pmaddw.d" if self.lanes == 16 else "pmadd.wd", "int32", left, right)

    def _spread(self, builder: Builder, rows: Sequence[Value], slots: Sequence[int]) -> Value:
        """Byte `slots[r]` of lane i becomes element i of row r, and the other bytes zero."""
        width = 4 * self.lanes
        placed = []
        for row, slot in zip(rows, slots, strict=True):
            control = np.full((self.lanes, 4), _ZERO_BYTE)
            control[:, slot] = np.arange(self.lanes)
            repeated = builder.bind(row.view("int8")).pick(np.arange(width) % self.lanes)
            placed.append(self._call("pshuf.b", "int8", repeated, Value.vector(control.ravel(), "int8")))
        return reduce(or_, placed)

    def _call(self, name: str, dtype: str, *operands: Value) -> Value:
        full_name = f"x86.avx512.{name}.512" if self.lanes == 16 else f"x86.avx2.{name}"
        return intrinsic(full_name, dtype, 4 * self.lanes // np.dtype(dtype).itemsize, *operands)


@dataclass(frozen=True)
class Vbmi(X86):
    def look_up(self, builder: Builder, indices: Value, table: Pointer) -> Value:
        """One permutation reads half of the table, and an index's top bit picks the half."""
        indices, quarters = builder.bind(indices), [(table + 64 * quarter).load(64) for quarter in range(4)]
        low, high = (self._call("vpermi2var.qi", "int8", quarters[i], indices, quarters[i + 1]) for i in (0, 2))
        return (indices < 0).select(high, low)


_WORDS = Dot(depth=2, data_dtype="int16", weight_dtype="int16", instructions=2)  # vpmaddwd and vpaddd
_FUSED_WORDS = Dot(depth=2, data_dtype="int16", weight_dtype="int16", instructions=1)  # vpdpwssd
_BYTES = Dot(depth=4, data_dtype="uint8", weight_dtype="int8", instructions=1)  # vpdpbusd

AVX2 = X86("avx2", lanes=8, registers=16, word_dot=_WORDS, has_pair_products=True, shuffled_lanes=4)
AVX_VNNI = replace(AVX2, name="avx-vnni", word_dot=_FUSED_WORDS, byte_dot=_BYTES)
AVX512 = replace(AVX2, name="avx512", lanes=16, registers=32, has_truncating_multiply_add=True)
AVX512_VNNI = replace(AVX512, name="avx512-vnni", word_dot=_FUSED_WORDS, byte_dot=_BYTES)
AVX512_VBMI = replace(Vbmi(**vars(AVX512_VNNI)), name="avx512-vbmi")
