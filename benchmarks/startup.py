"""The second start of an application, and the cost of its calls, with our `Interpreter` beside LiteRT's.

    python -m benchmarks.startup [--models FOLDER] [NAME...]

A start is a new Python process that imports the class, opens the model, runs it once and exits. Without a folder, the
model is the demo's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.make_model import make_model

MODULES = ("relay_qext.interpreter", "ai_edge_litert.interpreter")
DEFAULT_MODELS = ("micro_speech_int8", "mlperf_tiny_kws_int8", "mobilenet_v2_224_int8")

# The peak comes from /proc, since a child's `ru_maxrss` starts at its parent's.
APPLICATION = """
import sys
import numpy as np
from {module} import Interpreter

interpreter = Interpreter(model_path=sys.argv[1])
interpreter.allocate_tensors()
for tensor in interpreter.get_input_details():
    interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
interpreter.invoke()
outputs = [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
CALLS = ("interpreter.set_tensor(source, value)", "interpreter.invoke()", "interpreter.get_tensor(result)")


class Start(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def start(module: str, model: Path) -> Start:
    began = time.perf_counter()
    command = [sys.executable, "-c", APPLICATION.format(module=module), str(model)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{module} failed on {model}:\n{output}")
    return Start(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, int(output.split()[-1]) / 1024)


def report_starts(model: Path, rounds: int) -> None:
    first, _ = (start(module, model) for module in MODULES)
    samples = [[start(module, model) for module in MODULES] for _ in range(rounds)]
    ours, theirs = (Start(*np.min(side, axis=0)) for side in zip(*samples, strict=True))
    print(f"{model.stem}: the first start takes {first.processor_seconds:.1f} s of processor time")
    for label, unit, factor, *figures in zip(
        ("second start, elapsed", "second start, processor", "peak memory"),
        ("ms", "ms", "MB"),
        (1000, 1000, 1),
        ours,
        theirs,
        strict=True,
    ):
        print_row(label, unit, *(figure * factor for figure in figures))


def report_calls(model: Path, rounds: int) -> None:
    scopes = []
    for module in MODULES:
        interpreter = import_module(module).Interpreter(model_path=str(model))
        interpreter.allocate_tensors()
        source, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
        value = np.zeros(source["shape"], source["dtype"])
        scopes.append(
            {"interpreter": interpreter, "source": source["index"], "result": result["index"], "value": value}
        )
    for call in CALLS:
        timers = [timeit.Timer(call, globals=scope) for scope in scopes]
        number = max(1, int(0.001 / statistics.median(timers[1].repeat(5, 1))))
        samples = [[timer.timeit(number) / number for timer in timers] for _ in range(10 * rounds)]
        print_row(call.removeprefix("interpreter.").partition("(")[0], "µs", *np.min(samples, axis=0) * 1e6)


def print_row(label: str, unit: str, ours: float, theirs: float) -> None:
    print(f"  {label:24} {ours:8.2f} {unit}   LiteRT {theirs:8.2f} {unit}   ratio {ours / theirs:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time an application's start and calls beside LiteRT.")
    parser.add_argument("names", nargs="*", default=DEFAULT_MODELS, help="models of the folder, without .tflite")
    parser.add_argument("--models", default="", help="a folder of .tflite files")
    parser.add_argument("--rounds", type=int, default=15, help="each figure is the least of this many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, so both sides get theirs. NumPy's idle threads would add only noise.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(XDG_CACHE_HOME=folder, PYTHONPYCACHEPREFIX=folder, OPENBLAS_NUM_THREADS="1")
        models = [Path(arguments.models, f"{name}.tflite") for name in arguments.names]
        if not arguments.models:
            models = [Path(folder, "demo.tflite")]
            models[0].write_bytes(make_model())
        for model in models:
            report_starts(model, arguments.rounds)
            report_calls(model, arguments.rounds)


if __name__ == "__main__":
    main()
