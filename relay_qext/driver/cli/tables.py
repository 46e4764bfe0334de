"""The tables that `tvmc run` prints. Scripts parse the first two, so they keep the layout of TVM's own tvmc."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.names import shortened
from relay_qext.graph.names import printable
from relay_qext.runtime.manifest import Step


def time_summary(seconds: Sequence[float]) -> str:
    milliseconds = np.array(seconds) * 1e3
    statistics: dict[str, Any] = {"mean": np.mean, "median": np.median, "max": np.max, "min": np.min, "std": np.std}
    header = " ".join(f"{name + ' (ms)':^12}" for name in statistics)
    values = " ".join(f"{statistic(milliseconds):^12.4f}" for statistic in statistics.values())
    return f"Execution time summary:\n{header}\n{values}"


def top_values(output: NDArray[Any], count: int) -> str:
    """Two rows, indices and values, for the first item of the batch. Equal values come in the order of `argmax`."""
    scores = (output[:1] if output.ndim > 1 else output).ravel()
    indices = np.argsort(-scores.astype(np.float64), kind="stable")[:count]
    rows = np.array([indices, scores[indices]])
    return np.array2string(rows, max_line_width=sys.maxsize, threshold=sys.maxsize, suppress_small=True)


def profile(steps: Sequence[Step], seconds: Sequence[float]) -> str:
    total = sum(seconds)

    def figures(multiply_adds: int, time: float) -> list[str]:
        rate = f"{multiply_adds / time / 1e9:.1f}" if multiply_adds and time else "-"
        return [f"{time * 1e6:.1f}", f"{time / total:.1%}" if total else "-", rate]

    rows = [["time (us)", "share", "GMAC/s", "kernel", "layer"]]
    # One layer may take several steps.
    for layer, group in itertools.groupby(zip(steps, seconds, strict=True), lambda timed: timed[0].layer):
        layer_steps, times = zip(*group, strict=True)
        kernels = dict.fromkeys(step.kernel + ("" if step.tuned else " *") for step in layer_steps)
        layer_figures = figures(sum(step.multiply_adds for step in layer_steps), sum(times))
        rows.append([*layer_figures, printable(", ".join(kernels)), shortened(printable(layer))])
    rows.append([*figures(sum(step.multiply_adds for step in steps), total), "total", ""])
    width = max(len(kernel) for *_, kernel, _ in rows)
    lines = [
        f"{time:>10} {share:>7} {rate:>7}  {kernel:<{width}}  {layer}".rstrip()
        for time, share, rate, kernel, layer in rows
    ]
    if not all(step.tuned for step in steps):
        lines.append("* canonical form: no tuned kernel was used for this layer")
    return "\n".join(lines)
