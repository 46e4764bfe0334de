"""The two commonest layout rules, as base classes, and the pieces from which other operators write theirs.

An operator with neither base, and no `follow` of its own, keeps its original layouts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

from relay_qext.errors import OperatorError
from relay_qext.graph import TensorType, normalize_axis
from relay_qext.graph.layouts import Order, Relayout, permutation, permuted, unmoved
from relay_qext.op.operator import Operator
from relay_qext.quant.parameters import Quantization

__all__ = ["Order", "Pointwise", "Relayout", "Spatial", "moved_axis", "moved_quantization", "requested_order"]


def moved_axis(axis: int, order: Order, rank: int | None = None) -> int:
    """The position of an axis after the transpose. Give the tensor's `rank` if broadcasting adds axes before it."""
    rank = len(order) if rank is None else rank
    return order.index(normalize_axis(axis, rank) + len(order) - rank)


def moved_quantization(quantization: Quantization, order: Order, rank: int | None = None) -> Quantization:
    return quantization.along(moved_axis(quantization.axis, order, rank)) if quantization.per_channel else quantization


def requested_order(name: str, current: str, requested: str) -> Order:
    """The transpose from an operand's layout to the one that ConvertLayout asks for. "default" asks for no change."""
    if requested != "default" and sorted(requested) != sorted(current):
        raise OperatorError(f"{name}: the desired layout must be a permutation of {current}, got {requested!r}")
    return permutation(current, current if requested == "default" else requested)


@dataclass(frozen=True)
class Pointwise(Operator):
    """Works in any order of axes: its operands broadcast against each other, and the result has their rank."""

    def follow(self, order: Order, *operands: TensorType) -> Relayout:
        def order_of(operand: TensorType) -> Order:
            broadcasts_in_any_order = operand.size == 1 and operand.rank < len(order)
            return unmoved(operand.rank) if broadcasts_in_any_order else order

        return Relayout(self.transposed(order, *operands), tuple(map(order_of, operands)), (order,))

    def transposed(self, order: Order, *operands: Any) -> Self:
        """This operator for transposed operands: the axis of each per-channel quantization is moved.

        Override it if another field names an axis, or if an operand of lower rank is quantized per channel.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {
            key: moved_quantization(value, order) for key, value in values.items() if isinstance(value, Quantization)
        }
        return replace(self, **moved)


@dataclass(frozen=True)
class Spatial(Operator):
    """A field names the layout of the first operand and of the result. The other operands stay as they are."""

    layout_field: ClassVar[str] = "layout"

    def axis_names(self) -> str:
        return str(getattr(self, self.layout_field))

    def follow(self, order: Order, data: TensorType, *others: TensorType) -> Relayout:
        change: dict[str, Any] = {self.layout_field: permuted(self.axis_names(), order)}
        return Relayout(replace(self, **change), (order, *(unmoved(other.rank) for other in others)), (order,))

    def convert(self, layouts: Sequence[str], *operands: TensorType) -> Relayout:
        if any(layout != "default" for layout in layouts[1:]):
            raise OperatorError(f'{self.name}: all layouts but the first must be "default", got {list(layouts)}')
        return self.follow(requested_order(self.name, self.axis_names(), layouts[0]), *operands)
