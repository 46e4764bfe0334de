"""Time sets of models beside LiteRT's XNNPACK delegate and its built-in optimized kernels."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.chart import draw_chart
from benchmarks.sets import ROWS, SETS, Row

_CONTESTANTS = "relay_qext", "XNNPACK", "built-in"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"sets ({', '.join(SETS)}, all) or models; default: the four rows")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="their folder; default: QEXT_MODELS")
    parser.add_argument("--target", help="default: this machine's CPU")
    parser.add_argument("--rounds", type=int, default=31, help="turns of about 10 ms each; default: 31")
    parser.add_argument("--relay-python", help="a Python with TVM 0.19; without it, that row is left out")
    parser.add_argument("--chart", type=Path, default=Path("build/benchmark.svg"), help="default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.models:
        parser.error("name the folder of models: make bench MODELS=folder, or set QEXT_MODELS")
    rows = _chosen_rows(arguments)
    if missing := {name for row in rows for name in row.models if not _path(arguments, name).is_file()}:
        parser.error(f"{arguments.models} has no {', '.join(sorted(missing))}")

    print("Microseconds a run, NumPy in to NumPy out. A speed-up is the median over interleaved rounds.")
    results = {row.title: _print_row(row, _measure(row, arguments)) for row in rows}
    speed_ups = {
        title: {entry["model"]: entry["speed_up"] for entry in entries if entry["speed_up"]}
        for title, entries in results.items()
    }
    first = results[rows[0].title][0]
    processor = first["processor"].rpartition(",")[0]  # without the thread count, which differs between rows
    if first["peak"]:
        processor += f", peak {first['peak'] / 1e9:.0f} GMAC/s"
    print(f"\n{processor}\n{'':<44}{'geometric mean':>16}{'least':>8}")
    for title, ratios in speed_ups.items():
        if ratios:
            print(f"{title:<44}{statistics.geometric_mean(ratios.values()):>16.2f}{min(ratios.values()):>8.2f}")
    draw_chart(speed_ups, processor, arguments.chart)
    print(f"\nThe chart is {arguments.chart}")
    return 0


def _chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    if not arguments.names:
        return [row for row in ROWS if arguments.relay_python or not row.on_relay]
    sets = SETS | {"all": tuple(sorted(path.stem for path in Path(arguments.models).glob("*.tflite")))}
    threads = int(os.environ.get("TVM_NUM_THREADS", "1"))
    singles = tuple(name.removesuffix(".tflite") for name in arguments.names if name not in sets)
    chosen = {name: sets[name] for name in arguments.names if name in sets} | {"chosen models": singles}
    return [Row(title, models, threads) for title, models in chosen.items() if models]


def _path(arguments: argparse.Namespace, name: str) -> Path:
    return Path(arguments.models, f"{name}.tflite")


def _measure(row: Row, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    command = [arguments.relay_python if row.on_relay else sys.executable, "-m", "benchmarks.measure"]
    command.append(f"--rounds={arguments.rounds}")
    if arguments.target:
        command.append(f"--target={arguments.target}")
    command += [str(_path(arguments, name)) for name in row.models]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TVM_NUM_THREADS": str(row.threads)}
    ) as child:
        yield from map(json.loads, child.stdout or ())
    if child.returncode:
        sys.exit(f"measuring {row.title!r} failed")


def _print_row(row: Row, measurements: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    width = max(map(len, (row.title, *row.models)))
    entries = []

    def print_line(label: str, *cells: str) -> None:
        print(f"{label:<{width}}" + "".join(f"{cell:>12}" for cell in cells), flush=True)

    print()
    print_line(row.title, "compile (s)", *_CONTESTANTS, "speed-up", "of peak", "arena/live")
    for entry in measurements:
        times = [f"{entry['seconds'][name] * 1e6:.1f}" if name in entry["seconds"] else "-" for name in _CONTESTANTS]
        ratio, share = entry["speed_up"], entry["share_of_peak"]
        summary = f"{ratio:.2f}" if ratio else "-", f"{share:.0%}" if share else "-"
        print_line(entry["model"], f"{entry['compile_seconds']:.1f}", *times, *summary, f"{entry['arena_ratio']:.2f}")
        entries.append(entry)
    return entries


if __name__ == "__main__":
    sys.exit(main())
