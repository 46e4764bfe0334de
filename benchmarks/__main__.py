"""Time sets of models beside LiteRT's XNNPACK delegate and its built-in optimized kernels."""

import argparse
import os
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import relay_qext as qext
from benchmarks.sets import SETS
from benchmarks.timing import OURS, RIVALS, describe_machine, fix_thread_count, race, timed_compile

_FASTER = "faster"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"sets ({', '.join(SETS)}) or single models; default: every set")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="their folder; default: QEXT_MODELS")
    parser.add_argument("--target", help="default: this machine's CPU")
    parser.add_argument("--rounds", type=int, default=31, help="turns of about 10 ms each; default: 31")
    arguments = parser.parse_args(argv)
    if not arguments.models:
        parser.error("name the folder of models: make bench MODELS=folder, or set QEXT_MODELS")

    chosen = {name: SETS[name] for name in arguments.names or SETS if name in SETS}
    if singles := tuple(name.removesuffix(".tflite") for name in arguments.names if name not in SETS):
        chosen["chosen models"] = singles
    paths = {title: [Path(arguments.models, f"{name}.tflite") for name in names] for title, names in chosen.items()}
    if missing := [path.name for group in paths.values() for path in group if not path.is_file()]:
        parser.error(f"{arguments.models} has no {', '.join(missing)}")

    threads = fix_thread_count()
    print(describe_machine(threads))
    print("Times are microseconds a run, NumPy in to NumPy out. Speed-ups are medians over interleaved rounds.")
    try:
        for title, group in paths.items():
            _time_set(title, group, arguments.target, threads, arguments.rounds)
    except qext.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 4
    return 0


def _time_set(title: str, paths: list[Path], target: str | None, threads: int, rounds: int) -> None:
    width = max(len(label) for label in [title, "geometric mean", *(path.stem for path in paths)])

    def print_row(label: str, cells: Sequence[str]) -> None:
        print(f"{label:<{width}}" + "".join(f"{cell:>12}" for cell in cells), flush=True)

    speed_ups: dict[str, list[float]] = {name: [] for name in (*RIVALS, _FASTER)}
    print()
    print_row(title, ["compile (s)", OURS, *RIVALS, *(f"vs {name}" for name in speed_ups)])
    for path in paths:
        model, compile_seconds = timed_compile(path, target)
        result = race(model, path, threads, rounds)
        ratios = {name: result.speed_up(name) for name in result.rivals}
        if ratios:
            ratios[_FASTER] = min(ratios.values())
        for name, ratio in ratios.items():
            speed_ups[name].append(ratio)
        times = [f"{result.seconds(name) * 1e6:.1f}" if name in result.rounds else "-" for name in (OURS, *RIVALS)]
        gains = [f"{ratios[name]:.2f}" if name in ratios else "-" for name in speed_ups]
        print_row(path.stem, [f"{compile_seconds:.1f}", *times, *gains])
    for label, summarize in (("geometric mean", statistics.geometric_mean), ("least", min)):
        summary = [f"{summarize(column):.2f}" if column else "-" for column in speed_ups.values()]
        print_row(label, [""] * (2 + len(RIVALS)) + summary)


if __name__ == "__main__":
    sys.exit(main())
