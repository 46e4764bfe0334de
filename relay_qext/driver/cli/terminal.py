"""What the commands print: results to standard output, and errors, notes and progress to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from relay_qext.errors import Error
from relay_qext.graph.names import printable

_ERROR_LINES = 4


def print_result(result: object) -> None:
    """Print to standard output. Characters that its encoding lacks become backslash escapes."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(str(result).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_output()
        raise Error(f"cannot write to standard output: {error.strerror or error}") from None


def discard_output() -> None:
    """Redirect standard output to nowhere after a failed write, or Python would fail again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_error(message: str) -> None:
    lines = [line for line in f"tvmc: error: {message}".split("\n") if line.strip()]
    # Lines beyond the limit are joined into the last one rather than dropped: they may list unsupported operators.
    last = "; ".join(line.strip() for line in lines[_ERROR_LINES - 1 :])
    for line in filter(None, [*lines[: _ERROR_LINES - 1], last]):
        print(printable(line), file=sys.stderr)


def print_note(message: str) -> None:
    print(f"tvmc: {printable(message)}", file=sys.stderr)


@contextmanager
def progress_line() -> Iterator[Callable[[str, int, int], None] | None]:
    """A callback `(stage, done, total)` that redraws one line on a terminal, or None in a pipe."""
    if not sys.stderr.isatty():
        yield None
        return

    def draw(text: str) -> None:
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{printable(text)[:width]}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield lambda stage, done, total: draw(f"{stage} {done}/{total}" if total > 1 else stage)
    finally:
        draw("")
