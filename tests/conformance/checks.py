"""A worker. It reads one check a line, as JSON, and answers each with the tensors compared, a verdict and a detail."""

import json
import os
import sys

import pytest

import relay_qext as qext
from relay_qext.backend.standalone.emulator import TooLargeError
from tests.conformance.faults import fault
from tests.conformance.workers import NO_REFERENCE, RUNTIME_FAULT, TOO_LARGE
from tests.support.cases import draw
from tests.support.exactness import CANONICAL, assert_refused_or_consistent, assert_three_ways, seeded_feeds
from tests.support.oracle import is_refused

INVOCATIONS = 4
STREAM_INVOCATIONS = 40  # enough to fill every history


def model(path, seed):
    report = qext.verify(path, seed=seed, runs=INVOCATIONS)
    return _agreement(report)


def _agreement(report):
    assert report.ok, report
    return report.tensors, f"ok, {report.inexact_tensors} by tolerance" if report.inexact_tensors else "exact"


def refused_model(path, seed):
    try:
        qext.compile(path)
    except qext.Error as error:
        assert len(str(error).splitlines()) == 1, error
        return 0, "refused"
    return model(path, seed)


def case(name, seed):
    content = draw(name, seed)
    feeds = seeded_feeds(content, INVOCATIONS, seed + 1)
    tuned = assert_three_ways(content, feeds)
    if tuned.manifest.states:
        report = qext.verify(content, inputs=[list(feed) for feed in feeds])
        assert report.ok, report
        return report.tensors, "ok"
    return len(tuned.outputs), "ok"


def refused_case(name, seed):
    content = draw(name, seed)
    assert is_refused(content), "the interpreter accepts it"
    error = assert_refused_or_consistent(content, seeded_feeds(content, INVOCATIONS, seed + 1))
    return 0, "refused" if error else "runs, no reference"


def model_in(path, arithmetic, target, seed):
    return _agreement_or_reason(qext.verify(path, target, seed=seed, runs=INVOCATIONS, arithmetic=arithmetic))


def case_in(name, arithmetic, target, seed):
    """The tuned kernels and then, unless a target is named, the canonical form, against the arithmetic's runtime."""
    content = draw(name, seed)
    feeds = [list(feed) for feed in seeded_feeds(content, INVOCATIONS, seed + 1)]
    inputs = feeds if feeds[0] else None
    report = qext.verify(content, target, inputs=inputs, arithmetic=arithmetic)
    if report and not target:
        report = qext.verify(content, CANONICAL, inputs=inputs, arithmetic=arithmetic)
    return _agreement_or_reason(report)


def micro_model(path, target, seed):
    """A file that is compiled for an accelerator must be refused."""
    if any(obstacle.operator == "ethos-u" for obstacle in qext.inspect(path).unsupported):
        with pytest.raises(qext.UnsupportedError, match="use the original file"):
            qext.compile(path)
        return 0, "refused"
    return _agreement(qext.verify(path, target, seed=seed, runs=STREAM_INVOCATIONS, arithmetic="micro"))


def micro_case(name, target, seed):
    content = draw(name, seed)
    feeds = [list(feed) for feed in seeded_feeds(content, STREAM_INVOCATIONS, seed + 1)]
    inputs = feeds if feeds[0] else None
    report = qext.verify(content, target, inputs=inputs)
    return _agreement(qext.verify(content, CANONICAL, inputs=inputs) if report and not target else report)


def _agreement_or_reason(report):
    if report.no_reference:
        return 0, NO_REFERENCE
    if report.difference and report.difference.interpreter_fault:
        return 0, RUNTIME_FAULT
    return _agreement(report)


def _described(error):
    return f"{type(error).__name__}: {str(error).strip()}"[:2000]


def main():
    # Whatever TVM or the interpreter prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    kinds = model, refused_model, case, refused_case, fault, model_in, case_in, micro_model, micro_case
    checks = {check.__name__: check for check in kinds}
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        kind, *arguments = json.loads(line)
        try:
            answer = [*checks[kind](*arguments), None]
        except TooLargeError:
            answer = [0, TOO_LARGE, None]
        except (Exception, pytest.fail.Exception) as error:
            answer = [0, "DIFFERS" if isinstance(error, AssertionError) else "ERROR", _described(error)]
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
