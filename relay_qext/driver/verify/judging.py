"""Running the builds, and finding the first tensor that differs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from numpy.typing import NDArray

from relay_qext.driver.verify.calls import Arrays, step_through
from relay_qext.driver.verify.mismatch import Mismatch, find_mismatch
from relay_qext.driver.verify.oracle import Tensors
from relay_qext.driver.verify.report import Difference
from relay_qext.driver.verify.scope import Answer, Scope, Subject, find_writers, fits, fused_scope
from relay_qext.driver.verify.state import find_state_tensors
from relay_qext.driver.verify.tolerance import EXACT, FLOAT, SUMS, summation_noise
from relay_qext.errors import RunError
from relay_qext.frontend.reader.records import OperatorRecord, TensorRecord
from relay_qext.frontend.subgraph import first_tensor_name
from relay_qext.runtime import Model
from relay_qext.runtime.remote import RemoteModel

__all__ = ["Judge", "Place"]

Place: TypeAlias = Callable[[Model], Model | RemoteModel]  # what runs in a build's stead, in its initial state

_MOST_REPLAYED_ROUNDS = 100_000


@dataclass(frozen=True)
class Judge:
    subject: Subject
    place: Place

    def compared_tensors(self, scope: Scope) -> list[TensorRecord]:
        shown = set(self._records(scope, scope.build))
        return [tensor for answer in scope.answers[:1] for tensor in answer.tensors if tensor in shown]

    def judge_layers(self, scope: Scope) -> Difference | None:
        """The first layer that differs on the oracle's inputs to it. Layers inside a call come before its results."""
        own = self._first_difference(scope)
        for operator, callees in scope.callees.items():
            if own and own.operator_index is not None and own.operator_index < operator.index:
                break
            for index, callee in callees.items():
                if inner := self.judge_layers(callee):
                    caller = f"{first_tensor_name(operator)!r} ({operator.name}, operator {operator.index})"
                    return replace(inner, inside=(*inner.inside, f"subgraph {index}, called by {caller}"))
        return own

    def judge_ordinary(self, scope: Scope, ordinary: Model, answers: list[Answer]) -> Difference | None:
        """The first result of the ordinary build that differs, given that every layer is right by itself.

        After float arithmetic, right layers can drift any distance from the oracle. There the build may instead agree
        with those same layers, run in a chain without fusion or reuse of memory. A fused kernel may add in another
        order than they do, so last it may agree with a chain of the fused parts, if those are right by themselves too.
        """
        if ordinary is scope.build:  # it is judged already, but for the runs that stop
            answers = [answer for answer in answers if answer.stop is not None or ordinary.manifest.states]
            if all(answer.stop is None for answer in answers):
                return None

        @cache
        def chain_of_layers() -> list[Tensors]:
            return list(self._chain(scope))

        @cache
        def chain_of_fused_parts() -> list[Tensors]:
            fused = fused_scope(self.subject, scope)
            return list(self._chain(fused)) if fused and self._first_difference(fused) is None else []

        def agrees_with_chain(position: int, tensor: TensorRecord, actual: NDArray[Any]) -> bool:
            chains = (chain() for chain in (chain_of_layers, chain_of_fused_parts))
            return any(chain and _are_close(actual, chain[position][tensor]) for chain in chains)

        model = self.place(ordinary)
        position = 0  # among the runs that did not stop
        for answer in answers:
            try:
                results = self._run(scope, model, answer.inputs)
            except RunError as error:
                if answer.stop is None:
                    return _stop_of_ours(answer, error)
                continue
            if answer.stop is not None:
                return Difference.of_stop(answer.run, f"the interpreter stops, and the model does not: {answer.stop}")
            if ordinary is scope.build:  # this run only leads the state to the one that stops
                continue
            for tensor, actual in _comparable(scope, results, answer):
                may_drift = self.subject.chained_tolerances[tensor] > EXACT
                tolerance = _last_bits(actual) if may_drift else EXACT
                mismatch = find_mismatch(actual, answer.tensors[tensor], tolerance, tensor.quantization)
                if mismatch and not (may_drift and agrees_with_chain(position, tensor, actual)):
                    cause = "every layer agrees when built apart, so the cause is fusion or reuse of memory"
                    return _difference(scope, tensor, answer, mismatch._replace(detail=f"{mismatch.detail}; {cause}"))
            position += 1
        return None

    def _first_difference(self, scope: Scope) -> Difference | None:
        model, writers = self.place(scope.build), find_writers(scope.subgraph)
        for answer in scope.answers:
            try:
                results = self._run(scope, model, scope.inputs_of_build(answer.inputs, answer.tensors))
            except RunError as error:
                return _stop_of_ours(answer, error)
            for tensor, actual in _comparable(scope, results, answer):
                mismatch = find_mismatch(actual, answer.tensors[tensor], scope.tolerances[tensor], tensor.quantization)
                writer = writers[tensor]
                if mismatch is None or (writer and _is_summation_noise(scope, writer, answer, mismatch)):
                    continue
                if writer and self._is_drift_in_call(scope, writer, answer, tensor, actual):
                    continue
                fault = self.subject.conversion.runtime_faults.get(writer) if writer else None
                return replace(_difference(scope, tensor, answer, mismatch), interpreter_fault=fault)
        return None

    def _is_drift_in_call(
        self, scope: Scope, operator: OperatorRecord, answer: Answer, tensor: TensorRecord, actual: NDArray[Any]
    ) -> bool:
        """Whether a call's inexact result is what the layers inside give in a chain. Those are judged by themselves."""
        callees = scope.callees.get(operator)
        if not callees or scope.tolerances[tensor] == EXACT or tensor not in operator.outputs:
            return False
        models = {index: self.place(callee.build) for index, callee in callees.items()}

        def call(index: int, inputs: Arrays) -> Arrays:
            callee = callees[index]
            if not fits(inputs, callee.arguments or ()):
                raise KeyError(index)
            return models[index].run(*callee.inputs_of_build(inputs, None))[: len(callee.subgraph.outputs)]

        try:
            results = step_through(operator, scope.operands(operator, answer), call, _MOST_REPLAYED_ROUNDS)
        except (KeyError, RunError):  # no build takes one of the calls, or one stops
            return False
        return results is not None and _are_close(actual, results[operator.outputs.index(tensor)])

    def _chain(self, scope: Scope) -> Iterator[Tensors]:
        """The outputs and state after each run, when each layer reads what the ones before it computed."""
        model = self.place(scope.build)
        kept = {*scope.subgraph.outputs, *find_state_tensors(self.subject.file, scope.subgraph).values()}
        for answer in scope.answers:
            results = self._run(scope, model, scope.inputs_of_build(answer.inputs, None))
            yield {tensor: value for tensor, value in results if tensor in kept}

    def _run(self, scope: Scope, model: Model | RemoteModel, inputs: Arrays) -> list[tuple[TensorRecord, NDArray[Any]]]:
        results = zip(self._records(scope, model), [*model.run(*inputs), *model.read_state().values()], strict=True)
        return [(tensor, value) for tensor, value in results if tensor is not None]

    def _records(self, scope: Scope, model: Model | RemoteModel) -> list[TensorRecord | None]:
        """The file's tensor, if any, that each of a build's outputs and then each of its states is compared with."""
        by_name = {tensor.name: tensor for tensor in scope.subgraph.tensors}
        inner = [by_name[tensor.name] for tensor in model.outputs[len(scope.subgraph.outputs) :]]
        state_tensors = find_state_tensors(self.subject.file, scope.subgraph)
        states = dict.fromkeys(slot.tensor.name for slot in model.manifest.states)
        return [*scope.subgraph.outputs, *inner, *map(state_tensors.get, states)]


