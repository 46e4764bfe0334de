"""A dense or convolution layer's constants, made ready for one dot instruction and one epilogue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Packed, Pointer, Setting, Value, rounded
from relay_qext.graph import Array
from relay_qext.kernel.epilogue import Definition, Epilogue, requantizing_epilogue
from relay_qext.kernel.isa import FLOAT_DOT, ORDERED_FLOAT_DOT, Dot, InstructionSet, conversion_offset
from relay_qext.kernel.machine import Machine
from relay_qext.op.arguments import EIGHT_BIT, centred
from relay_qext.op.linear import Linear
from relay_qext.quant.fixed_point import limits

_WINDOW_SUM_COST = 16  # for one pixel, in dot instructions


@dataclass(frozen=True, eq=False)
class Filters:
    """A kernel multiplies the data without subtracting its zero point. `corrections` makes up for that:

    Σ (x - zero_point) * w = Σ x * w - zero_point * Σ w
    """

    machine: Machine
    dot: Dot
    weights: Array  # OHWI, less their zero point and times the epilogue's gains
    corrections: NDArray[Any]
    epilogue: Epilogue
    padding: Setting  # in the data's own type
    out_dtype: str
    weight_offset: int = 0  # subtracted from every weight so that all fit int8; see `window_sums`

    @property
    def instructions(self) -> InstructionSet:
        return self.machine.instructions

    @property
    def are_split(self) -> bool:
        """Whether some weights exceed the dot's bytes, so that the kernel must multiply by their `byte_parts`."""
        return bool(self.dot.weight_dtype == "int8" and self.weights.dtype == "int16")

    def code_state(self) -> dict[str, Any]:
        return vars(self) | {"weights": Packed(self.weights), "corrections": Packed(self.corrections)}

    def table(self, channels: NDArray[Any]) -> NDArray[np.uint8]:
        """The epilogue's table for these channels. Channel numbers wrap round, since merged pixels repeat the filters.

        With a weight offset, each entry ends with a mask that is zero for the constant channels, whose gain is 0.
        """
        channels = channels % len(self.corrections)
        table = self.epilogue.pack(channels, self.corrections)
        masks = -self.epilogue.gains[channels].astype(np.int32).reshape(len(table), -1)
        return np.hstack([table, masks.view(np.uint8)]) if self.weight_offset else table

    @property
    def entry_bytes(self) -> int:
        return self.epilogue.entry_bytes + (4 * self.instructions.lanes if self.weight_offset else 0)

    def with_offset_term(self, sums: Value, term: Pointer, entry: Pointer) -> Value:
        """A vector of sums plus their pixel's `term`, which is the weight offset times the sum of its window."""
        mask = (entry + self.epilogue.entry_bytes).view("int32").load(sums.lanes)
        return sums + (term.load().broadcast(sums.lanes) & mask)

    def accumulate(self, builder: Builder, total: Value, data: Value, weights: Value) -> Value:
        if self.dot.in_order:
            return total + rounded(data * weights)
        return self.instructions.dot(builder, total, data, weights)

    @classmethod
    def plain(cls, machine: Machine, weights: Array, channels: int, in_order: bool) -> "Filters":
        """For the bare sums of float32 or int16 products. The weights may be a tensor."""
        instructions = machine.instructions
        float_dot = ORDERED_FLOAT_DOT if in_order else FLOAT_DOT
        dot, dtype = (float_dot, "float32") if weights.dtype == "float32" else (instructions.word_dot, "int32")
        epilogue = Definition.of(instructions, lambda sums: sums, channels, dtype)
        return cls(machine, dot, weights, np.zeros(channels, dtype), epilogue, Setting(0), dtype)


@dataclass(frozen=True)
class Needs:
    """What a kernel asks of its filters, and what it can do for them."""

    weights: int = 1  # the factor by which it may enlarge a weight, as Winograd's transform does
    sums: int = 1  # likewise for a sum
    compact: bool = False  # keep the weights in 8 bits, and widen them as they are loaded
    takes_words: bool = False  # whether it enlarges the data past 8 bits
    pairs_pixels: bool = False  # whether it can multiply two pixels by the same weights at once
    sums_windows: bool = False  # whether it can make up for a `weight_offset`
    split_taps: int = 0  # at how many positions of a filter it can multiply by 9 bits as by a sum of bytes


