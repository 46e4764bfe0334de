"""The instructions that treat a word as two halves of 16 bits."""

from dataclasses import dataclass

from relay_qext.codegen import Builder, Value, intrinsic


@dataclass(frozen=True)
class Halves:
    is_native: bool  # if not, each is its definition in plain TIR

    def extend(self, word: Value, odd: bool, dtype: str = "int8", offset: int = 0) -> Value:
        """A word's even or odd bytes, each widened to a half and increased by `offset`. SXTB16, UXTB16 or SXTAB16."""
        if not self.is_native:
            return (word.view(dtype).pick([int(odd), 2 + odd]).astype("int16") + offset).view("int32")
        word = intrinsic("fshr", "int32", 1, word, word, word.like(8)) if odd else word  # the instruction rotates
        sign = "s" if dtype == "int8" else "u"
        if offset:
            return intrinsic(f"arm.{sign}xtab16", "int32", 1, word.like((offset & 0xFFFF) * 0x10001), word)
        return intrinsic(f"arm.{sign}xtb16", "int32", 1, word)

    def multiply(self, builder: Builder, total: Value, left: Value, right: Value) -> Value:
        """`total` plus the products of the lower halves and of the upper halves. It wraps round. SMLAD."""
        if self.is_native:
            return intrinsic("arm.smlad", "int32", 1, left, right, total)
        products = builder.bind(left.view("int16").astype("int32") * right.view("int16").astype("int32"))
        return total.wrapping("Add", products.pick([0])).wrapping("Add", products.pick([1]))