def _comparable(
    scope: Scope, results: list[tuple[TensorRecord, NDArray[Any]]], answer: Answer
) -> list[tuple[TensorRecord, NDArray[Any]]]:
    """The results that the oracle has too, in the order in which they are written."""
    order = {tensor: position for position, tensor in enumerate(find_writers(scope.subgraph))}
    return sorted((result for result in results if result[0] in answer.tensors), key=lambda result: order[result[0]])


def _is_summation_noise(scope: Scope, operator: OperatorRecord, answer: Answer, mismatch: Mismatch) -> bool:
    if operator.builtin not in SUMS or operator.inputs[0] not in (*answer.tensors, *scope.subgraph.inputs):
        return False
    terms, result = scope.operands(operator, answer)[0], answer.tensors[operator.outputs[0]]
    return mismatch.largest <= summation_noise(operator, terms, result)


def _last_bits(array: NDArray[Any]) -> float:
    return FLOAT if array.dtype.kind == "f" else EXACT


def _are_close(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    return find_mismatch(actual, expected, _last_bits(actual), None) is None


def _stop_of_ours(answer: Answer, error: RunError) -> Difference:
    return Difference.of_stop(answer.run, f"the model stops, and the interpreter does not: {error}")


def _difference(scope: Scope, tensor: TensorRecord, answer: Answer, mismatch: Mismatch) -> Difference:
    writer = find_writers(scope.subgraph)[tensor]
    return Difference(
        layer=tensor.name,
        operator=writer.name if writer else None,
        operator_index=writer.index if writer else None,
        run=answer.run,
        count=mismatch.values,
        size=answer.tensors[tensor].size,
        largest=mismatch.largest,
        detail=mismatch.detail,
    )
