"""Timing a model's native code, whole or step by step. The model's own state is left alone."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from relay_qext.runtime.executor import Workspace
from relay_qext.runtime.inputs import match_inputs
from relay_qext.runtime.model import Model

__all__ = ["time_runs", "time_steps"]


def time_runs(
    model: Model, inputs: Sequence[NDArray[Any]], *, repeat: int, number: int, end_to_end: bool = False
) -> list[float]:
    """`repeat` samples, each the mean seconds of `number` runs. `end_to_end` counts the checks and copies too."""
    workspace, arrays = _warm_workspace(model, inputs)
    run = partial(workspace.infer, arrays) if end_to_end else workspace.execute

    def time_one_run() -> float:
        return _time_calls(workspace, arrays, [run])[0]

    return [statistics.fmean(time_one_run() for _ in range(number)) for _ in range(repeat)]


def time_steps(model: Model, inputs: Sequence[NDArray[Any]], *, repeat: int) -> list[float]:
    """The median seconds of each of the manifest's steps.

    The steps run in order, so each one sees the same operands and cache contents as in a whole run.
    """
    workspace, arrays = _warm_workspace(model, inputs)
    calls = workspace.bind_steps()
    samples = [_time_calls(workspace, arrays, calls) for _ in range(repeat)]
    return [statistics.median(step_samples) for step_samples in zip(*samples, strict=True)]


def _warm_workspace(model: Model, inputs: Sequence[NDArray[Any]]) -> tuple[Workspace, Sequence[NDArray[Any]]]:
    arrays = match_inputs(model.inputs, inputs)
    workspace = model.executor.new_workspace()
    workspace.infer(arrays)
    return workspace, arrays


def _time_calls(
    workspace: Workspace, arrays: Sequence[NDArray[Any]], calls: Sequence[Callable[[], object]]
) -> list[float]:
    workspace.store(arrays)  # the previous run may have overwritten them
    seconds = []
    for call in calls:
        start = perf_counter()
        call()
        seconds.append(perf_counter() - start)
    return seconds
