"""`verify`: compile each signature of a model, ask the oracle, and report what the judge finds."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from relay_qext.backend import backend_for
from relay_qext.backend.standalone.emulator import CrashError, EmulatedExecutor, board_for
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.driver.inspection.survey import Survey
from relay_qext.driver.standalone import compile_for_board
from relay_qext.driver.verify.inputs import Invocation, cautious_invocations, check_sampling, given_invocations
from relay_qext.driver.verify.judging import Judge, Place
from relay_qext.driver.verify.mismatch import find_mismatch
from relay_qext.driver.verify.oracle import NoReferenceError, StoppedError
from relay_qext.driver.verify.report import Difference, Report
from relay_qext.driver.verify.runtimes import oracle_for
from relay_qext.driver.verify.scope import Answer, Scope, Subject, build_scope, find_writers
from relay_qext.driver.verify.signatures import options_by_signature
from relay_qext.driver.verify.tolerance import EXACT
from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic import MICRO, arithmetic_for
from relay_qext.frontend.converter import select_subgraph
from relay_qext.frontend.exposure import Exposure
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.source import ModelSource
from relay_qext.frontend.reader.validation import located
from relay_qext.frontend.subgraph import first_tensor_name
from relay_qext.runtime import Model

__all__ = ["Check", "prepare_check", "verify"]

_ONLY_OUTPUTS = "only outputs are compared, because the interpreter computes others once it shows its inner tensors"
_TRY_MICRO = "; TFLite Micro has a kernel for every layer, so try the arithmetic 'micro'"


def verify(
    source: ModelSource,
    target: Any = None,
    *,
    inputs: Any = None,
    seed: int = 0,
    runs: int = 4,
    shape_dict: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    arithmetic: str | None = None,
) -> Report:
    """Compare a TFLite model, compiled for `target`, with the runtime of `arithmetic`: outputs, inner tensors, state.

    Without `inputs`, it makes `runs` invocations in a row from `seed`. `inputs` is one invocation (an array, a dict by
    name, or a list with an array for each input) or a list of several. A model with state repeats a single one.
    Every signature is checked, unless `signature` picks one. For a microcontroller, the standalone object runs in QEMU.
    """
    options = CompileOptions(target=target, shape_dict=shape_dict, signature=signature, arithmetic=arithmetic)
    return prepare_check(source, options, inputs=inputs, seed=seed, runs=runs).run()


@dataclass(frozen=True)
class _SignatureCheck:
    subject: Subject
    key: str | None  # by which a report names it; None if the file has no other
    ordinary: Model
    answers: list[Answer]  # with the outputs of the untouched file
    scope: Scope


def _from_the_start(model: Model) -> Model:
    model.reset()
    return model


@dataclass(frozen=True)
class Check:
    """A model's builds and the oracle's answers: all that is left is to run the builds."""

    _report: Report
    _signatures: tuple[_SignatureCheck, ...] = ()  # those for which the oracle gave answers

    @property
    def builds(self) -> list[Model]:
        exposed = [scope.build for signature in self._signatures for scope in signature.scope.walk()]
        return list(dict.fromkeys([*exposed, *(signature.ordinary for signature in self._signatures)]))

    def run(self, place: Place = _from_the_start) -> Report:
        """`place` returns what runs in a build's stead, such as its copy on a board, in its initial state."""
        report = self._report
        for signature in self._signatures:
            judge, scope = Judge(signature.subject, place), signature.scope
            tolerances = [each.tolerances[tensor] for each in scope.walk() for tensor in judge.compared_tensors(each)]
            report = replace(
                report,
                tensors=report.tensors + len(tolerances),
                inexact_tensors=report.inexact_tensors + sum(tolerance > 0 for tolerance in tolerances),
                notes=(*report.notes, *_notes(signature)),
            )
            try:
                difference = judge.judge_layers(scope)
                difference = difference or judge.judge_ordinary(scope, signature.ordinary, signature.answers)
            except CrashError as crash:
                difference = Difference.of_stop(crash.run, str(crash))
            if difference:
                return replace(report, difference=replace(difference, signature=signature.key), no_reference=None)
        return replace(report, notes=(*report.notes, *_board_notes(self.builds)))


