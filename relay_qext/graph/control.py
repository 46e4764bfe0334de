"""Loops and branches, as operations that hold graphs. Every tensor keeps its shape from one round to the next."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from relay_qext.errors import OperatorError, UnsupportedError
from relay_qext.graph.core import Array, Graph, Operation, Tensor, TensorType, as_tuple, is_constant

Function = Callable[..., Array]

_is_enclosed: ContextVar[bool] = ContextVar("enclosed", default=False)


@dataclass(frozen=True, eq=False)
class Control(Operation):
    """Each graph's inputs end with the tensors that it uses from outside, which are the node's last operands."""

    graphs: tuple[Graph, ...]
    names: tuple[str, ...]  # of the graphs, for the functions that they may become


@dataclass(frozen=True, eq=False)
class Scan(Control):
    """Runs its graph on the carried values and one slice of each sequence, giving new carried values and slices."""

    carried: int
    sequences: int
    length: int

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        slices = self.graphs[0].outputs[self.carried :]
        return *operands[: self.carried], *(TensorType((self.length, *x.shape), x.dtype.name) for x in slices)

    def evaluate(self, *operands: Array) -> Array:
        carried, rest, rounds = operands[: self.carried], operands[self.carried :], []
        for step in range(self.length):
            slices = [np.asarray(sequence[step]) for sequence in rest[: self.sequences]]
            results = self.graphs[0].apply([*carried, *slices, *rest[self.sequences :]])
            carried = tuple(results[: self.carried])
            rounds.append(results[self.carried :])
        return (*carried, *map(np.stack, zip(*rounds, strict=True))) if rounds else NotImplemented


@dataclass(frozen=True, eq=False)
class While(Control):
    """While the first graph gives true for the carried values, replaces them by what the second gives."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return operands[: len(self.graphs[1].outputs)]


@dataclass(frozen=True, eq=False)
class Branch(Control):
    """Runs the first graph if the first operand is true, and otherwise the second."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return _types(self.graphs[0].outputs)


def scan(
    step: Function, carried: Sequence[Array], sequences: Sequence[Array] = (), length: int | None = None
) -> tuple[Array, ...]:
    """A loop whose code does not grow with its length.

    `step(*carried, *slices)` gets one slice along the first axis of each sequence. It returns the new carried values
    and then any further tensors. The result is the last carried values, and then those further tensors, stacked.
    """
    carried, sequences = as_tuple(carried), as_tuple(sequences)
    slices = [TensorType(sequence.shape[1:], sequence.dtype.name) for sequence in sequences]
    (body,), outer = _enclose([step], [*_types(carried), *slices])
    _check_same_types(carried, body.outputs[: len(carried)], "from one step to the next")
    loop = Scan((body,), ("step",), len(carried), len(sequences), sequences[0].shape[0] if length is None else length)
    return as_tuple(loop(*carried, *sequences, *outer))


def while_loop(
    condition: Function, body: Function, carried: Sequence[Array], names: tuple[str, str] = ("condition", "body")
) -> tuple[Array, ...]:
    carried = as_tuple(carried)
    graphs, outer = _enclose([lambda *values: _truth(condition(*values)), body], _types(carried))
    _check_same_types(carried, graphs[1].outputs, "from one round of a loop to the next")
    return as_tuple(While(graphs, names)(*carried, *outer))


def branch(
    condition: Array, if_true: Function, if_false: Function, names: tuple[str, str] = ("then", "else")
) -> tuple[Array, ...]:
    """The results of one of two functions without parameters."""
    if is_constant(condition := _truth(condition)):
        return as_tuple(if_true() if condition else if_false())
    graphs, outer = _enclose([if_true, if_false], [])
    _check_same_types(graphs[0].outputs, graphs[1].outputs, "between two branches")
    return as_tuple(Branch(graphs, names)(condition, *outer))


def is_conditional() -> bool:
    """Whether the nodes now being made lie in a loop or a branch, so that a run may never reach them."""
    return _is_enclosed.get()


def _enclose(functions: Sequence[Function], types: Sequence[TensorType]) -> tuple[tuple[Graph, ...], list[Tensor]]:
    """Trace functions into closed graphs: a tensor that one captures from outside becomes a further input of them all.

    Also returns those captured tensors, which are told from the inner ones by their earlier serial numbers.
    """
    boundary = Tensor(TensorType((), "bool")).serial
    token = _is_enclosed.set(True)
    try:
        traced = [Graph.trace(function, *types) for function in functions]
    finally:
        _is_enclosed.reset(token)
    outer: dict[int, Tensor] = {}
    pending, seen = [output for graph in traced for output in graph.outputs], set()
    while pending:
        value = pending.pop()
        if is_constant(value) or id(value) in seen:
            continue
        seen.add(id(value))
        if value.serial < boundary:
            outer[id(value)] = value
        elif value.node:
            pending.extend(value.node.operands)
    opened = [Graph((*graph.inputs, *outer.values()), graph.outputs) for graph in traced]
    graphs = [Graph.trace(lambda *inputs, graph=graph: graph.apply(inputs), *_types(graph.inputs)) for graph in opened]
    return tuple(graphs), list(outer.values())


def _truth(value: Array) -> Array:
    values = as_tuple(value)
    if len(values) != 1 or values[0].size != 1 or values[0].dtype != bool:
        raise OperatorError(f"a condition must be one bool, got {', '.join(map(str, _types(values))) or 'nothing'}")
    return values[0].reshape(())


def _types(values: Sequence[Array]) -> tuple[TensorType, ...]:
    return tuple(map(TensorType.of, values))


def _check_same_types(before: Sequence[Array], after: Sequence[Array], where: str) -> None:
    if len(before) != len(after):
        raise OperatorError(f"{len(before)} values become {len(after)} {where}")
    for old, new in zip(_types(before), _types(after), strict=True):
        if old != new:
            raise UnsupportedError(f"a tensor changes from {old} to {new} {where}")
