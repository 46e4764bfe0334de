"""A subgraph with all that is needed to judge its layers: the oracle's answers, and a build that shows each layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.verify.calls import STEPPED, Arrays, step_through
from relay_qext.driver.verify.oracle import NoReferenceError, Oracle, Runner, Tensors
from relay_qext.driver.verify.tolerance import FLOAT, find_tolerances, rounds_floats
from relay_qext.errors import Error
from relay_qext.frontend.arithmetic import arithmetic_for
from relay_qext.frontend.converter import trace_conversion
from relay_qext.frontend.exposure import ExposingConversion, Exposure, feed_name
from relay_qext.frontend.reader.constants import as_real
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.graph import Array, is_constant
from relay_qext.runtime import Model

__all__ = ["Answer", "Scope", "Subject", "build_scope", "find_writers", "fits", "fused_scope"]

_ROUNDS_SEEN = 64  # of each loop in each run. Later rounds are judged by the loop's results


@dataclass(frozen=True)
class Answer:
    """One invocation of a subgraph, and what the oracle made of it."""

    run: int
    inputs: Arrays
    tensors: Tensors
    stop: str | None = None  # the oracle's error, if it stopped; there are no tensors then


@dataclass(frozen=True)
class Subject:
    """One signature of a file, and the means to compile and interpret it."""

    file: ModelFile
    options: CompileOptions
    oracle: Oracle
    build: Callable[[Exposure], Model]

    @cached_property
    def conversion(self) -> ExposingConversion:
        arithmetic = arithmetic_for(self.file, self.options.arithmetic)
        return trace_conversion(self.file, self.options.shape_dict, self.options.signature, arithmetic)

    @cached_property
    def chained_tolerances(self) -> dict[TensorRecord, float]:
        return find_tolerances(self.file)


@dataclass(frozen=True)
class Scope:
    subgraph: SubgraphRecord
    answers: list[Answer]
    build: Model
    arguments: tuple[Array, ...] | None  # that a called subgraph was built for; None for a signature
    fed: list[TensorRecord]  # those whose readers the build gives the oracle's values
    tolerances: dict[TensorRecord, float]
    callees: dict[OperatorRecord, dict[int, "Scope"]] = field(default_factory=dict)
    unseen: dict[OperatorRecord, str] = field(default_factory=dict)  # why it could not be looked into

    def walk(self) -> Iterator["Scope"]:
        yield self
        for scopes in self.callees.values():
            for scope in scopes.values():
                yield from scope.walk()

    def inputs_of_build(self, inputs: Arrays, feeds: Tensors | None) -> Arrays:
        """Without `feeds`, the layers run in a chain."""
        if self.arguments is not None:
            inputs = [array for array, built in zip(inputs, self.arguments, strict=True) if not is_constant(built)]
        if not self.fed:
            return inputs
        added = [np.zeros(info.shape, info.dtype) for info in self.build.inputs[len(inputs) : -1]]
        if feeds is not None:
            # A value of another shape is reported at the layer that computes it, which comes before its readers.
            pairs = zip(self.fed, added, strict=True)
            added = [feeds[tensor] if feeds[tensor].shape == blank.shape else blank for tensor, blank in pairs]
        return [*inputs, *added, np.array(feeds is not None)]

    def operands(self, operator: OperatorRecord, answer: Answer) -> Arrays:
        """The oracle's inputs to a layer."""
        known = dict(zip(self.subgraph.inputs, answer.inputs, strict=True)) | answer.tensors
        return [_value(tensor, known) for tensor in filter(None, operator.inputs)]


def build_scope(
    subject: Subject,
    subgraph: SubgraphRecord,
    answers: list[Answer],
    *,
    ordinary: Model | None = None,
    arguments: tuple[Array, ...] | None = None,
) -> Scope:
    """A signature comes with its `ordinary` build, and a called subgraph with its `arguments`."""
    computed = [tensor for operator in subgraph.operators for tensor in operator.outputs]
    read = {tensor for operator in subgraph.operators for tensor in operator.inputs}
    cut = [
        tensor
        for tensor in computed
        if subject.chained_tolerances[tensor] and tensor in read and not tensor.is_variable
        if all(tensor in answer.tensors for answer in answers)
    ]
    if ordinary and not (answers and (cut or set(computed) - set(subgraph.outputs))):
        build = ordinary
    else:
        indices = frozenset(tensor.index for tensor in cut)
        build = subject.build(Exposure(indices) if arguments is None else Exposure(indices, subgraph.index, arguments))
    names = {info.name for info in build.inputs}
    fed = [tensor for tensor in cut if feed_name(tensor) in names]
    tolerances = find_tolerances(subject.file, fed={*fed, *subgraph.inputs})
    scope = Scope(subgraph, answers, build, arguments, fed, tolerances)
    for operator in subgraph.operators:
        if operator.builtin in STEPPED:
            try:
                scope.callees[operator] = _look_inside(subject, scope, operator)
            except Error as reason:
                scope.unseen[operator] = str(reason)
    return scope


