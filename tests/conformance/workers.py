"""Running checks in child processes, so that a crash or a hang costs one row of the table."""

import json
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]

# Results that are neither agreement nor failure, each with its words in the last line.
NO_REFERENCE, RUNTIME_FAULT, TOO_LARGE = "no reference", "the runtime's fault", "too large"
APART = {
    NO_REFERENCE: "the runtime cannot run them",
    RUNTIME_FAULT: "the runtime has a known fault",
    TOO_LARGE: "they do not fit the board",
}


class Outcome(NamedTuple):
    tensors: int
    result: str
    failure: str | None
    seconds: float


class Worker:
    """One child at a time. It is started again after it dies, and when a check needs another command."""

    def __init__(self, timeout):
        self._timeout, self._child = timeout, None

    def check(self, command, request):
        if self._child is None or self._child.args != command:
            self.close()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the child)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            self._child = subprocess.Popen(command, cwd=ROOT, text=True, **pipes)
            self._child.stdout.readline()  # it is ready, so its imports are not timed
        start, timer = time.monotonic(), threading.Timer(self._timeout, self._child.kill)
        timer.start()
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._child.stdin, flush=True)
        answer = self._child.stdout.readline()
        timer.cancel()
        seconds = time.monotonic() - start
        if answer:
            return Outcome(*json.loads(answer), seconds)
        status = self._child.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.close()
        if seconds >= self._timeout:
            return Outcome(0, "TIMED OUT", f"no answer in {self._timeout:g} seconds", seconds)
        ending = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Outcome(0, "CRASHED", f"{ending}: {last_words}", seconds)

    def close(self):
        if self._child:
            self._child.kill()
            self._child.communicate()
            self._log.close()
        self._child = None
