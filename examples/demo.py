"""Compile a model, check it against the interpreter, and time it beside LiteRT.

python -m examples.demo [MODEL]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import relay_qext as qext
from benchmarks.peers import LITERT_PEERS, Subject
from benchmarks.timing import OURS, describe_processor, fix_thread_count, race, timed_compile
from examples.make_model import make_model


def demonstrate(path: Path) -> bool:
    """Print each stage, and return whether the model agreed with the interpreter."""
    threads = fix_thread_count()
    print(f"Compiling {path.name} for {describe_processor(threads)}", flush=True)
    model, seconds = timed_compile(Subject(path))
    steps = model.manifest.steps
    print(f"  {len(steps)} kernels and an arena of {model.manifest.arena_bytes / 1024:.0f} KiB, in {seconds:.1f} s")
    for (kernel, tuned), count in Counter((step.kernel, step.tuned) for step in steps).most_common():
        print(f"  {count:>4} x {kernel} ({'tuned' if tuned else 'canonical form'})")

    print("\nComparing every layer with LiteRT's reference kernels", flush=True)
    report = qext.verify(path)
    print(f"  {report}")

    print("\nTiming, NumPy in to NumPy out", flush=True)
    result = race(model, Subject(path), LITERT_PEERS, threads)
    print(f"  {OURS:<16}{result.seconds(OURS) * 1e6:>10.1f} us")
    for peer in result.peers:
        print(f"  LiteRT {peer:<9}{result.seconds(peer) * 1e6:>10.1f} us, {result.speed_up(peer):.2f} times as long")
    return report.ok


def main() -> int:
    parser = argparse.ArgumentParser(description="Compile, verify and time a TFLite model.")
    parser.add_argument("model", nargs="?", type=Path, help="default: a small classifier from make_model.py")
    path = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            path = Path(folder, "classifier.tflite")
            path.write_bytes(make_model())
        try:
            return 0 if demonstrate(path) else 1
        except qext.Error as error:
            print(f"error: {error}", file=sys.stderr)
            return 4


if __name__ == "__main__":
    sys.exit(main())
