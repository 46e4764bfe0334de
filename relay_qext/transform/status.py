"""Gathers a model's checks into one status tensor, so that failing is plain dataflow on every target.

    status = code if status == 0 and the check fails else status

A run goes on after a failure, with its indices clamped. But every loop ends, and the state keeps its old value.
A loop also counts its work, and ends with the status `UNFINISHED` once that passes a limit which the caller may change
while the model runs. That is how Ctrl-C ends it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relay_qext.codegen import Builder, Kernel, Pointer
from relay_qext.graph import Array, Branch, Control, Graph, Node, Tensor, TensorType, While, branch, while_loop
from relay_qext.op.check import Check, holds_throughout
from relay_qext.op.update import update_if, updates_behind
from relay_qext.runtime.manifest import FIRST_FAILURE, UNFINISHED
from relay_qext.transform.interface import Interface, describe

_LEAST_WORK = 16  # of one round


def with_status(graph: Graph, interruptible: bool) -> Graph:
    """The graph without checks. If it can fail, it gains a status output; if its loops can be ended, a limit input."""
    has_limit = interruptible and _holds(graph, While)
    if not has_limit and not _holds(graph, Check):
        return graph
    interface = Interface.of(graph)
    limits = [Tensor(TensorType((), "int32"), name="qext_work_limit")] if has_limit else []
    run = _Run(np.zeros((), np.int32), np.zeros((), np.int64), limits[0] if limits else None, {})
    results = run.through(graph, graph.inputs)
    inputs, old_states = graph.inputs[: len(interface.inputs)], graph.inputs[len(interface.inputs) :]
    outputs, new_states = results[: len(interface.outputs)], results[len(interface.outputs) :]
    interface = replace(
        interface,
        inputs=(*interface.inputs, *(describe(limit.name, limit) for limit in limits)),
        outputs=(*interface.outputs, describe("status", run.status)),
        failures=tuple(run.codes),
        has_work_limit=has_limit,
    )
    attributes = graph.attributes | interface.as_attributes()
    checked = Graph((*inputs, *limits, *old_states), (*outputs, run.status, *new_states), attributes)
    return _keeping_state_on_failure(checked, len(old_states)) if old_states else checked


def _keeping_state_on_failure(graph: Graph, count: int) -> Graph:
    """For a graph that returns a status and then `count` new states.

    Choosing between a new state and the old one copies all of it. So where the new one is the old one with parts
    replaced, and the status is known before that, the choice is between the new parts and the old ones.
    """
    old_states, status = graph.inputs[-count:], graph.outputs[-count - 1]
    before_status = set(Graph(graph.inputs, (status,)).nodes())
    guarded: set[Node] = set()
    is_kept = []
    for old, new in zip(old_states, graph.outputs[-count:], strict=True):
        source, updates = updates_behind(new)
        is_kept.append(source is old and before_status.isdisjoint(updates))
        guarded.update(updates if is_kept[-1] else ())

    def guard(node: Node, operands: list[Array]) -> Array:
        if node in before_status:
            return node.results
        return update_if(status == 0, node, operands) if node in guarded else None

    results = graph.apply(graph.inputs, guard)
    choices = zip(results[-count:], old_states, is_kept, strict=True)
    states = [new if kept else np.where(status == 0, new, old) for new, old, kept in choices]
    return Graph(graph.inputs, (*results[:-count], *states), graph.attributes)


@dataclass
class _Run:
    """What is known of a run at one point of the graph."""

    status: Array
    work: Array  # roughly, how many elements its loops have read so far
    limit: Tensor | None
    codes: dict[str, int]  # by message; all points share it

    def through(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        """Replay a graph from this point, and move the point to its end."""
        checking = sorted((node for node in graph.nodes() if _check_orders(node)), key=_check_orders)
        first = [node.results[0] for node in checking]  # a graph's nodes are visited in the order of its outputs
        return Graph(graph.inputs, (*first, *graph.outputs)).apply(inputs, self._step)[len(first) :]

    def _step(self, node: Node, operands: list[Array]) -> Array:
        operation = node.operation
        if isinstance(operation, Check):
            code = self.codes.setdefault(operation.message, FIRST_FAILURE + len(self.codes))
            self._fail_unless(holds_throughout(operands[1]), code)
            return operands[0]
        if isinstance(operation, While):
            return self._loop(operation, operands)
        if isinstance(operation, Branch) and any(_holds(graph, Check, While) for graph in operation.graphs):
            return self._branch(operation, operands)
        return None

    def _fail_unless(self, holds: Array, code: int) -> None:
        self.status = np.where(holds | (self.status != 0), self.status, np.int32(code))

    def _branch(self, control: Branch, operands: list[Array]) -> list[Array]:
        def side(graph: Graph) -> list[Array]:
            run = replace(self)
            return [*run.through(graph, operands[1:]), run.status, run.work]

        if_true, if_false = control.graphs
        names = control.names[0], control.names[1]
        *results, self.status, self.work = branch(operands[0], lambda: side(if_true), lambda: side(if_false), names)
        return results

    def _loop(self, control: While, operands: list[Array]) -> list[Array]:
        """A condition gives only a bool. So if it fails, the loop ends, and it is computed again for its status."""
        condition, body = control.graphs
        initial, fixed = operands[: len(body.outputs)], operands[len(body.outputs) :]

        def goes_on(status: Array, work: Array, *carried: Array) -> Array:
            run = replace(self, status=status, work=work)
            (holds,) = run.through(condition, [*carried, *fixed])
            return holds & (run.status == 0)

        def next_round(status: Array, work: Array, *carried: Array) -> list[Array]:
            run = replace(self, status=status, work=work)
            results = run.through(body, [*carried, *fixed])
            if self.limit is not None:
                run.work = run.work + _LEAST_WORK + _work_of(condition) + _work_of(body)
                run._fail_unless(_WithinLimit()(run.work, self.limit), UNFINISHED)
            return [run.status, run.work, *results]

        names = control.names[0], control.names[1]
        self.status, self.work, *final = while_loop(goes_on, next_round, [self.status, self.work, *initial], names)
        if _holds(condition, Check, While):
            self.through(condition, [*final, *fixed])
        return final


class _WithinLimit(Kernel):
    """Whether the work is within the limit, which is read anew each time. A limit of 0 is none."""

    name = "within limit"

    def infer(self, work: TensorType, limit: TensorType) -> TensorType:
        return TensorType((), "bool")

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        work, limit = operands[0].load(), operands[1].load_volatile()
        results[0].store(limit.equals(0) | (work <= limit.astype("int64")))


def _holds(graph: Graph, *kinds: type) -> bool:
    """Whether an operation of one of these kinds occurs in the graph, at any depth."""
    return any(
        isinstance(node.operation, kinds)
        or (isinstance(node.operation, Control) and any(_holds(inner, *kinds) for inner in node.operation.graphs))
        for node in graph.nodes()
    )


def _check_orders(node: Node) -> list[int]:
    """The `order` of each check that the node is, or holds."""
    if isinstance(node.operation, Control):
        return [order for graph in node.operation.graphs for inner in graph.nodes() for order in _check_orders(inner)]
    return [node.operation.order] if isinstance(node.operation, Check) else []


def _work_of(graph: Graph) -> int:
    return sum(operand.size for node in graph.nodes() for operand in node.operands)
