"""Where a model's time goes, beyond what its products would take at the core's peak."""

from collections.abc import Iterator

from benchmarks.timing import sample_inputs
from relay_qext.runtime import Model
from relay_qext.runtime.timing import time_steps

_RUNS = 21


def slowest_layers(model: Model, peak: float, count: int) -> Iterator[str]:
    """A line for each of the steps that lose the most. `peak` is in multiply-adds a second."""
    steps, seconds = model.manifest.steps, time_steps(model, sample_inputs(model), repeat=_RUNS)
    losses = [taken - step.multiply_adds / peak for step, taken in zip(steps, seconds, strict=True)]
    for index in sorted(range(len(steps)), key=losses.__getitem__, reverse=True)[:count]:
        step, loss = steps[index], losses[index]
        times = f"{loss * 1e6:.1f} of {seconds[index] * 1e6:.1f} µs lost, {loss / sum(seconds):.0%} of the run"
        yield f"    {times}: step {index}, {step.kernel}, {step.layer[:60]}"
