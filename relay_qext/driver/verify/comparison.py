"""`verify`: run two builds of a model beside the interpreter, and find the first tensor that differs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.driver.verify.inputs import Invocation, given_invocations, seeded_invocations
from relay_qext.driver.verify.mismatch import find_mismatch
from relay_qext.driver.verify.reference import NoReferenceError, Tensors, require_interpreter, run_reference
from relay_qext.driver.verify.report import Difference, Report
from relay_qext.driver.verify.state import find_state_tensors
from relay_qext.driver.verify.tolerance import find_tolerances
from relay_qext.errors import InputError
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.records import OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.source import ModelSource
from relay_qext.runtime import Model
from relay_qext.runtime.remote import RemoteModel

__all__ = ["Check", "prepare_check", "verify"]


def verify(
    source: ModelSource,
    target: Any = None,
    *,
    inputs: Any = None,
    seed: int = 0,
    runs: int = 4,
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
) -> Report:
    """Compare a TFLite model, compiled for `target`, with LiteRT's reference kernels, inner tensors and state included.

    Without `inputs`, it makes `runs` invocations in a row from `seed`. `inputs` is one invocation (an array, a dict by
    name, or a list with an array for each input) or a list of several. A model with state repeats a single one.
    """
    options = CompileOptions(target=target, shape_dict=shape_dict, signature=signature)
    return prepare_check(source, options, inputs=inputs, seed=seed, runs=runs).run()


@dataclass(frozen=True)
class Check:
    """A model's builds and the interpreter's answers: all that is left is to run the builds."""

    _report: Report
    _comparison: "_Comparison | None" = None  # None where the interpreter gave no answer
    builds: tuple[Model, ...] = ()  # the build that exposes inner tensors, if there are any; then the ordinary one

    def run(self, place: Callable[[Model], Model | RemoteModel] = lambda model: model) -> Report:
        """`place` returns what runs in a build's stead, such as its copy on a board, in its initial state."""
        if (comparison := self._comparison) is None:
            return self._report
        exposed, ordinary = self.builds[0], self.builds[-1]
        difference = comparison.first_difference(place(exposed))
        if not difference and ordinary is not exposed:
            difference = comparison.first_difference(place(ordinary))
            if difference:
                cause = "every layer agrees when built apart, so the cause is fusion or reuse of memory"
                difference = replace(difference, detail=f"{difference.detail}; {cause}")
        compared = [tensor for tensor in comparison.visible_tensors(exposed) if tensor in comparison.references[0]]
        inexact = sum(comparison.tolerances[tensor] > 0 for tensor in compared)
        return replace(self._report, tensors=len(compared), inexact_tensors=inexact, difference=difference)


def prepare_check(
    source: ModelSource, options: CompileOptions, *, inputs: Any, seed: int, runs: int, runs_here: bool = True
) -> Check:
    if runs < 1 or seed < 0:
        raise InputError(f"runs must be at least 1 and seed at least 0, got {runs} and {seed}")
    require_interpreter()
    file = read_model(source)
    ordinary = compile_with(file.content, options)
    if runs_here:
        ordinary.executor.check_runs_here()
    subgraph = file.subgraphs[0 if options.signature is None else file.signatures[options.signature]]
    if inputs is None:
        invocations = seeded_invocations(ordinary, subgraph, seed, runs)
    else:
        invocations = given_invocations(ordinary, inputs, runs)
    others = tuple(key for key, index in file.signatures.items() if index != subgraph.index)
    report = Report(ordinary.manifest.target, len(invocations), other_signatures=others)

    states = find_state_tensors(file, subgraph)
    writers = _find_writers(subgraph)
    options.announce("running the interpreter")
    try:
        references = run_reference(file.content, subgraph, invocations, writers)
    except NoReferenceError as reason:
        return Check(replace(report, no_reference=str(reason)))

    # Exposing a tensor forbids fusing across it and reusing its memory, so the build that users get is checked too.
    has_inner_tensors = any(
        tensor not in subgraph.outputs for operator in subgraph.operators for tensor in operator.outputs
    )
    exposed = [compile_with(file.content, replace(options, inner_tensors=True))] if has_inner_tensors else []
    comparison = _Comparison(subgraph, writers, states, find_tolerances(file), invocations, references)
    return Check(report, comparison, (*exposed, ordinary))


def _find_writers(subgraph: SubgraphRecord) -> dict[TensorRecord, OperatorRecord | None]:
    """Every tensor worth comparing, with the operator that writes it, in the order in which they are written."""
    writers: dict[TensorRecord, OperatorRecord | None] = {}
    read = {*subgraph.outputs, *(tensor for operator in subgraph.operators for tensor in operator.inputs)}
    for operator in subgraph.operators:
        # The interpreter never writes a result of WHILE that nothing reads, so its memory holds anything.
        results = [tensor for tensor in operator.outputs if operator.name != "WHILE" or tensor in read]
        states = [tensor for tensor in operator.inputs if tensor is not None and tensor.is_variable]
        assigned = filter(None, operator.inputs[1:2]) if operator.name == "ASSIGN_VARIABLE" else ()
        for tensor in (*states, *assigned, *results):
            # Reading a handle as an array crashes the interpreter.
            if tensor.dtype not in ("resource", "variant"):
                writers.setdefault(tensor, operator)
    return {tensor: None for tensor in subgraph.outputs if tensor not in writers} | writers


@dataclass(frozen=True)
class _Comparison:
    subgraph: SubgraphRecord
    writers: dict[TensorRecord, OperatorRecord | None]
    states: dict[str, TensorRecord]
    tolerances: dict[TensorRecord, float]
    invocations: list[Invocation]
    references: list[Tensors]

    def visible_tensors(self, model: Model) -> list[TensorRecord]:
        """The tensors that a build shows, in the order in which they are written."""
        visible = set(self._record_of_each_result(model))
        return [tensor for tensor in self.writers if tensor in visible]

    def first_difference(self, model: Model | RemoteModel) -> Difference | None:
        records = self._record_of_each_result(model)
        order = {tensor: position for position, tensor in enumerate(self.writers)}
        for run, (inputs, expected) in enumerate(zip(self.invocations, self.references, strict=True)):
            results = zip(records, [*model.run(*inputs), *model.read_state().values()], strict=True)
            comparable = [(tensor, actual) for tensor, actual in results if tensor is not None and tensor in expected]
            for tensor, actual in sorted(comparable, key=lambda result: order[result[0]]):
                if mismatch := find_mismatch(actual, expected[tensor], self.tolerances[tensor], tensor.quantization):
                    writer = self.writers[tensor]
                    return Difference(
                        layer=tensor.name,
                        operator=writer.name if writer else None,
                        operator_index=writer.index if writer else None,
                        run=run,
                        count=mismatch.values,
                        size=expected[tensor].size,
                        largest=mismatch.largest,
                        detail=mismatch.detail,
                    )
        return None

    def _record_of_each_result(self, model: Model | RemoteModel) -> list[TensorRecord | None]:
        """The file's tensor, if any, that each of a build's outputs and then each of its states is compared with."""
        by_name = {tensor.name: tensor for tensor in self.writers}
        inner = [by_name.get(tensor.name) for tensor in model.outputs[len(self.subgraph.outputs) :]]
        states = dict.fromkeys(slot.tensor.name for slot in model.manifest.states)
        return [*self.subgraph.outputs, *inner, *map(self.states.get, states)]
