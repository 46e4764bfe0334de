"""Tries mutants in a child process under an address-space cap, and saves each that raises, crashes or hangs."""

import argparse
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path

from tests.conformance.workers import Worker
from tests.fuzz.mutations import mutant

_SECONDS_FOR_ONE = 60


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--run-every", type=int, default=10, help="also compile and run every n-th mutant")
    parser.add_argument("--findings", type=Path, default=Path("build/fuzz"))
    arguments = parser.parse_args()
    worker, results, deadline = Worker(_SECONDS_FOR_ONE), Counter(), time.monotonic() + 60 * arguments.minutes
    for number in count():
        if time.monotonic() > deadline:
            break
        request = arguments.seed, number, number % arguments.run_every == 0
        outcome = worker.check([sys.executable, "-m", "tests.fuzz.checks"], request)
        results[outcome.result] += 1
        if outcome.failure:
            name, change, content = mutant(arguments.seed, number)
            path = arguments.findings / f"{arguments.seed}-{number}.tflite"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            print(f"{path}: {name} with {change}\n    {outcome.result}: {outcome.failure}", flush=True)
    worker.close()
    print(f"{results.total()} mutants:", ", ".join(f"{amount} {result}" for result, amount in results.most_common()))
    return any(result.isupper() for result in results)


sys.exit(main())
