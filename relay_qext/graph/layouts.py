"""What a layout rule says, in terms that both hosts' ConvertLayout can be told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from relay_qext.errors import OperatorError
from relay_qext.graph import ResultType, TensorType

# A tensor "in an order" is held as `original.transpose(order)`.
Order: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Relayout:
    """A replacement `operation`, with the order in which it takes each operand and gives each original result.

    An order longer than its operand's rank first puts axes of size 1 in front, as broadcasting does.
    """

    operation: Any
    operands: tuple[Order, ...]
    results: tuple[Order, ...]


class LayoutRules:
    """An operation that overrides none of these gets its operands back in their original layouts."""

    def follow(self, order: Order, *operands: Any, **_: Any) -> Relayout | None:
        """Adapt to an operand of the highest rank that arrives in `order`. `operands` are the original types."""
        return None

    def convert(self, layouts: Sequence[str], *operands: Any, **_: Any) -> Relayout | None:
        """Adopt the layouts that ConvertLayout was given for this operator. None leaves it to `follow`."""
        return None

    def axis_names(self) -> str | None:
        """The layout of the first operand and of the result, such as NCHW, if the operation knows it."""
        return None


def unmoved(rank: int) -> Order:
    return tuple(range(rank))


def permutation(source: str, destination: str) -> Order:
    """The transpose that takes one layout to another."""
    return tuple(source.index(axis) for axis in destination)


def permuted(layout: str, order: Order) -> str:
    return "".join(layout[axis] for axis in order)


def order_between(source: str, destination: str, rank: int) -> Order | None:
    """None unless both layouts name the same `rank` axes. A blocked layout, such as NCHW4c, has no order."""
    plain = len(source) == rank and source.isalpha() and source.isupper()
    return permutation(source, destination) if plain and sorted(source) == sorted(destination) else None


def result_types(type: ResultType) -> tuple[TensorType, ...]:
    return type if isinstance(type, tuple) else (type,)


def choose(
    operation: LayoutRules, types: Sequence[TensorType], arriving: Sequence[Order | None], desired: Sequence[str]
) -> Relayout | None:
    """The layouts that were asked for. Without a request, follow the first full-rank operand that is transposed."""
    if desired and (asked := operation.convert(desired, *types)):
        return asked
    rank = max(type.rank for type in types)
    moved = [order for order in arriving if order and len(order) == rank and order != unmoved(rank)]
    return operation.follow(moved[0], *types) if moved else None


def roi_align_layout(name: str, desired: Sequence[str]) -> str:
    """The data layout that a request names for the stock roi_align."""
    if list(desired[1:]) not in ([], ["default"]) or not desired or desired[0] not in ("NCHW", "NHWC"):
        raise OperatorError(f'{name}: the layouts must be NCHW or NHWC, then "default" for rois, got {list(desired)}')
    return desired[0]