def fused_scope(subject: Subject, layers: Scope) -> Scope | None:
    """A signature that is cut only where floats are rounded, so that the layers in between are fused as usual.

    None if there is no such place, or if some tensor would then be held to a looser bound than a float's.
    """
    subgraph = layers.subgraph
    rounded = {tensor for operator in subgraph.operators if rounds_floats(operator) for tensor in operator.inputs}
    fed = [tensor for tensor in layers.fed if tensor in rounded]
    tolerances = find_tolerances(subject.file, fed={*fed, *subgraph.inputs})
    if not fed or any(tolerances[tensor] > max(FLOAT, layers.tolerances[tensor]) for tensor in subgraph.tensors):
        return None
    build = subject.build(Exposure(frozenset(tensor.index for tensor in fed), shows_only_cut=True))
    return Scope(subgraph, layers.answers, build, None, fed, tolerances)


def find_writers(subgraph: SubgraphRecord) -> dict[TensorRecord, OperatorRecord | None]:
    """Every tensor worth comparing, with the operator that writes it, in the order in which they are written."""
    writers: dict[TensorRecord, OperatorRecord | None] = {}
    read = {*subgraph.outputs, *(tensor for operator in subgraph.operators for tensor in operator.inputs)}
    for operator in subgraph.operators:
        # The interpreter never writes a result of WHILE that nothing reads, so its memory holds anything.
        results = [tensor for tensor in operator.outputs if operator.builtin != "WHILE" or tensor in read]
        states = [tensor for tensor in operator.inputs if tensor is not None and tensor.is_variable]
        assigned = filter(None, operator.inputs[1:2]) if operator.builtin == "ASSIGN_VARIABLE" else ()
        for tensor in (*states, *assigned, *results):
            writers.setdefault(tensor, operator)
    writers = {tensor: None for tensor in subgraph.outputs if tensor not in writers} | writers
    # Reading a handle as an array crashes the interpreter.
    return {tensor: writer for tensor, writer in writers.items() if tensor.dtype not in ("resource", "variant")}


def _look_inside(subject: Subject, caller: Scope, operator: OperatorRecord) -> dict[int, Scope]:
    """A scope for each subgraph that the operator calls on the oracle's inputs to it."""
    scopes = {}
    for index, answers in _answer_calls(subject, caller, operator).items():
        subgraph = subject.file.subgraphs[index]
        # An unrolled loop has other code for each round. The build is that of the last, and so are the calls that fit.
        arguments = subject.conversion.calls.get((operator, index))
        fitting = [answer for answer in answers if arguments is not None and fits(answer.inputs, arguments)]
        if fitting and subgraph.operators:
            if len(fitting) < len(answers):  # the calls that are left out may have changed the state
                with subject.oracle.start(subject.file, subgraph, find_writers(subgraph)) as runner:
                    fitting = [Answer(answer.run, answer.inputs, runner(answer.inputs)) for answer in fitting]
            scopes[index] = build_scope(subject, subgraph, fitting, arguments=arguments)
    return scopes


def fits(arrays: Arrays, arguments: Sequence[Array]) -> bool:
    """Whether code that was built for `arguments` can take `arrays`."""
    return all(
        np.array_equal(array, built, equal_nan=True) if is_constant(built) else array.shape == built.shape
        for array, built in zip(arrays, arguments, strict=True)
    )


def _answer_calls(subject: Subject, caller: Scope, operator: OperatorRecord) -> dict[int, list[Answer]]:
    """Take the oracle through the operator in each of the caller's invocations. The answers go by subgraph."""
    answers: dict[int, list[Answer]] = {}
    runners: dict[int, Runner] = {}
    with ExitStack() as stack:

        def call(index: int, inputs: Arrays) -> Arrays:
            subgraph = subject.file.subgraphs[index]
            if index not in runners:
                runners[index] = stack.enter_context(
                    subject.oracle.start(subject.file, subgraph, find_writers(subgraph))
                )
            tensors = runners[index](inputs)
            answers.setdefault(index, []).append(Answer(outer.run, inputs, tensors))
            known = dict(zip(subgraph.inputs, inputs, strict=True)) | tensors
            return [_value(tensor, known) for tensor in subgraph.outputs]

        for outer in caller.answers:
            step_through(operator, caller.operands(operator, outer), call, _ROUNDS_SEEN)
    return answers


def _value(tensor: TensorRecord, known: Tensors) -> Array:
    if tensor.data is not None:
        return as_real(np.asarray(tensor.data))
    if tensor not in known:
        raise NoReferenceError(f"the interpreter gives no value for the {tensor.dtype} tensor {tensor.name!r}")
    return known[tensor]
