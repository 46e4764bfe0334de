"""Draws the speed-ups: one panel for each row of the report."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw_chart(speed_ups: Mapping[str, Mapping[str, float]], processor: str, path: Path) -> None:
    heights = [len(models) + 2 for models in speed_ups.values()]
    figure = Figure(figsize=(8, 1 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, models) in zip(panels, speed_ups.items(), strict=True):
        panel.bar_label(panel.barh(list(models), list(models.values()), color="#3b6ea5"), fmt="%.2f", padding=3)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(title, loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("times as fast as the fastest of LiteRT's two paths and OpenVINO")
    figure.suptitle(processor, fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
