"""Time sets of models beside LiteRT's XNNPACK delegate, its built-in optimized kernels, and OpenVINO."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.archives import Archives
from benchmarks.chart import draw_chart
from benchmarks.layers import slowest_layers
from benchmarks.measure import Measurement, measure
from benchmarks.peak import peak_loop
from benchmarks.peers import PEERS, Subject
from benchmarks.sets import ROWS, SETS, Row
from benchmarks.timing import OURS, describe_processor, fix_thread_count

_CONTESTANTS = OURS, *PEERS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"sets ({', '.join(SETS)}, all) or MODEL[:SIGNATURE]")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="their folder; default: QEXT_MODELS")
    parser.add_argument("--target", help="default: this machine's CPU")
    parser.add_argument("--rounds", type=int, default=11, help="turns of about 10 ms each; default: 11")
    parser.add_argument("--layers", type=int, default=0, help="list this many that lose most time against the peak")
    parser.add_argument("--relay-python", help="a Python with TVM 0.19; without it, that row is left out")
    parser.add_argument("--chart", type=Path, default=Path("build/benchmark.svg"), help="default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.models:
        parser.error("name the folder of models: make bench MODELS=folder, or set QEXT_MODELS")
    rows = _chosen_rows(arguments)
    if missing := {name for row in rows for name in row.models if not _subject(arguments, name).path.is_file()}:
        parser.error(f"{arguments.models} has no {', '.join(sorted(missing))}")

    print("Microseconds a run, NumPy in to NumPy out. A speed-up is the median over interleaved rounds.")
    with tempfile.TemporaryDirectory() as folder:
        results = {row.title: _run_row(row, arguments, Path(folder)) for row in rows}
    _summarize(results, arguments.chart)
    return 0


def _chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    if not arguments.names:
        return [row for row in ROWS if arguments.relay_python or not row.on_relay]
    sets = SETS | {"all": tuple(sorted(path.stem for path in Path(arguments.models).glob("*.tflite")))}
    threads = fix_thread_count()
    singles = tuple(name.removesuffix(".tflite") for name in arguments.names if name not in sets)
    chosen = {name: sets[name] for name in arguments.names if name in sets} | {"chosen models": singles}
    return [Row(title, models, threads) for title, models in chosen.items() if models]


def _subject(arguments: argparse.Namespace, name: str) -> Subject:
    file, _, signature = name.partition(":")
    return Subject(Path(arguments.models, f"{file}.tflite"), signature or None)


def _run_row(row: Row, arguments: argparse.Namespace, folder: Path) -> dict[str, Measurement]:
    """Measure each model, and print its line."""
    subjects = [_subject(arguments, name) for name in row.models]
    archives = Archives(folder / ("relay" if row.on_relay else "own"), arguments.target)
    if row.on_relay:
        archives.compile_with(arguments.relay_python, subjects)
    width = max(len(row.title), *(len(subject.name) for subject in subjects))

    def print_line(label: str, *cells: str) -> None:
        print(f"{label:<{width}}" + "".join(f"{cell:>12}" for cell in cells), flush=True)

    print()
    of_decoders = ("read GB/s", "of that") if any(subject.caches for subject in subjects) else ()
    print_line(row.title, "compile (s)", *_CONTESTANTS, "speed-up", "over", "of peak", "arena/live", *of_decoders)
    measurements = {}
    for subject in subjects:
        model, compile_seconds = archives.load(subject, row.threads)
        is_float = not any(tensor.quantization or tensor.blocks for tensor in subject.subgraph.tensors)
        peak = peak_loop(arguments.target, is_float)
        measurements[subject.name] = measure(model, subject, row.threads, arguments.rounds, peak)
        print_line(subject.name, f"{compile_seconds:.1f}", *_cells(measurements[subject.name]))
        if arguments.layers and (rate := measurements[subject.name].peak):
            print(*slowest_layers(model, rate * row.threads, arguments.layers), sep="\n")
    return measurements


def _cells(entry: Measurement) -> list[str]:
    return [
        *(f"{entry.seconds[name] * 1e6:.1f}" if name in entry.seconds else "-" for name in _CONTESTANTS),
        f"{entry.speed_up:.2f}" if entry.speed_up else "-",
        entry.fastest_peer or "-",
        f"{entry.share_of_peak:.0%}" if entry.share_of_peak else "-",
        f"{entry.arena_ratio:.2f}",
        *([f"{entry.bandwidth / 1e9:.0f}", f"{entry.share_of_bandwidth:.0%}"] if entry.bandwidth else []),
    ]


def _summarize(results: Mapping[str, Mapping[str, Measurement]], chart: Path) -> None:
    speed_ups = {
        title: {name: entry.speed_up for name, entry in entries.items() if entry.speed_up}
        for title, entries in results.items()
    }
    processor = describe_processor(1).rpartition(",")[0]  # without the thread count, which differs between rows
    if peaks := [entry.peak for entries in results.values() for entry in entries.values() if entry.peak]:
        processor += f", peak {max(peaks) / 1e9:.0f} GMAC/s"
    print(f"\n{processor}\n{'':<44}{'geometric mean':>16}{'least':>8}")
    for title, ratios in speed_ups.items():
        if ratios:
            print(f"{title:<44}{statistics.geometric_mean(ratios.values()):>16.2f}{min(ratios.values()):>8.2f}")
    draw_chart(speed_ups, processor, chart)
    print(f"\nThe chart is {chart}")


if __name__ == "__main__":
    sys.exit(main())
