"""Reads a pickled job from standard input, and writes its pickled result or error to standard output."""

import os
import pickle
import signal
import sys
from typing import Any

from relay_qext.driver.cli.terminal import progress_line
from relay_qext.errors import Error
from relay_qext.runtime.cache import Entry


def main() -> None:
    # Ctrl-C and the application's end are the application's to report.
    for number in signal.SIGINT, signal.SIGPIPE:
        signal.signal(number, signal.SIG_DFL)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # whatever a library prints must not mix with the result
        pickle.dump(_result(*pickle.load(sys.stdin.buffer)), results)


def _result(content: bytes, job: tuple[Any, ...]) -> Entry | Error:
    with progress_line() as draw:

        def progress(stage: str, done: int, total: int) -> None:
            if draw:
                draw(f"relay_qext, first use of this model: {stage}", done, total)

        progress("importing TVM", 0, 1)
        try:
            from relay_qext.interpreter.compiler.jobs import do_job
        except ImportError as error:
            return Error(f"the model is not in the cache, and compiling it needs the full installation: {error}")
        try:
            return do_job(content, *job, progress=progress)
        except Error as error:
            return error


if __name__ == "__main__":
    main()
