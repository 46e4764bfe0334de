"""Check every real model and every row of the case tables against the interpreter, and print one table."""

import argparse
import os
import queue
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from relay_qext.frontend.arithmetic import ARITHMETICS
from tests.conformance.workers import APART, RUNTIME_FAULT, Worker
from tests.support.cases import CASES, MICRO_CASES, REFUSED
from tests.support.real_models import FOLDER, model_names


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="NAME", help="keep the names that hold one of these")
    parser.add_argument("--models", default=FOLDER, help="the folder of real models (default: $QEXT_MODELS)")
    parser.add_argument("--faults", help="a folder of files that once went wrong, laid out as faults.py says")
    parser.add_argument("--host", action="append", metavar="LABEL=PYTHON", help="repeatable (default: this Python)")
    parser.add_argument("--seed", type=int, default=0, help="for the cases and the inputs (default: 0)")
    parser.add_argument("--arithmetic", choices=ARITHMETICS, default="reference", help="whose runtime is the oracle")
    parser.add_argument("--target", help="verify for this target, such as 'llvm -mcpu=cortex-m4' (default: this CPU)")
    parser.add_argument("--without-cases", action="store_true", help="check the files alone, and no row of the tables")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes (default: 2)")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one check (default: 1800)")
    arguments = parser.parse_args(argv)
    # Passing without the real models would claim too much, unless names say what is wanted.
    if not model_names(arguments.models) and (arguments.models or not arguments.words):
        parser.error("set QEXT_MODELS or --models to a folder of .tflite files")
    arguments.hosts = {}
    for host in arguments.host or [f"this={sys.executable}"]:
        label, _, python = host.partition("=")
        if not shutil.which(python):
            parser.error(f"--host {host} names no Python")
        arguments.hosts[label] = os.path.abspath(shutil.which(python))
    arguments.checks = find_checks(arguments.models, arguments.faults, not arguments.without_cases)
    if arguments.arithmetic != "reference" or arguments.target:
        # What is refused, and what once went wrong, is checked for the reference and on this CPU.
        arguments.checks = {
            name: (f"{kind}_in", subject, arguments.arithmetic, arguments.target)
            for name, (kind, subject) in arguments.checks.items()
            if kind in ("model", "case")
        }
    if arguments.arithmetic != "xnnpack":
        arguments.checks |= find_micro_checks(arguments.models, arguments.target, not arguments.without_cases)
    for word in arguments.words:
        if not any(word in name for name in arguments.checks):
            parser.error(f"no model or case has {word!r} in its name")
    return arguments


def find_checks(folder, faults, with_cases):
    """By name, the function of `checks` and what it takes."""
    checks = {}
    for kind, prefix in ("model", ""), ("refused_model", "refused/"):
        for name in model_names(folder, prefix):
            checks[prefix + name] = kind, str(Path(folder, f"{prefix}{name}.tflite").absolute())
    for path in sorted(Path(faults).absolute().glob("*/*.tflite")) if faults else ():
        checks[f"faults/{path.parent.name}/{path.stem}"] = "fault", str(path)
    if not with_cases:
        return checks
    checks |= {name: ("case", name) for name in CASES}
    return checks | {f"refused/{name}": ("refused_case", name) for name in REFUSED}


def find_micro_checks(folder, target, with_cases):
    """Those for TFLite Micro's own files and operators, for which it is the only oracle."""
    paths = {name: str(Path(folder, "micro", f"{name}.tflite").absolute()) for name in model_names(folder, "micro")}
    checks = {f"micro/{name}": ("micro_model", path, target) for name, path in paths.items()}
    return checks | {name: ("micro_case", name, target) for name in MICRO_CASES if with_cases}


def main(argv=None):
    arguments = parse_arguments(argv)
    names = [name for name in arguments.checks if any(word in name for word in arguments.words or [""])]
    rows = [(name, host) for host in arguments.hosts for name in names]
    workers, idle = [Worker(arguments.timeout) for _ in range(arguments.jobs)], queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def check(row):
        name, host = row
        worker = idle.get()
        try:
            command = [arguments.hosts[host], "-m", "tests.conformance.checks"]
            return worker.check(command, [*arguments.checks[name], arguments.seed])
        finally:
            idle.put(worker)

    line = f"{{:<{max(map(len, [*names, 'model']))}}}  {{:<5}}  {{:>7}}  {{:<22}}  {{:>7}}".format
    print(line("model", "host", "tensors", "result", "seconds"))
    failures, apart, pool = [], Counter(), ThreadPoolExecutor(arguments.jobs)
    try:
        for (name, host), outcome in zip(rows, pool.map(check, rows), strict=True):
            print(line(name, host, outcome.tensors or "-", outcome.result, f"{outcome.seconds:.1f}"), flush=True)
            if outcome.result in APART:
                apart[outcome.result] += 1
            if outcome.failure is not None:
                failures.append(f"\n{name} on {host}: {outcome.failure}")
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
    compared = len(rows) - apart.total()
    counts = "".join(f"; {count} more: {APART[result]}" for result, count in apart.items())
    print(*failures, f"\n{compared - len(failures)} of {compared} agree, with seed {arguments.seed}{counts}", sep="\n")
    return 1 if failures or not (compared or apart[RUNTIME_FAULT]) else 0


if __name__ == "__main__":
    sys.exit(main())
