"""The operators that call subgraphs, taken one call at a time, so that the layers inside can be seen."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from relay_qext.frontend.reader.records import OperatorRecord

__all__ = ["STEPPED", "Arrays", "step_through"]

Arrays: TypeAlias = Sequence[NDArray[Any]]
_Call: TypeAlias = Callable[[int, Arrays], Arrays]  # from a subgraph's index and arguments to its outputs

STEPPED = ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "WHILE")


def step_through(operator: OperatorRecord, operands: Arrays, call: _Call, most_rounds: int) -> Arrays | None:
    """The operator's results, or None if it is a loop that has not ended after `most_rounds`."""
    options = operator.options
    if operator.builtin == "IF":
        return call(options["then_subgraph_index" if operands[0].item() else "else_subgraph_index"], operands[1:])
    if operator.builtin == "STABLEHLO_CASE":
        branches, index = options["branch_subgraph_indices"], operands[0].item()
        return call(branches[index if 0 <= index < len(branches) else -1], operands[1:])
    if operator.builtin == "STABLEHLO_COMPOSITE":
        return call(options["decomposition_subgraph_index"], operands)
    for _ in range(most_rounds):
        if not call(options["cond_subgraph_index"], operands)[0].item():
            return operands
        operands = call(options["body_subgraph_index"], operands)
    return None
