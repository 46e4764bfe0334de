"""An operator's own rule as an epilogue: any rounding and any output type, at the rule's full cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_qext.codegen import SCALAR_FUNCTIONS, Builder, Value, join, unfused
from relay_qext.graph import Array, Cast, Elementwise, Graph, TensorType, is_constant
from relay_qext.kernel.epilogue.base import Cell, Epilogue
from relay_qext.kernel.isa import InstructionSet


@dataclass(frozen=True, eq=False)
class Definition(Epilogue):
    rule: Graph
    row_numbers: dict[int, int]  # the position in `rows` of each constant that differs between channels, by its `id`

    @classmethod
    def of(
        cls, instructions: InstructionSet, rule: Callable[[Array], Array], channels: int, dtype: str = "int32"
    ) -> "Definition":
        """`rule` maps a vector of sums, one for each channel, to the outputs, element by element."""
        traced = Graph.trace(rule, TensorType((channels,), dtype))
        constants = [operand for node in traced.nodes() for operand in node.operands if is_constant(operand)]
        varying = {id(value): value for value in constants if (value != value.flat[0]).any()}
        numbers = {key: number for number, key in enumerate(varying)}
        ones, zeros = np.ones(channels, np.int64), np.zeros(channels, dtype)
        return cls(instructions, ones, zeros, tuple(varying.values()), traced, numbers)

    def code_state(self) -> dict[str, Any]:
        """The rows come before the rule, so that they count there by their types too. A single channel has none."""
        return self._state_without_table()

    @property
    def narrows(self) -> bool:
        return bool(self.rule.outputs[0].dtype.itemsize == 1)

    def results(self, builder: Builder, cells: Sequence[Cell]) -> Value:
        return join([self._apply(builder, cell) for cell in cells])

    def _apply(self, builder: Builder, cell: Cell) -> Value:
        values = {id(self.rule.inputs[0]): builder.bind(cell.sums)}

        def value_of(operand: Array) -> Value:
            if id(operand) in self.row_numbers:
                return self.parameter(builder, cell.table, self.row_numbers[id(operand)])
            if is_constant(operand):
                return Value.constant(operand.flat[0], operand.dtype.name, cell.sums.lanes)
            return values[id(operand)]

        for node in self.rule.nodes():
            operands, operation = [value_of(operand) for operand in node.operands], node.operation
            if isinstance(operation, Cast):
                result = operands[0].astype(operation.dtype)
            else:
                assert isinstance(operation, Elementwise)
                result = SCALAR_FUNCTIONS[operation.function](*unfused(operation, node.operands, operands))
            values[id(node.results[0])] = result if result.dtype == "bool" else builder.bind(result)
        return values[id(self.rule.outputs[0])]