def prepare_filters(
    machine: Machine, layer: Linear, data_dtype: str, bias: Array, weights: Array, needs: Needs
) -> Filters | None:
    """`weights` is OHWI. None if they exceed int16, or if the kernel's 32-bit sums might not be exact."""
    instructions = machine.instructions
    weights = centred(weights, layer.kernel, "int64")
    rows, channels = weights.reshape(len(weights), -1), len(weights)
    low, high = (limit - layer.input.zero_point for limit in limits(data_dtype))
    positive, negative = np.maximum(rows, 0).sum(1), np.minimum(rows, 0).sum(1)
    # The least and the greatest sum of products that any data can give, for each channel.
    reach = positive * low + negative * high, positive * high + negative * low
    if not _fits(rows, "int16") or (layer.accumulator_for(data_dtype) == "int64" and not _fits(reach, "int32")):
        return None
    is_split = np.abs(rows).max() < 256 and ((rows < -128) | (rows > 127)).any(0).sum() <= needs.split_taps
    offset = (
        _weight_offset(instructions, rows) if needs.sums_windows and data_dtype in EIGHT_BIT and not is_split else 0
    )
    fits_bytes = _fits(rows - offset, "int8")
    byte_dot = (instructions.matrix_dot if needs.pairs_pixels else None) or instructions.byte_dot
    takes_bytes = data_dtype in EIGHT_BIT and not needs.takes_words
    dot = byte_dot if byte_dot and takes_bytes and (fits_bytes or is_split) else instructions.word_dot
    weight_dtype = "int8" if needs.compact and fits_bytes else dot.weight_dtype
    # The epilogue may scale a channel's weights by a gain, as long as the weights and the sums still fit their types.
    most_gains = np.maximum(limits(weight_dtype)[1] // (needs.weights * np.abs(rows).max(1, initial=1)), 1)
    if offset:
        most_gains = np.ones_like(most_gains)
    elif needs.sums > 1:
        largest_sums = 256 * (np.maximum(positive, -negative) + 1)  # over bytes of either type, as they are stored
        most_gains = np.minimum(most_gains, 2**31 // (needs.sums * largest_sums))
        if most_gains.min() < 1:
            return None
    epilogue = None
    if layer.output is not None:
        slopes, biases = (np.broadcast_to(values, channels) for values in (layer.multipliers(), bias.astype(np.int64)))
        rounding, stage = layer.rounding_for(data_dtype), layer.stage_for(data_dtype)
        epilogue = requantizing_epilogue(instructions, slopes, rounding, stage, biases, reach, most_gains)

    def finish(sums: Array) -> Array:
        return layer.finish(sums.astype(layer.accumulator_for(data_dtype)), bias, data_dtype)

    epilogue = epilogue or Definition.of(instructions, finish, channels)
    scaled = ((weights - offset) * epilogue.gains[:, None, None, None]).astype(weight_dtype if fits_bytes else "int16")
    corrections = -(layer.input.zero_point + conversion_offset(data_dtype, dot.data_dtype)) * rows.sum(1)
    out_dtype = finish(np.zeros(channels, np.int32)).dtype.name
    return Filters(machine, dot, scaled, corrections, epilogue, Setting(layer.input.zero_point), out_dtype, offset)


def byte_parts(weights: NDArray[Any]) -> list[NDArray[np.int8]]:
    """As few int8 arrays as add up to the weights. All but the first are mostly zeros."""
    part = weights.clip(*limits("int8")).astype(np.int8)
    return [part, *byte_parts(weights - part)] if (weights != part).any() else [part]


def _weight_offset(instructions: InstructionSet, rows: NDArray[Any]) -> int:
    """What would bring weights of 9 bits within int8, or 0 where that cannot be done or does not pay."""
    saved_dots = rows.size // (4 * instructions.lanes)  # a byte dot takes four weights in a lane, a word dot two
    if instructions.byte_dot is None or _fits(rows, "int8") or np.ptp(rows) > 255 or saved_dots < _WINDOW_SUM_COST:
        return 0
    return int(rows.min()) + 128


def _fits(values: Any, dtype: str) -> bool:
    return bool(limits(dtype)[0] <= np.min(values) and np.max(values) <= limits(dtype)[1])