def prepare_check(
    source: ModelSource, options: CompileOptions, *, inputs: Any, seed: int, runs: int, runs_here: bool = True
) -> Check:
    check_sampling(seed, runs)
    file = read_model(source)
    arithmetic = arithmetic_for(file, options.arithmetic).name
    oracle = oracle_for(arithmetic)
    oracle.require()
    selected = options_by_signature(file, options)
    board = board_for(backend_for(options.target).target) if runs_here else None

    def compile_file(options: CompileOptions) -> Model:
        return Model(compile_for_board(file.content, options, board)) if board else compile_with(file.content, options)

    ordinaries = []
    for each in selected:
        with located(f"signature {each.signature!r}") if len(selected) > 1 else nullcontext():
            ordinaries.append(compile_file(each))
        if runs_here:
            ordinaries[-1].executor.check_runs_here()
    given = _share_out(inputs, ordinaries, runs)

    checked = {select_subgraph(file, each.signature).index for each in selected}
    report = Report(
        ordinaries[0].manifest.target,
        runs=len(next(filter(None, given), range(runs))),
        signatures=tuple(file.signatures) if len(selected) > 1 else (),
        other_signatures=tuple(key for key, index in file.signatures.items() if index not in checked),
        arithmetic=arithmetic,
    )
    signatures = []
    for each, ordinary, invocations in zip(selected, ordinaries, given, strict=True):

        def build(exposure: Exposure, options: CompileOptions = each) -> Model:
            return compile_file(replace(options, inner_tensors=exposure))

        subject, key = Subject(file, each, oracle, build), each.signature if len(selected) > 1 else None
        if inputs is not None and invocations is None:
            report = replace(report, notes=(*report.notes, f"{_prefix(key)}the inputs do not fit, so they are made up"))
        options.announce("running the interpreter")
        try:
            answers = _ask(subject, ordinary, invocations) if invocations else _make_up(subject, ordinary, seed, runs)
            untouched = _ask_untouched(subject, ordinary, answers)
        except NoReferenceError as reason:
            advice = _TRY_MICRO if arithmetic != MICRO.name and _micro_has_all_kernels(subject) else ""
            report = replace(report, no_reference=report.no_reference or f"{_prefix(key)}{reason}{advice}")
            continue
        if _outputs_differ(subject, answers, untouched):
            answers, report = untouched, replace(report, notes=(*report.notes, _prefix(key) + _ONLY_OUTPUTS))
        finished = [answer for answer in answers if answer.stop is None]
        scope = build_scope(subject, select_subgraph(file, each.signature), finished, ordinary=ordinary)
        pairs = zip(answers, untouched, strict=True)
        answers = [replace(plain, tensors=shown.tensors | plain.tensors) for shown, plain in pairs]
        signatures.append(_SignatureCheck(subject, key, ordinary, answers, scope))
    return Check(report, tuple(signatures))


def _micro_has_all_kernels(subject: Subject) -> bool:
    survey = Survey(subject.file, subject.options.shape_dict, subject.options.signature, MICRO)
    return all(layer.in_runtime for subgraph in survey.subgraphs for layer in subgraph.layers)


def _share_out(inputs: Any, models: list[Model], runs: int) -> list[list[Invocation] | None]:
    """The user's invocations for each signature that they fit, and None for the others. They must fit one."""
    given: list[list[Invocation] | None] = []
    misfits = []
    for model in models:
        try:
            given.append(None if inputs is None else given_invocations(model, inputs, runs))
        except InputError as misfit:
            given.append(None)
            misfits.append(misfit)
    if len(misfits) == len(models):
        raise misfits[0]
    return given


def _ask(subject: Subject, model: Model, invocations: list[Invocation], inner: bool = True) -> list[Answer]:
    subgraph = select_subgraph(subject.file, subject.options.signature)
    answers = []
    with subject.oracle.start(subject.file, subgraph, find_writers(subgraph) if inner else subgraph.outputs) as runner:
        for run, inputs in enumerate(invocations):
            try:
                answers.append(Answer(run, inputs, runner(inputs)))
            except StoppedError as stop:
                answers.append(Answer(run, inputs, {}, str(stop)))
                if model.manifest.states:  # a run that stops leaves them half written
                    break
    return answers


def _ask_untouched(subject: Subject, model: Model, answers: list[Answer]) -> list[Answer]:
    """The same invocations of the file as it is, if the answers came from a copy that shows inner tensors."""
    outputs = select_subgraph(subject.file, subject.options.signature).outputs
    if subject.oracle.shows_a_copy and any(answer.tensors.keys() - outputs for answer in answers):
        return _ask(subject, model, [tuple(answer.inputs) for answer in answers], inner=False)
    return answers


def _outputs_differ(subject: Subject, answers: list[Answer], untouched: list[Answer]) -> bool:
    """Whether the copy departs from the file in a stop, or in an output that has only one right value."""
    if [answer.stop is None for answer in answers] != [answer.stop is None for answer in untouched]:
        return True
    return answers is not untouched and any(
        find_mismatch(shown.tensors[tensor], value, EXACT, None)
        for shown, plain in zip(answers, untouched, strict=True)
        for tensor, value in plain.tensors.items()
        if subject.chained_tolerances[tensor] == EXACT
    )


def _make_up(subject: Subject, model: Model, seed: int, runs: int) -> list[Answer]:
    """The answers to made-up invocations on which the oracle does not stop."""
    subgraph = select_subgraph(subject.file, subject.options.signature)
    for invocations in cautious_invocations(model, subgraph, seed, runs):
        answers = _ask(subject, model, invocations)
        stops = [answer.stop for answer in answers if answer.stop is not None]
        if not stops:
            return answers
    raise NoReferenceError(f"the interpreter stops on made-up inputs, so give your own: {stops[0]}")


def _notes(signature: _SignatureCheck) -> list[str]:
    notes = [
        f"run {answer.run}: the model and the interpreter both stop with an error: {answer.stop}"
        for answer in signature.answers
        if answer.stop is not None
    ]
    notes += [
        f"{operator.name} {first_tensor_name(operator)!r} is judged by its results alone: {reason}"
        for scope in signature.scope.walk()
        for operator, reason in scope.unseen.items()
    ]
    return [_prefix(signature.key) + note for note in notes]


def _board_notes(builds: list[Model]) -> list[str]:
    """A build that is too large for its core's own board runs on another."""
    boards = dict.fromkeys(build.executor.board for build in builds if isinstance(build.executor, EmulatedExecutor))
    return [f"a standalone object ran on {board}, within its arena and stack" for board in boards]


def _prefix(key: str | None) -> str:
    return "" if key is None else f"signature {key!r}: "
