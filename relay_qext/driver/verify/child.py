"""Asking a runtime in a child process, because runtimes abort on models that they dislike."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relay_qext.driver.verify.oracle import NoReferenceError, StoppedError
from relay_qext.runtime.files import scratch_folder

__all__ = ["start_child"]

_PROGRAM = Path(__file__).with_name("interpreter.py")
_SECONDS_PER_INVOCATION = 300
_QUOTED_LINES = 3

# Many kernels look at their types only when they run, and such a refusal comes as the same exception as a bad value.
# POW words a bad value like a refusal: it does not support negative exponents.
_REFUSAL = re.compile(r"support(?! negative)|implement|unresolved|failed to prepare|\btypes?\b", re.IGNORECASE)


@contextmanager
def start_child() -> Iterator[Callable[[object], Any]]:
    """Start the program, and give a function that sends it a request and returns its answer."""
    with scratch_folder() as folder, (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd=folder,  # a core dump is then removed with the rest
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        with child:
            try:
                yield lambda request: _ask(child, request, folder / "log")
            finally:
                child.kill()


def _ask(child: subprocess.Popen[bytes], request: object, log: Path) -> Any:
    assert child.stdin is not None and child.stdout is not None
    is_late, logged = threading.Event(), log.stat().st_size

    def give_up() -> None:
        is_late.set()
        child.kill()

    timer = threading.Timer(_SECONDS_PER_INVOCATION, give_up)
    timer.start()
    try:
        child.stdin.write(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
        child.stdin.flush()
        outcome, answer = pickle.load(child.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        if is_late.is_set():
            raise NoReferenceError(f"the interpreter did not finish in {_SECONDS_PER_INVOCATION} seconds") from None
        with suppress(BrokenPipeError):
            child.stdin.close()
        raise NoReferenceError(_describe_death(child.wait(), log.read_text(errors="replace"))) from None
    finally:
        timer.cancel()
    if outcome == "ran":
        return answer
    # TFLite Micro prints its reasons. LiteRT joins the kernel's message to its own with nothing between them.
    printed = log.read_bytes()[logged:].decode(errors="replace").splitlines()
    words = answer or "; ".join(list(dict.fromkeys(filter(None, map(str.strip, printed))))[:_QUOTED_LINES])
    if outcome == "failed" and not _REFUSAL.search(words):
        raise StoppedError(" ".join(words.replace("Node number", "; node number").split()))
    raise NoReferenceError(f"the interpreter refuses the model or its inputs: {' '.join(words.split())}")


def _describe_death(status: int, log: str) -> str:
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
    last_words = log.strip().rpartition("\n")[2]
    return f"the interpreter {ending}: {last_words}" if last_words else f"the interpreter {ending}"
