"""A float function of each output and of constants for its channel, applied before the output is stored.

That is the form of PRELU, LEAKY_RELU, HARD_SWISH, a swish and a batch normalization, and of any chain of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Packed, Pointer, Value, apply_function, join, unfused
from relay_qext.codegen.float_functions import falling_exp
from relay_qext.graph import Array, Elementwise, Graph, Node, is_constant
from relay_qext.kernel.epilogue import Cell

_OVERFLOWS_AT = 88.7  # `falling_exp` gives infinity here, and from 0.3 below on


@dataclass(frozen=True, eq=False)
class Activation:
    """A fused step. Its operand is `table`, which has a row for each constant that differs between channels."""

    rows: tuple[NDArray[Any], ...]
    function: Graph  # elementwise, of one tensor
    lanes: int
    pitch: int  # of the tensor that the kernel writes, so that an output's offset tells its channel
    rounds_products: bool  # or else they may be fused into the sums that read them
    repeats: int = 1  # of the channels, in each row of the table

    name = "activation"
    cells_together = 4  # each step waits for the one before, so a few vectors advance side by side

    @classmethod
    def of(cls, function: Graph, lanes: int, pitch: int, rounds_products: bool) -> "Activation":
        constants = (operand for node in function.nodes() for operand in node.operands if is_constant(operand))
        rows = {id(constant): constant for constant in constants if constant.size > 1}
        return cls(tuple(rows.values()), function, lanes, pitch, rounds_products)

    def code_state(self) -> dict[str, Any]:
        return vars(self) | {"rows": [*map(Packed, self.rows)]}

    @property
    def has_operand(self) -> bool:
        return bool(self.rows)

    def table(self) -> NDArray[np.float32]:
        """Each row repeats its channels, so that a whole vector can be read from any channel on."""
        return np.stack([np.resize(row, self._row_length) for row in self.rows])

    def finish(self, builder: Builder, outputs: Value, cells: Sequence[Cell], extra: Pointer) -> Value:
        values = {id(self.function.inputs[0]): outputs}
        for number, row in enumerate(self.rows):
            starts = [extra + number * self._row_length + cell.offset % self.pitch for cell in cells]
            values[id(row)] = builder.bind(join([start.load(self.lanes) for start in starts]))

        def read(operation: Elementwise, operands: Sequence[Array]) -> list[Value]:
            vectors = [values.get(id(operand)) or outputs.like(operand.item()) for operand in operands]
            return unfused(operation, operands, vectors) if self.rounds_products else vectors

        for node in self.function.nodes():
            assert isinstance(node.operation, Elementwise)
            operands = read(node.operation, node.operands)
            if not self.rounds_products and self._is_in_logistic(node):
                result = falling_exp(builder, outputs.like(_OVERFLOWS_AT).minimum(operands[0]), 1)
            else:
                result = apply_function(builder, node.operation, operands)
            values[id(node.results[0])] = result if result.dtype == "bool" else builder.bind(result)
        return read(Elementwise("add"), self.function.outputs)[0]  # the next step may be a sum

    def _is_in_logistic(self, node: Node) -> bool:
        """Whether it is the exponential in y / (1 + exp(x)), where an early infinity only turns 1e-38 y into 0."""
        if node.operation != Elementwise("exp"):
            return False
        readers = self.function.consumers()
        total, *others = readers[id(node.results[0])]
        if others or not total or total.operation != Elementwise("add") or not any(map(is_constant, total.operands)):
            return False
        return all(
            reader and reader.operation == Elementwise("divide") and reader.operands[0] is not total.results[0]
            for reader in readers[id(total.results[0])]
        )

    @property
    def _row_length(self) -> int:
        return (self.rows[0].size * self.repeats // self.lanes + 2) * self.lanes
